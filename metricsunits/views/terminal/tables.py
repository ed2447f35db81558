"""The result of a query, printed as it comes, so that a long one need not fit in memory."""

import json
from decimal import Decimal
from typing import Any

import pyarrow as pa

from metricsunits.views.terminal.columns import print_columns
from metricsunits.views.text import console

_PAGE_ROWS = 10_000


def _distinct(names: list[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def _cell(value: Any) -> str:
    return "null" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def print_rows(batches: pa.RecordBatchReader) -> None:
    """Each page of a long result has its own head."""
    out, names, is_empty = console(), batches.schema.names, True
    texts = next((at for at, kind in enumerate(batches.schema.types) if kind != pa.string()), len(names))
    for batch in batches:
        for start in range(0, len(batch), _PAGE_ROWS):
            cells = (map(_cell, column.to_pylist()) for column in batch.slice(start, _PAGE_ROWS))
            print_columns(out, names, list(zip(*cells, strict=True)), left=texts)
            is_empty = False
    if is_empty:
        print_columns(out, names, [], left=texts)


def _for_json(value: Any) -> Any:
    """DuckDB sums integers into a decimal."""
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return str(value)


def print_json_rows(batches: pa.RecordBatchReader) -> None:
    """As strict JSON, with non-finite numbers as text. Of two columns with one name, the later ends in `_`."""
    names, separator = _distinct(batches.schema.names), ""
    print(f'{{"columns": {json.dumps(names)}, "rows": [', end="")
    for batch in batches:
        rows = json.loads(
            json.dumps(batch.rename_columns(names).to_pylist(), default=_for_json), parse_constant=str
        )
        for row in rows:
            print(f"{separator}\n {json.dumps(row)}", end="")
            separator = ","
    print("\n]}")
