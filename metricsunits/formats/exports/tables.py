"""One table as CSV or Parquet, a piece at a time, so that a long run need not fit in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import index
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.errors import UsageError
from metricsunits.query.results import Results
from metricsunits.store.chunks import column_as, common_types
from metricsunits.store.tables import chunks

# What a spreadsheet takes for a formula, also behind apostrophes, so that the one we add can be undone.
_FORMULA = r"^('*[\s\p{Z}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|'*[\t\r\n])"
_LARGEST = (1 << 63) - 1


@dataclass(frozen=True)
class Window:
    """The steps from `first` to `last`, both included."""

    first: int = -_LARGEST - 1
    last: int = _LARGEST

    @classmethod
    def of(cls, steps: Any) -> "Window":
        whole = cls()
        try:
            first, last = (None, None) if steps is None else steps
            window = cls(
                whole.first if first is None else index(first), whole.last if last is None else index(last)
            )
        except (TypeError, ValueError) as error:
            raise UsageError(f"steps is a pair of the first and the last step, not {steps!r}") from error
        if window.first > window.last:
            raise UsageError(f"there is no step from {first} to {last}")
        if window.first < whole.first or window.last > whole.last:
            raise UsageError("a step is at most a 64-bit integer")
        return window

    @property
    def is_all(self) -> bool:
        return self == Window()

    def keep(self, rows: pa.Table) -> pa.Table:
        """The rows of these steps. A row without a step is in no window."""
        if self.is_all:
            return rows
        step = rows["step"]
        return rows.filter(pc.and_(pc.greater_equal(step, self.first), pc.less_equal(step, self.last)))


def _as_text(values: Any) -> Any:
    return pc.replace_substring_regex(values, _FORMULA, r"'\1") if values.type == pa.string() else values


def _csv(file: BinaryIO, schema: pa.Schema, pieces: Iterable[pa.Table]) -> None:
    from pyarrow import csv

    names = _as_text(pa.array(schema.names, pa.string())).to_pylist()
    with csv.CSVWriter(file, schema.empty_table().rename_columns(names).schema) as sheet:
        for piece in pieces:
            sheet.write_table(pa.Table.from_arrays(list(map(_as_text, piece.columns)), names=names))


def _parquet(file: BinaryIO, schema: pa.Schema, pieces: Iterable[pa.Table]) -> None:
    from pyarrow import parquet

    with parquet.ParquetWriter(file, schema, compression="zstd") as store:
        for piece in pieces:
            store.write_table(piece)


WRITERS = {"csv": _csv, "parquet": _parquet}


def writer(results: Results, name: str, format: str, window: Window) -> Callable[[BinaryIO], None]:
    def fill(file: BinaryIO) -> None:
        types = common_types(name, (piece.schema for piece in chunks(results, name)))
        pieces = (
            window.keep(pa.table({column: column_as(piece, column, kind) for column, kind in types.items()}))
            for piece in chunks(results, name)
        )
        WRITERS[format](file, pa.schema(types), filter(len, pieces))

    return fill
