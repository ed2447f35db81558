"""Which rows stand when a run was started more than once. Analyses read through `current`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.query.grouping import groups
from metricsunits.query.results import Results, runs_in, select
from metricsunits.store.chunks import combine
from metricsunits.store.gaps import GAPS
from metricsunits.store.history import successors
from metricsunits.store.schemas import RUN
from metricsunits.store.writers import Status, WriterRecord, writers_in

_PLACE = ["attempt", "slave", "job", "step"]
_SERIES = {
    "scalars": ["name"],
    "spans": ["name"],
    **{name: ["unit", "attr"] for name in ("arrays", "tensors", "roles")},
}
_NEVER = np.iinfo(np.int64).max


def current(
    results: Results,
    name: str,
    columns: Sequence[str] | None = None,
    *,
    encoded: bool = False,
    pooled: bool = False,
) -> pa.Table:
    """Like `select`, less the rows that a later attempt redid. System samples and gaps all stand.

    Of several runs, each slave and node has its run's name before its own, unless they are `pooled`.
    """
    if results.parts:
        pieces = [
            _of_run(current(run, name, columns), label, pooled) for label, run in runs_in(results).items()
        ]
        return combine(name, pieces, columns, encoded=encoded)
    wanted = None if columns is None else list(dict.fromkeys([*columns, "attempt"]))
    rows = select(results, name, wanted, encoded=encoded)
    if name not in ("system", GAPS) and len(rows["attempt"].unique().drop_null()) > 1:
        keys = select(results, name, [*_PLACE, *_SERIES.get(name, ())], encoded=True)
        rows = rows.filter(~_redone(keys, writers_in(results.meta)))
    return rows if columns is None else rows.select(columns)


def _of_run(rows: pa.Table, label: str, pooled: bool) -> pa.Table:
    for at, field in enumerate(() if pooled else rows.schema):
        if field.name in ("slave", "node") and field.type == pa.string():
            rows = rows.set_column(
                at, field, pc.binary_join_element_wise(label, rows[at].fill_null("local"), "/")
            )
    return rows if RUN in rows.column_names else rows.append_column(RUN, pa.repeat(label, rows.num_rows))


class _Redoing(NamedTuple):
    """What some writers recorded again of an earlier one's rows."""

    from_step: np.ndarray  # For each series.
    all_jobs: np.ndarray  # For each series.
    jobs: np.ndarray
    moments: np.ndarray  # Single steps of single series.

    def __or__(self, other: "_Redoing") -> "_Redoing":
        return _Redoing(
            np.minimum(self.from_step, other.from_step),
            self.all_jobs | other.all_jobs,
            np.union1d(self.jobs, other.jobs),
            np.union1d(self.moments, other.moments),
        )


class _Rows(NamedTuple):
    series: np.ndarray
    job: np.ndarray
    step: np.ndarray
    moment: np.ndarray


def _redone(keys: pa.Table, writers: list[WriterRecord]) -> np.ndarray:
    job, step = (keys[column].fill_null(-1).to_numpy() for column in ("job", "step"))
    series, first = groups(np.zeros(len(job), np.int64), *keys.columns[len(_PLACE) :])
    everything = _Rows(series, job, step, groups(series, step)[0])
    own = _rows_by_writer(keys, writers)
    none = np.zeros(0, np.int64)
    nothing = _Redoing(np.full(len(first), _NEVER), np.zeros(len(first), bool), none, none)
    redone = np.zeros(len(job), bool)
    since: dict[WriterRecord | None, _Redoing] = {}
    for writer, later in reversed(successors(own).items()):
        rows, redoing = _Rows(*(column[own[writer]] for column in everything)), since.get(later, nothing)
        by_job = redoing.all_jobs[rows.series] | np.isin(rows.job, redoing.jobs)
        by_step = (rows.step >= redoing.from_step[rows.series]) | np.isin(rows.moment, redoing.moments)
        redone[own[writer]] = np.where(rows.job >= 0, by_job, by_step & (rows.step >= 0))
        since[writer] = redoing | _redoing(writer, rows, nothing)
    return redone


def _redoing(writer: WriterRecord, rows: _Rows, nothing: _Redoing) -> _Redoing:
    """A resumed master redoes single jobs, and one that starts afresh redoes all. A loop redoes everything from its
    first step on, but one that only joined the run redoes just the steps that it records.
    """
    if writer.resumed:
        return nothing._replace(jobs=np.unique(rows.job[rows.job >= 0]))
    stepped = rows.step >= 0
    if writer.joined and writer.start_step is not None:
        return nothing._replace(moments=np.unique(rows.moment[stepped]))
    again = np.bincount(rows.series, minlength=len(nothing.all_jobs)) > 0
    from_step, moments = nothing.from_step.copy(), nothing.moments
    if (rows.job >= 0).any():
        from_step[again] = 0
    elif writer.start_step is None:
        np.minimum.at(from_step, rows.series[stepped], rows.step[stepped])
    else:
        closed_a_step = writer.step != writer.start_step
        from_step[again & closed_a_step] = writer.start_step + 1
        moments = np.unique(rows.moment[stepped & (rows.step < from_step[rows.series])])
    return _Redoing(from_step, again, nothing.jobs, moments)


def _rows_by_writer(keys: pa.Table, writers: list[WriterRecord]) -> dict[WriterRecord, np.ndarray]:
    """A row is of the writer with its attempt and its slave's name, or else of that attempt's master.

    Where a source lists no such writer, one is made up.
    """
    known = {(writer.attempt, writer.name): writer for writer in writers if writer.name}
    resumed = {writer.attempt for writer in writers if writer.resumed}
    has_jobs = keys["job"].null_count < keys.num_rows
    origin, first = groups(keys["attempt"], keys["slave"])
    by_origin = np.split(np.argsort(origin, kind="stable"), np.cumsum(np.bincount(origin))[:-1])
    found: dict[WriterRecord, list[np.ndarray]] = {writer: [origin[:0]] for writer in known.values()}
    for row, rows in zip(keys.select(["attempt", "slave"]).take(first).to_pylist(), by_origin, strict=True):
        attempt, slave = row.values()
        if attempt is not None:
            if not (writer := known.get((attempt, slave)) or known.get((attempt, "master"))):
                name = "master" if has_jobs else slave
                writer = known[attempt, name] = WriterRecord(
                    Status.COMPLETE, attempt=attempt, name=name, resumed=attempt in resumed
                )
            found.setdefault(writer, []).append(rows)
    return {writer: np.concatenate(rows) for writer, rows in found.items()}
