"""`metricsunits export`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from metricsunits.cli.common import AsJson, Paths, print_json
from metricsunits.errors import UsageError
from metricsunits.views.text import printable


def _window(steps: str | None) -> tuple[int | None, int | None] | None:
    if steps is None:
        return None
    match = re.fullmatch(r"([0-9]{1,18})?(?:([:-])([0-9]{1,18})?)?", steps.replace(" ", ""))
    if not match or not (match[1] or match[3]):
        raise UsageError(f"--steps takes FIRST:LAST, FIRST:, :LAST or one step, not {steps!r}")
    first, last = (None if bound is None else int(bound) for bound in (match[1], match[3]))
    return first, last if match[2] else first


def export(
    paths: Paths,
    format: Annotated[
        str, typer.Option("--format", metavar="FORMAT", help="csv, parquet, tensorboard or chrome-trace.")
    ],
    target: Annotated[
        Path,
        typer.Option(
            "-o", "--output", metavar="TARGET", help="A file for chrome-trace or one --table, else a folder."
        ),
    ],
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write only this table, as one file.")
    ] = None,
    steps: Annotated[
        str | None, typer.Option(metavar="FIRST:LAST", help="Keep only these steps, both ends included.")
    ] = None,
    time_unit: Annotated[
        str | None, typer.Option(metavar="UNIT", help="The unit of times in pipeline JSON: ns, us, ms or s.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a run for a spreadsheet, TensorBoard or Perfetto."""
    from metricsunits.formats import exporting, loading

    window = _window(steps)
    files = exporting.plan(loading.load(*paths, time_unit=time_unit), format, target, table, window)
    written = exporting.write(files, inputs=loading.inputs(paths)[1])
    if as_json:
        print_json({"files": list(map(str, written))})
        return
    for path in written:
        print(f"wrote {printable(path)}")


def register(app: typer.Typer) -> None:
    app.command()(export)
