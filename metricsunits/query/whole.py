"""Whole tensors from the rows of ranks that each hold a shard or a replica."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from metricsunits.analysis.arrays.curves import groups, numbers
from metricsunits.analysis.arrays.thinning import least_in
from metricsunits.query.attempts import current
from metricsunits.query.results import Results, require_results, select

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
    require_results(results)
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
    size, nans, infs = (parts[column].fill_null(0).to_numpy() for column in ("size", "nans", "infs"))
    finite = size - nans - infs
    occupied = (size > 0) | parts["size"].is_null().to_numpy()

    def reduce(operation: np.ufunc, values: np.ndarray, start: float = 0) -> np.ndarray:
        totals = np.full(len(first), start, values.dtype)
        operation.at(totals, whole, values)
        return totals

    def floats(column: str, where: np.ndarray, otherwise: float = 0) -> np.ndarray:
        return np.where(where, numbers(parts[column])[0], otherwise)

    def root_of_squares(*terms: np.ndarray) -> np.ndarray:
        # Scaled, because squares overflow long before norms do. NaN beats inf, as in a sum.
        scale = reduce(np.fmax, np.nan_to_num(np.abs(terms), posinf=0).max(axis=0))
        scale[scale == 0] = 1
        return scale * np.sqrt(reduce(np.add, sum((term / scale[whole]) ** 2 for term in terms)))

    def mean() -> np.ndarray:
        return reduce(np.add, floats("mean", finite > 0) * share)

    def std() -> np.ndarray:
        offset = floats("mean", finite > 0) - mean()[whole]
        return root_of_squares(floats("std", finite > 0) * np.sqrt(share), offset * np.sqrt(share))

    def each(columns: Sequence[str], rule: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        return {column: rule(column) for column in columns if column in parts.column_names}

    with np.errstate(all="ignore"):
        share = finite / reduce(np.add, finite)[whole]  # NaN where no element is finite, as the mean must be.
        counts = ("size", "zeros", "nans", "infs", "unchanged")
        totals = {
            **each(counts, lambda column: reduce(np.add, parts[column].fill_null(0).to_numpy())),
            **each(("delta", "abs"), lambda column: reduce(np.add, floats(column, occupied))),
            **each(("delta_l2", "l2"), lambda column: root_of_squares(floats(column, occupied))),
            **each(["min"], lambda column: reduce(np.fmin, floats(column, finite > 0, np.nan), np.nan)),
            **each(["max"], lambda column: reduce(np.fmax, floats(column, finite > 0, np.nan), np.nan)),
            **each(["mean"], lambda _: mean()),
            **each(["std"], lambda _: std()),
        }
    joined = parts.take(first)
    for number, field in enumerate(parts.schema):
        if field.name in totals:
            valid = parts[field.name].is_valid().to_numpy()
            null = (np.bincount(whole, occupied & ~valid) > 0) | (np.bincount(whole, valid) == 0)
            joined = joined.set_column(number, field, pa.array(totals[field.name], field.type, mask=null))
        elif field.name in ("slave", "checksum"):
            joined = joined.set_column(number, field, pa.nulls(len(first), field.type))
    return joined
