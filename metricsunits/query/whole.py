"""Whole tensors from the rows of ranks that each hold a shard or a replica."""

import numpy as np
import pyarrow as pa

from metricsunits.kernels import statistics
from metricsunits.query.attempts import current
from metricsunits.query.grouping import groups, least_in
from metricsunits.query.results import Results, of_runs, require_results, runs_in, select
from metricsunits.store.schemas import STATISTICS

_KEY = ["slave", "attempt", "unit", "attr"]
# The columns that `merged` needs. It needs `mean` for `std`, too.
NEEDED = [*_KEY, "step", "size", "nans", "infs"]
_LOCAL, _REPLICATED = -2, -1


def whole_arrays(results: Results) -> pa.Table:
    """The rows of `arrays`, with one row per step for each tensor that several ranks hold.

    Shards merge to the whole tensor's statistics, in a row whose `slave` and `checksum` are null; a step that
    some shard lacks is left out. Of replicas one row stays: the one with the most NaNs and infs, else the
    first. Other arrays keep all their rows. Rows that a later attempt redid are left out.
    """
    if runs := runs_in(require_results(results)):
        return select(
            of_runs({name: Results({"arrays": whole_arrays(run)}) for name, run in runs.items()}), "arrays"
        )
    rows = merged(results, current(results, "arrays", encoded=True))
    plain = [field.with_type(getattr(field.type, "value_type", field.type)) for field in rows.schema]
    return rows.cast(pa.schema(plain))


def is_spread(results: Results) -> bool:
    """Whether any tensor is a shard or a replica, so that `merged` has work to do."""
    return bool(set(_declared(results).values()) - {_LOCAL})


def _declared(results: Results) -> dict[tuple[object, ...], int]:
    declared = {}
    for tensor in select(results, "tensors", [*_KEY, "placement", "shard"]).to_pylist():
        shard = tensor["shard"] if isinstance(tensor["shard"], int) else 0
        kinds = {"sharded": max(shard, 0), "replicated": _REPLICATED}
        declared[tuple(tensor[column] for column in _KEY)] = kinds.get(tensor["placement"], _LOCAL)
    return declared


def _shards(results: Results, rows: pa.Table) -> np.ndarray | None:
    """Each row's shard, or `_LOCAL` or `_REPLICATED`. None if every row is local."""
    declared = _declared(results)
    if set(declared.values()) <= {_LOCAL}:
        return None
    holder, first = groups(*(rows[column] for column in _KEY))
    found = []
    for slave, attempt, unit, attr in map(dict.values, rows.select(_KEY).take(first).to_pylist()):
        of_weight = declared.get((slave, attempt, unit, (attr or "").removesuffix(".grad")), _LOCAL)
        found.append(declared.get((slave, attempt, unit, attr), of_weight))
    return np.array(found, np.int64)[holder]


def merged(results: Results, rows: pa.Table) -> pa.Table:
    """`whole_arrays` for `rows`, which are some columns of `arrays`, with at least those `NEEDED`."""
    shard = _shards(results, rows)
    if shard is None:
        return rows
    array, _ = groups(rows["unit"], rows["attr"])
    moment, _ = groups(array, rows["step"])
    broken = sum(rows[column].fill_null(0).to_numpy() for column in ("nans", "infs"))
    copy, first = groups(moment, shard)
    stays = shard == _LOCAL
    stays[least_in(copy, -broken, len(first))] = True
    plain, parts = np.flatnonzero(stays & (shard < 0)), np.flatnonzero(stays & (shard >= 0))
    if not len(parts):
        return rows.take(plain)

    whole, first = groups(moment[parts])
    # Only shards that have rows are expected: an empty one may never have been recorded.
    layout, _ = groups(array[parts], rows["attempt"].take(parts))
    expected = np.bincount(layout[groups(layout, shard[parts])[1]])
    complete = np.flatnonzero(np.bincount(whole) >= expected[layout[first]])
    joined = _joined(rows.take(parts), whole, first).take(complete)
    order = np.argsort(np.concatenate([plain, parts[first][complete]]), kind="stable")  # Two sorted runs.
    return pa.concat_tables([rows.take(plain), joined]).take(order).unify_dictionaries().combine_chunks()


def _joined(parts: pa.Table, whole: np.ndarray, first: np.ndarray) -> pa.Table:
    """One row for each group of shards. A statistic is null if a shard that has elements lacks it."""
    occupied = parts["size"].fill_null(1).to_numpy() > 0
    columns = {}
    for name in STATISTICS:
        unknown = {"min": -np.inf, "max": np.inf}.get(name, 0)
        given = name in parts.column_names
        columns[name] = np.where(occupied, parts[name].fill_null(unknown).to_numpy() if given else unknown, 0)
    totals = statistics.merged(statistics.totals_of(columns), whole, len(first))
    joined = parts.take(first)
    for number, field in enumerate(parts.schema):
        if field.name in ("slave", "checksum"):
            joined = joined.set_column(number, field, pa.nulls(len(first), field.type))
        elif field.name in STATISTICS:
            valid = parts[field.name].is_valid().to_numpy()
            if field.name == "std":  # It merges only together with the means.
                valid = valid & parts["mean"].is_valid().to_numpy()
            null = (np.bincount(whole, occupied & ~valid) > 0) | (np.bincount(whole, valid) == 0)
            joined = joined.set_column(number, field, pa.array(totals[field.name], field.type, mask=null))
    return joined
