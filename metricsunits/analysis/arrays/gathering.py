"""The curves of a run: of all its rows if they are few, and else of those that one pass keeps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from metricsunits.analysis.arrays.curves import PLACE, Curves
from metricsunits.analysis.arrays.reducing import Reduction
from metricsunits.analysis.arrays.statistics import BROKEN, LEADING, columns_for
from metricsunits.analysis.arrays.thinning import Buckets
from metricsunits.query import whole
from metricsunits.query.attempts import current
from metricsunits.query.grouping import Numbering
from metricsunits.query.results import Results
from metricsunits.query.series.catalog import Catalog
from metricsunits.store.tables import sources_of

HELD_ROWS = 1 << 19
_MOST_POINTS = 2_000_000


class Detail(NamedTuple):
    """What a reader will show, and so what must be kept of a long run."""

    buckets: int
    most_lines: int = 0  # Slaves are kept apart if that makes no more lines, over all statistics,
    most_slaves: int = 0  # or if they are no more than these.


def _is_short(results: Results, table: str) -> bool:
    return (
        sum(source.rows for source in sources_of(results, table)) <= HELD_ROWS
        or Catalog.of(results, table).counts.sum() <= HELD_ROWS
    )


class _Extent(NamedTuple):
    steps: np.ndarray  # The least, the greatest, and some others that show the stride.
    jobs: np.ndarray
    lacks_steps: bool
    lacks_jobs: bool


def _extent(catalog: Catalog) -> _Extent:
    found: dict[str, set[int]] = {"step": set(), "job": set()}
    lacking = dict.fromkeys(found, False)
    for piece in catalog.scan(list(found)):
        for name, column in piece.columns.items():
            lacking[name] |= not column.is_whole
            if column.has_any:
                values = column.values if column.is_whole else column.values[column.known]
                found[name].update([int(values.min()), int(values.max()), *values[:3].tolist()])
    steps, jobs = (np.array(sorted(found[name]), np.int64) for name in found)
    return _Extent(steps, jobs, lacking["step"], lacking["job"])


def _reduction(
    catalog: Catalog,
    extent: _Extent,
    statistics: Sequence[str],
    detail: Detail,
    has_jobs: bool,
    series: Sequence[int],
) -> Reduction:
    keys = [catalog.distinct_keys[number] for number in series]
    apart = (
        len(keys) * len(statistics) <= detail.most_lines
        or len({key[0] for key in keys}) <= detail.most_slaves
    )
    lines: dict[tuple[str | None, ...], int] = {}
    line_of = np.zeros(len(catalog.keys), np.int64)
    line_of[series] = [lines.setdefault(key if apart else key[1:], len(lines)) for key in keys]
    most = max(min(detail.buckets, _MOST_POINTS // (2 * len(lines) * len(statistics))), 1)
    # A few long jobs would make a few buckets. Within a slave, steps are in the order of the jobs too.
    by_job = has_jobs and extent.jobs[-1] - extent.jobs[0] + 1 >= most
    return Reduction(
        catalog, line_of, Buckets.over(extent.jobs if by_job else extent.steps, most), by_job, statistics
    )


def array_curves(
    results: Results, statistics: Sequence[str], detail: Detail, series: Sequence[int] | None = None
) -> Curves:
    """Of all arrays, or of these `series` of their catalog."""
    if (
        not _is_short(results, "arrays")
        and not (extent := _extent(catalog := Catalog.of(results, "arrays"))).lacks_steps
    ):
        reduction = _reduction(
            catalog, extent, statistics, detail, not extent.lacks_jobs, series or catalog.as_recorded
        )
        reduction.take_in(catalog.scan(["step", "job", *columns_for(statistics)], series), None, {})
        return reduction.curves()
    if series is None:  # A statistic is decoded each time that it is asked for, and not kept.
        rows = current(results, "arrays", [*PLACE, "unit", "attr"], encoded=True)
        return Curves(rows, "unit", "attr", fetch=lambda columns: current(results, "arrays", columns))
    rows = current(results, "arrays", [*PLACE, "unit", "attr", *columns_for(statistics)], encoded=True)
    wanted = {Catalog.of(results, "arrays").distinct_keys[number] for number in series}
    numbering = Numbering()
    own = numbering.of(rows, ["slave", "unit", "attr"])
    return Curves(rows.filter(np.array([key in wanted for key in numbering.keys])[own]), "unit", "attr")


def whole_and_own_curves(results: Results, buckets: int) -> tuple[Curves, Curves]:
    """For one run's summary: the whole tensors' `size` and LEADING statistics, and the BROKEN rows of every rank."""
    statistics = [*LEADING, "size", BROKEN]
    if (
        _is_short(results, "arrays")
        or (extent := _extent(catalog := Catalog.of(results, "arrays"))).lacks_steps
    ):
        if not whole.is_spread(results):
            return (curves := array_curves(results, statistics, Detail(buckets))), curves
        rows = current(results, "arrays", [*whole.NEEDED, "job", *LEADING], encoded=True)
        return Curves(whole.merged(results, rows), "unit", "attr"), Curves(rows, "unit", "attr")
    shards, replicas = whole.shards_of(results), whole.replicas_of(results)
    once = np.array([key in replicas for key in catalog.keys])
    columns = ["step", "job", *columns_for(statistics)]
    stand_ins = {"size": None, **dict(zip(LEADING[1:], LEADING, strict=False))}

    def reduction(of: list[str]) -> Reduction:
        return _reduction(catalog, extent, of, Detail(buckets), not extent.lacks_jobs, catalog.as_recorded)

    if not (sharded := [number for number, key in enumerate(catalog.keys) if key in shards]):
        (everything := reduction(statistics)).take_in(catalog.scan(columns), None, stand_ins)
        return (curves := everything.curves(once)), curves
    merged, own = reduction(statistics[:-1]), reduction([BROKEN])
    own.take_in(catalog.scan(columns), None, {})
    merged.take_in(whole.merged_pieces(results, catalog, sharded, columns), None, stand_ins)
    if others := sorted({*catalog.as_recorded} - {*sharded}):
        merged.take_in(catalog.scan(columns, others), None, stand_ins)
    return merged.curves(once), own.curves()


def scalar_curves(results: Results, detail: Detail) -> list[Curves]:
    """One set of curves for each axis: the master's own values have no job."""
    if (
        _is_short(results, "scalars")
        or (extent := _extent(catalog := Catalog.of(results, "scalars"))).lacks_steps
    ):
        rows = current(results, "scalars", [*PLACE, "name", "value"], encoded=True)
        in_job = rows["job"].is_valid()
        parts = (rows.filter(chosen) for chosen in (in_job, pc.invert(in_job)))
        return [Curves(part, "name") for part in parts if part.num_rows]
    sets: list[Curves] = []
    for in_jobs in [True] * bool(len(extent.jobs)) + [False] * extent.lacks_jobs:
        reduction = _reduction(catalog, extent, ["value"], detail, in_jobs, catalog.as_recorded)
        reduction.take_in(catalog.scan(["step", "job", "value"]), in_jobs, {})
        sets.append(reduction.curves())
    return sets
