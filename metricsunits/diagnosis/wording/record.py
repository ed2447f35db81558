"""The words for findings about the record itself: how the run ended, and what is missing."""

from textwrap import shorten

from metricsunits.diagnosis.rules.incomplete import Incomplete, Outcome, RowsLost
from metricsunits.diagnosis.wording.phrases import at, on, whom, words
from metricsunits.words import count

_OUTCOMES = {
    Outcome.FAILED: (
        "The run failed{where} with {error}",
        "Fix that error; the run's log has the traceback.",
    ),
    Outcome.INTERRUPTED: (
        "The run was interrupted{where}",
        "Start it again in the same folder to add an attempt.",
    ),
    Outcome.UNFINISHED: (
        "The run was killed{where}, or is still running",
        "If it has ended, look for an out-of-memory kill or a time limit in the scheduler's log.",
    ),
    Outcome.DAMAGED: ("Part of the record is damaged or missing", "Copy the run folder again, whole."),
}


@words.register
def _rows_lost(found: RowsLost) -> tuple[str, str]:
    return (
        f"{count(found.rows_not_written, 'row')} could not be written, so the record has gaps",
        "Free some space or quota in the run folder; the run's log names the error.",
    )


@words.register
def _incomplete(found: Incomplete) -> tuple[str, str]:
    head, advice = _OUTCOMES[found.status]
    error = shorten((found.first and found.first.error) or "an error", 300, placeholder=" [cut]").rstrip(".")
    if found.first and found.first.unit_failed_on:
        head = "The run stopped because {error}"
    alike: dict[str, list[str | None]] = {}
    for last in found.slaves:
        state = at(last, "got to").strip() or "finished no step"
        state += f" and then stayed in {last['open_span']!r}" if last["open_span"] else ""
        alike.setdefault(state, []).append(last["slave"])
    parts = [f"{whom(names) or 'it'} {state}" for state, names in alike.items()]
    parts[4:] = ["the figures list the rest"] if parts[4:] else []
    return "; ".join([head.format(where=on(*found.where), error=error), *parts]), advice
