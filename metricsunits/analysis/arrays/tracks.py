"""A table cut into tracks: the rows of one array or one scalar on one slave, in the order of their steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.query.attempts import current
from metricsunits.query.grouping import groups
from metricsunits.query.meanings import declared_roles, guessed_role
from metricsunits.query.results import Results
from metricsunits.store.schemas import Role

_STEP_BITS = 36


class Tracks:
    """Each column is decoded and put in order once, when it is first asked for, and then shared."""

    def __init__(self, results: Results, table: str, keys: Sequence[str]) -> None:
        self._results, self._table = results, table
        self._columns: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        rows = current(results, table, [*keys, "attempt", "job", "step"], encoded=True)
        group, first = groups(*(rows[key] for key in keys))
        found = list(zip(*(rows[key].take(first).to_pylist() for key in keys), strict=True))
        # NumPy sorts 16-bit numbers by radix, in linear time.
        order = np.argsort(group.astype(np.uint16) if len(found) < 1 << 16 else group, kind="stable")
        ends = np.cumsum(np.bincount(group, minlength=len(found)))
        step = tick = rows["step"].fill_null(-1).to_numpy()
        if len(rows["attempt"].unique()) > 1:  # A resumed slave counts its steps from the start again.
            tick = (rows["attempt"].fill_null(0).to_numpy() << _STEP_BITS) + step
        self.tick = tick[order]
        if not np.isin(np.flatnonzero(self.tick[1:] < self.tick[:-1]) + 1, ends).all():
            order = np.lexsort((tick, group))
            self.tick = tick[order]
        self.order = order
        self._places = np.empty_like(order)
        self._places[order] = np.arange(len(order))
        self.step = self.tick if tick is step else step[order]
        self.has_jobs = rows["job"].null_count < rows.num_rows
        self.job = self._in_order(rows["job"], -1)[0]
        self._tracks = {
            key: Track(self, key, slice(int(ends[at - 1]) if at else 0, int(ends[at])))
            for at, key in enumerate(found)
        }

    @cached_property
    def roles(self) -> dict[tuple[str | None, ...], Role]:
        return declared_roles(self._results)

    def __iter__(self) -> Iterator[Track]:
        return iter(self._tracks.values())

    def __len__(self) -> int:
        return len(self._tracks)

    def get(self, *key: Any) -> Track | None:
        return self._tracks.get(key)

    def read(self, *columns: str) -> None:
        """Decode several columns in one pass over the files."""
        missing = [column for column in columns if column not in self._columns]
        if missing:
            rows = current(self._results, self._table, missing)
            for column in missing:
                blank = np.nan if pa.types.is_floating(rows[column].type) else -1
                self._columns[column] = self._in_order(rows[column], blank)

    def column(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The values, with NaN or -1 for null, and which of them are known."""
        if name not in self._columns:
            self.read(name)
        return self._columns[name]

    def _in_order(self, column: pa.ChunkedArray, blank: float) -> tuple[np.ndarray, np.ndarray]:
        """Chunk by chunk, so that no whole copy is made on the way. Counts of NaNs are mostly one constant."""
        rows, nulls = len(column), column.null_count
        known = np.empty(rows, bool) if 0 < nulls < rows else np.broadcast_to(not nulls, rows)
        if nulls == rows:
            return np.broadcast_to(blank, rows), known
        if not nulls and pa.types.is_integer(column.type):
            low, high = pc.min_max(column).as_py().values()
            if low == high:
                return np.broadcast_to(low, rows), known
        values, done = np.empty(rows, type(blank)), 0
        for chunk in column.chunks:
            places = self._places[done : done + len(chunk)]
            values[places] = (chunk.fill_null(blank) if nulls else chunk).to_numpy()
            if nulls:
                known[places] = chunk.is_valid().to_numpy(zero_copy_only=False)
            done += len(chunk)
        return values, known


class Track:
    """`track[column]` gives its values. `tick` orders the rows of one slave, across attempts too."""

    def __init__(self, table: Tracks, key: tuple[Any, ...], rows: slice) -> None:
        self.table, self.key, self.rows = table, key, rows
        self.slave: str | None = key[0]
        self.name = ".".join(part for part in key[1:] if part is not None)
        self.step, self.job, self.tick = table.step[rows], table.job[rows], table.tick[rows]

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.table.column(column)[0][self.rows]

    def known(self, column: str) -> np.ndarray:
        return self.table.column(column)[1][self.rows]

    def has(self, column: str) -> bool:
        known = self.known(column)
        return bool(known[-1] or known.any())

    @property
    def when(self) -> np.ndarray:
        """Numbers that order the rows of all slaves: by job where there are jobs, then by step."""
        return (self.job << _STEP_BITS) + self.step if self.table.has_jobs else self.step

    @property
    def attempt(self) -> np.ndarray:
        """Each row's; 0 in a table that has only one."""
        return (self.tick - self.step) >> _STEP_BITS

    @cached_property
    def kind(self) -> str:
        """`gradient`, `output` or `weight`, which a buffer is too. A scalar is of the kind `scalar`."""
        if len(self.key) < 3:
            return "scalar"
        role = self.table.roles.get(self.key) or guessed_role(self.key[2] or "")
        return (Role.WEIGHT if role is Role.BUFFER else role).value

    def stored_order(self, row: int) -> int:
        """Orders the arrays of one kind in one step. Outputs are stored as computed; gradients arise last first."""
        stored = int(self.table.order[self.rows][row])
        return -stored if self.kind == "gradient" else stored

    def place(self, row: int) -> dict[str, Any]:
        """Where and when a row was recorded, as a finding states it."""
        unit, attr = self.key[1:] if len(self.key) == 3 else (None, None)
        step, job = (int(column[row]) if column[row] >= 0 else None for column in (self.step, self.job))
        return {"slave": self.slave, "unit": unit, "attr": attr, "step": step, "job": job}


def array_tracks(results: Results) -> Tracks:
    return Tracks(results, "arrays", ["slave", "unit", "attr"])


def scalar_tracks(results: Results) -> Tracks:
    return Tracks(results, "scalars", ["slave", "name"])
