"""`metricsunits export`."""

from pathlib import Path
from typing import Annotated

import typer

from metricsunits.cli.commands import app
from metricsunits.cli.common import (
    AsJson,
    Paths,
    Slaves,
    Steps,
    TimeUnit,
    opened,
    output_option,
    parse_steps,
    print_json,
)
from metricsunits.views.text import printable


@app.command()
def export(
    paths: Paths,
    format: Annotated[
        str, typer.Option("--format", metavar="FORMAT", help="csv, parquet, tensorboard or chrome-trace.")
    ],
    target: Annotated[
        Path, output_option("TARGET", "A file for chrome-trace or one --table, else a folder.")
    ],
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write only this table, as one file.")
    ] = None,
    steps: Steps = None,
    slaves: Slaves = None,
    time_unit: TimeUnit = None,
    as_json: AsJson = False,
) -> None:
    """Write a run for a spreadsheet, TensorBoard or Perfetto."""
    from metricsunits.formats import exporting, loading

    window = parse_steps(steps)
    files = exporting.plan(opened(paths, None, slaves, time_unit), format, target, table, window)
    written = exporting.write(files, inputs=loading.inputs(paths)[1])
    if as_json:
        print_json({"files": list(map(str, written))})
        return
    for path in written:
        print(f"wrote {printable(path)}")
