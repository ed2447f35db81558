"""`metricsunits sql`."""

from typing import Annotated

import typer

from metricsunits.cli.commands import app
from metricsunits.cli.common import AsJson, Paths, Slaves, Steps, opened


@app.command()
def sql(
    query: Annotated[
        str, typer.Argument(metavar="QUERY", help="One DuckDB query. Each table of the run is a view.")
    ],
    paths: Paths,
    steps: Steps = None,
    slaves: Slaves = None,
    as_json: AsJson = False,
) -> None:
    """Ask a run anything, in SQL."""
    from metricsunits.query.sql import answer
    from metricsunits.views.terminal.tables import print_json_rows, print_rows

    with answer(opened(paths, steps, slaves), query) as batches:
        (print_json_rows if as_json else print_rows)(batches)
