"""`metricsunits diagnose`."""

from typing import Annotated

import typer

from metricsunits.cli.commands import app
from metricsunits.cli.common import AsJson, Paths, Slaves, Steps, Texts, opened, print_json
from metricsunits.errors import UsageError

Thresholds = Annotated[
    Texts,
    typer.Option(
        "--threshold",
        metavar="RULE.NAME=NUMBER",
        help="Change a rule's limit, as in loader-starved.share=0.25. May be repeated.",
    ),
]


def parse_thresholds(options: Texts) -> dict[str, float]:
    changes = {}
    for option in options or []:
        name, _, value = option.partition("=")
        try:
            changes[name.strip()] = float(value)
        except ValueError:
            raise UsageError(f"--threshold takes RULE.NAME=NUMBER, not {option!r}") from None
    return changes


@app.command()
def diagnose(
    paths: Paths,
    threshold: Thresholds = None,
    steps: Steps = None,
    slaves: Slaves = None,
    as_json: AsJson = False,
) -> None:
    """Name what went wrong in a run. Exits with 1 on a warning or worse."""
    from metricsunits.diagnosis import diagnose as analysis
    from metricsunits.views.terminal.findings import print_findings

    changes = parse_thresholds(threshold)
    diagnosis = analysis.diagnose(opened(paths, steps, slaves), changes)
    (print_json if as_json else print_findings)(diagnosis)
    raise typer.Exit(int(analysis.has_warning(diagnosis)))
