"""Which rows stand when a run was started more than once. Analyses read through `current`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from metricsunits.query.results import Results, select
from metricsunits.store.writers import writers_in

_KEY = ["attempt", "slave", "job", "step"]


def current(
    results: Results, name: str, columns: Sequence[str] | None = None, *, encoded: bool = False
) -> pa.Table:
    """Like `select`, less the rows that a later attempt redid.

    A resumed master redoes single jobs, and a master started afresh redoes all. Where there are no jobs,
    a later attempt redoes everything from its first step on, slave by slave. System samples all stand.
    """
    wanted = None if columns is None else list(dict.fromkeys([*columns, "attempt"]))
    rows = select(results, name, wanted, encoded=encoded)
    if name != "system" and len(rows["attempt"].unique().drop_null()) > 1:
        rows = rows.filter(~_redone(select(results, name, _KEY, encoded=True), _resumed(results)))
    return rows if columns is None else rows.select(columns)


def _resumed(results: Results) -> set[int | None]:
    return {writer.attempt for writer in writers_in(results.meta) if writer.resumed}


def _redone(keys: pa.Table, resumed: set[int | None]) -> np.ndarray:
    attempt, job, step = (keys[column].fill_null(-1).to_numpy() for column in ("attempt", "job", "step"))
    labels = keys["slave"].chunk(0)
    slave = labels.indices.fill_null(len(labels.dictionary)).to_numpy()
    redone = np.zeros(len(attempt), bool)
    for later in np.unique(attempt[attempt > 0]):
        mine, earlier = attempt == later, (attempt < later) & (attempt >= 0)
        jobs = job[mine & (job >= 0)]
        if len(jobs):
            redone |= earlier & (np.isin(job, jobs) if later in resumed else (job >= 0) | (step >= 0))
            continue
        first = np.full(len(labels.dictionary) + 1, np.iinfo(np.int64).max)
        stepped = mine & (step >= 0)
        np.minimum.at(first, slave[stepped], step[stepped])
        if later not in resumed:
            redone |= earlier & ((job >= 0) | (step >= first[slave]))
    return redone
