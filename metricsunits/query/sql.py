"""SQL over a run, by an embedded DuckDB that can read nothing else, writes nothing and downloads nothing."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from metricsunits.errors import UsageError
from metricsunits.query.attempts import raw_pieces, standing_chunks
from metricsunits.query.collecting import public_types
from metricsunits.query.redoing import Redone
from metricsunits.store.chunks import combine
from metricsunits.store.gaps import GAPS
from metricsunits.store.segments.reading import Segment
from metricsunits.store.sources import Source
from metricsunits.store.tables import Tables, scope_of, sources_of, stored_sources

MEMORY_LIMIT = "512MB"
_BATCH_ROWS = 1 << 16


class _Stream:
    """The rows that stand in some sources, or in all of several runs, as often as DuckDB asks."""

    def __init__(self, results: Tables, table: str, sources: Sequence[Source] | None) -> None:
        self._results, self._table, self._sources = results, table, sources
        # A column that is all null has no type that DuckDB takes.
        self.types = {
            name: pa.float64() if kind == pa.null() else kind
            for name, kind in public_types(results, table).items()
        }

    def __arrow_c_schema__(self) -> Any:
        return pa.schema(self.types).__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return pa.RecordBatchReader.from_batches(pa.schema(self.types), self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        if self._sources is None:
            found = raw_pieces(self._results, self._table, None, pooled=True)
        else:
            found = (
                chunk for source in self._sources for chunk in standing_chunks(self._results, source, None)
            )
        for chunk in found:
            for start in range(0, len(chunk), _BATCH_ROWS):
                yield from combine(
                    self._table, [chunk.slice(start, _BATCH_ROWS)], types=self.types
                ).to_batches()


def _is_in_reach(segment: Segment) -> bool:
    """DuckDB takes a backslash in a path for a slash."""
    path = segment.handle.path
    return path.exists() and "\\" not in str(path.resolve())


def _plain_files(results: Tables, table: str) -> tuple[list[Segment], list[Source] | None]:
    """The segments whose rows all stand, which DuckDB can read by itself, and the other sources."""
    names = [name.lower() for name in public_types(results, table)]
    if results.parts or scope_of(results, table).columns or len(set(names)) < len(names):
        return [], None
    redone, plain, others = Redone.of(results, table), [], []
    for source in sources_of(results, table):
        is_plain = isinstance(source, Segment) and source.is_final and not redone.touches(source)
        if is_plain and isinstance(source, Segment) and _is_in_reach(source) and not source.damage():
            plain.append(source)
        else:
            others.append(source)
    return plain, others


def _add_view(connection: Any, results: Tables, table: str, is_named: bool, links: Path) -> None:
    plain, others = _plain_files(results, table) if is_named else ([], None)
    stream = _Stream(results, table, others)
    rows = connection.from_arrow(stream)
    if plain:
        # By links, since DuckDB takes a path for a pattern, and is to see no other file.
        folder = Path(tempfile.mkdtemp(dir=links))
        for number, segment in enumerate(plain):
            (folder / f"{number:07d}.parquet").symlink_to(segment.handle.path)
        sealed = connection.read_parquet(str(folder / "*.parquet"), union_by_name=True)
        # By their places, so that no name becomes part of a query.
        places = {name: f"#{place}" for place, name in enumerate(sealed.columns, 1)}
        columns = [
            duckdb.SQLExpression(places.get(name, "NULL")).cast(kind).alias(name)
            for name, kind in zip(rows.columns, rows.types, strict=True)
        ]
        rows = sealed.select(*columns).union(rows) if others else sealed.select(*columns)
    rows.create_view(table)


def _only_reads(connection: Any, query: str) -> bool:
    """A PIVOT that finds its own columns is several statements inside, and a WITH may hold a COPY."""
    kinds = [each.type for each in connection.extract_statements(query)]
    text = query.encode().lower()
    words = [re.findall(rb"\w+|\W", text[start : start + 16])[0] for start, _ in duckdb.tokenize(query)]
    words = [word for word in words if word not in (b"/", b"-")]  # Comments.
    if any(
        one in (b"as", b"materialized") and (two, three) == (b"(", b"copy")
        for one, two, three in zip(words, words[1:], words[2:], strict=False)
    ):
        return False
    is_pivot = kinds == [duckdb.StatementType.MULTI] and words[0] in (b"pivot", b"select", b"from", b"with")
    return is_pivot or kinds == [duckdb.StatementType.SELECT]


def _plain(parameters: Any) -> Any:
    """DuckDB takes no NumPy scalars."""
    if isinstance(parameters, Mapping):
        return {name: _plain(value) for name, value in parameters.items()}
    if isinstance(parameters, list | tuple):
        return list(map(_plain, parameters))
    return parameters.item() if isinstance(parameters, np.generic) else parameters


@contextmanager
def answer(
    results: Tables, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None
) -> Iterator[pa.RecordBatchReader]:
    """The result in batches, which can be read within the block."""
    if not isinstance(query, str):
        raise UsageError(f"sql takes a query as text, not a {type(query).__name__}")
    with tempfile.TemporaryDirectory(prefix="metricsunits-") as scratch:
        settings = {"memory_limit": MEMORY_LIMIT, "temp_directory": str(Path(scratch, "spilled"))}
        off = ("autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements")
        with duckdb.connect(config=settings | dict.fromkeys(off, False)) as connection:
            try:
                if not _only_reads(connection, query):
                    raise UsageError("sql takes one query that only reads, such as SELECT or DESCRIBE")
                words = query.lower()
                tables = {name.lower(): name for name in reversed([*results.table_names, GAPS])}
                for lowered, table in tables.items():
                    if table != GAPS or GAPS in words or GAPS in results.table_names:
                        _add_view(connection, results, table, lowered in words, Path(scratch))
                connection.execute("SET allowed_directories = ?", [[scratch, *_folders(results)]])
                connection.execute("SET enable_external_access = false; SET lock_configuration = true")
                yield connection.sql(query, params=_plain(parameters)).to_arrow_reader(_BATCH_ROWS)
            except OverflowError as error:
                raise UsageError(
                    f"the result has a time that Python cannot hold ({error}); cast it to text"
                ) from error
            except (duckdb.Error, pa.ArrowException, UnicodeError) as error:
                raise UsageError(re.sub(r"\s+", " ", str(error).partition("\n\nLINE")[0])) from error


def _folders(results: Tables) -> list[str]:
    segments = (source for table in results.table_names for source in stored_sources(results, table))
    return list({str(each.handle.path.resolve().parent) for each in segments if isinstance(each, Segment)})
