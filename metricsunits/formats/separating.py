"""Which of the things that are loaded together are parts of one run."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from metricsunits.store.writers import WriterRecord

# Between the end of one rank of a launch and the start of another.
_MOST_APART_NS = 300 * 10**9


def runs_among(inputs: Sequence[Sequence[WriterRecord]]) -> list[list[int]]:
    """The places of each run's inputs. One that lists no writer, such as a trace, joins a run if that is alone."""
    runs: list[list[int]] = []
    ours = [at for at, writers in enumerate(inputs) if writers]
    for at in sorted(ours, key=lambda at: min(writer.started_ns or 0 for writer in inputs[at])):
        own = [
            run for run in runs if _same_run([writer for each in run for writer in inputs[each]], inputs[at])
        ]
        own = own if all(_share_a_writer(inputs[at], inputs[run[0]]) for run in own) else own[-1:]
        runs = [
            *(run for run in runs if run not in own),
            sorted([at, *(each for run in own for each in run)]),
        ]
    if len(runs) <= 1:
        return [list(range(len(inputs)))]
    return sorted([*runs, *([at] for at in range(len(inputs)) if at not in ours)])


def _share_a_writer(one: Sequence[WriterRecord], other: Sequence[WriterRecord]) -> bool:
    return not {writer.id for writer in one}.isdisjoint(writer.id for writer in other)


def _same_run(one: Sequence[WriterRecord], other: Sequence[WriterRecord]) -> bool:
    """Copies of a folder share a writer. Its hosts' folders have different ranks of one launch."""
    if _share_a_writer(one, other):  # Unless each went on by itself.
        seats = {(writer.attempt, writer.name): writer.id for writer in one}
        return all(seats.get((writer.attempt, writer.name), writer.id) == writer.id for writer in other)
    launches = _launches(one)
    shared = [
        (launches[key], writers)
        for key, writers in _launches(other).items()
        if key in launches and _near(launches[key], writers)
    ]
    return bool(shared) and all(
        {writer.name for writer in mine}.isdisjoint(writer.name for writer in theirs)
        for mine, theirs in shared
    )


def _launches(writers: Sequence[WriterRecord]) -> dict[str, list[WriterRecord]]:
    found: dict[str, list[WriterRecord]] = {}
    for writer in writers:
        if writer.launch:
            found.setdefault(str(writer.launch.get("job")), []).append(writer)
    return found


def _near(*sides: Sequence[WriterRecord]) -> bool:
    starts = [min(writer.started_ns or 0 for writer in side) for side in sides]
    ends = [
        max(writer.stopped_ns or writer.beat_ns or writer.started_ns or 0 for writer in side)
        for side in sides
    ]
    return max(starts) - min(ends) < _MOST_APART_NS


def names_of(wanted: Sequence[str | None], paths: Sequence[Path]) -> list[str]:
    """Each run's own name, or its path where that does not tell it from the others."""
    uses = Counter(wanted)
    return [name if name and uses[name] == 1 else str(path) for name, path in zip(wanted, paths, strict=True)]
