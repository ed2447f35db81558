"""`Results`: the tables of one or more runs, whatever they were read from."""

import html
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.errors import UsageError
from metricsunits.store.chunks import combine
from metricsunits.store.gaps import GAPS
from metricsunits.store.journal.reading import read_folder
from metricsunits.store.schemas import RUN
from metricsunits.store.tables import InMemory, Tables, chunks, side_by_side

_NO_GAPS = pa.schema(
    [*((name, pa.string()) for name in ("what", "reason", "message", "table")), ("count", pa.int64())]
)


class Results(Tables):
    """The tables of a run. `meta` holds plain facts about it; `complete` says whether it stopped cleanly.

    `tables` maps a table's name to a `pyarrow.Table`, or to a dict of columns. Standard columns that are
    left out read as null.
    """

    def __init__(
        self,
        tables: Mapping[str, Any] | None = None,
        *,
        meta: Mapping[str, Any] | None = None,
        complete: bool = True,
    ) -> None:
        sources = (InMemory(name, pa.table(rows)) for name, rows in (tables or {}).items())
        super().__init__(sources, meta or {}, complete)

    @property
    def info(self) -> dict[str, Any]:
        """The manifest: `id`, `name`, `config`, `tags`, `command`, `git`, `versions` and `started_ns`."""
        unknown: dict[str, Any] = {
            **dict.fromkeys(("id", "name", "command", "git", "started_ns")),
            "config": {},
            "tags": [],
            "versions": {},
        }
        known = self.meta.get("info")
        return unknown | known if isinstance(known, dict) and not self.parts else unknown

    def table(self, name: str, /, **equals: Any) -> pa.Table:
        """The rows of table `name`, of every attempt, whose columns have the given values (None for null)."""
        if name not in (*self.table_names, GAPS):
            raise UsageError(f"there is no table {name!r}; there are {', '.join(self.table_names)}")
        rows = select(self, name) if name in self.table_names else combine(GAPS, [_NO_GAPS.empty_table()])
        for column, value in equals.items():
            if column not in rows.column_names:
                raise UsageError(f"table {name!r} has no column {column!r}: {', '.join(rows.column_names)}")
            try:
                rows = rows.filter(
                    pc.is_null(rows[column]) if value is None else pc.equal(rows[column], value)
                )
            except (pa.ArrowException, TypeError, OverflowError) as error:
                kind = rows[column].type
                raise UsageError(f"column {column!r} holds {kind}, which cannot equal {value!r}") from error
        return rows

    def __reduce__(self) -> tuple[Any, ...]:
        if self.parts:
            return of_runs, (runs_in(self),)
        # Open journal files do not pickle; their rows do.
        tables = {name: select(self, name) for name in self.table_names}
        return Results, (tables,), {"meta": self.meta, "complete": self.complete}

    def __repr__(self) -> str:
        rows = ", ".join(f"{name}: {count:,}" for name, count in row_counts(self).items() if count)
        return f"<Results, {'complete' if self.complete else 'incomplete'}; {rows or 'no rows'}>"

    def _repr_html_(self) -> str:
        lines = [["table", "rows", "slaves", "steps", "columns"]]
        for name in self.table_names:
            rows = select(self, name, ["slave", "step"])
            if rows.num_rows:
                first, last = pc.min_max(rows["step"]).as_py().values()
                slaves = sorted(pc.unique(rows["slave"]).drop_null().to_pylist())
                shown = ", ".join(slaves[:8]) + (f" and {len(slaves) - 8} more" if len(slaves) > 8 else "")
                columns = combine(name, [next(chunks(self, name)).slice(0, 0)]).column_names
                steps = "" if first is None else f"{first:,} to {last:,}"
                lines.append([name, f"{rows.num_rows:,}", shown, steps, ", ".join(columns)])
        body = ""
        for number, line in enumerate(lines):
            tag = "td" if number else "th"
            cells = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in line)
            body += f"<tr>{cells}</tr>"
        state = "complete" if self.complete else "incomplete"
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>Results, {state}</caption>{body}</table>'
        )


def results_of(tables: Tables) -> Results:
    results = Results()
    vars(results).update(vars(tables))
    return results


def open_folder(folder: Path) -> Results:
    return results_of(read_folder(folder))


def of_runs(runs: Mapping[str, Tables]) -> Results:
    return results_of(side_by_side(runs))


def runs_in(results: Results) -> dict[str, Results]:
    """The runs that were loaded together, by name. Empty for a single run."""
    return {name: results_of(part) for name, part in results.parts.items()}


def require_results(given: object) -> Results:
    """`given`, unless it is something else, as when a path is passed in place of what `load` makes of it."""
    if not isinstance(given, Results):
        raise UsageError(f"expected Results, as metricsunits.load returns, not {type(given).__name__}")
    return given


def select(
    results: Results, name: str, columns: Sequence[str] | None = None, *, encoded: bool = False
) -> pa.Table:
    """Some columns of a table, of every attempt; only those are decoded. A missing table is empty.

    With `encoded`, text columns are dictionary arrays and every column is one chunk.
    """
    pieces = list(chunks(results, name, columns))
    if results.parts and not pieces:
        pieces = [pa.schema({RUN: pa.string()}).empty_table()]
    return combine(name, pieces, columns, encoded=encoded)


def row_counts(results: Results) -> dict[str, int]:
    return {
        name: sum(chunk.num_rows for chunk in chunks(results, name, ["attempt"]))
        for name in results.table_names
    }
