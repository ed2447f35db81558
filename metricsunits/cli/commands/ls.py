"""`metricsunits ls`."""

import re
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

import metricsunits as mu
from metricsunits.cli.commands import app
from metricsunits.cli.common import AsJson, Texts, print_json, repeated_option
from metricsunits.errors import UsageError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _moment_ns(text: str) -> float:
    if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])", text.strip()):
        return (time.time() - float(match[1]) * _SECONDS[match[2]]) * 1e9
    try:
        return datetime.fromisoformat(text.strip()).timestamp() * 1e9
    except ValueError:
        raise UsageError(
            f"--since takes an age such as 30m, 12h or 7d, or a date such as 2026-01-31, not {text!r}"
        ) from None


def _column(wanted: str, columns: list[str]) -> str:
    for name in (wanted, f"{wanted}_ns", f"last.{wanted}", f"config.{wanted}"):
        if name in columns:
            return name
    raise UsageError(f"there is no column {wanted!r} to sort by; there are {', '.join(columns[:50])}")


def _sorted(rows: list[dict[str, Any]], column: str, descending: bool) -> list[dict[str, Any]]:
    """Runs with no value, or with NaN, come last either way."""
    has_value = [row[column] is not None and row[column] == row[column] for row in rows]
    ranked = sorted(
        (row for row, has in zip(rows, has_value, strict=True) if has),
        key=lambda row: row[column],
        reverse=descending,
    )
    return ranked + [row for row, has in zip(rows, has_value, strict=True) if not has]


@app.command()
def ls(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FOLDER...]", help="Where to look.  [default: runs, or else .]"),
    ] = None,
    tags: Annotated[Texts, repeated_option("--tag", "TEXT", "Only runs with this tag")] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Only runs that started within, say, 7d or 12h, or since a date."),
    ] = None,
    sort: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Such as last.loss; -last.loss puts the highest first."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List runs with their status, settings and last values."""
    earliest = None if since is None else _moment_ns(since)
    table = mu.runs(*folders or ())
    rows = [
        row
        for row in table.to_pylist()
        if {*(tags or ())} <= {*row["tags"]} and (earliest is None or (row["started_ns"] or 0) >= earliest)
    ]
    column = _column(sort.removeprefix("-"), table.column_names) if sort and rows else None
    if sort and column:
        rows = _sorted(rows, column, sort.startswith("-"))
    if as_json:
        print_json({"runs": rows})
    else:
        from metricsunits.views.terminal.runs import print_runs

        print_runs(rows, column)
