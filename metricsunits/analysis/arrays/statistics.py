"""What can be drawn of an array, and how each is made from the columns of `arrays`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from metricsunits.errors import UsageError

# What can be drawn, and what it means. The last three are ratios of two columns.
MEANINGS = {
    "delta": "L1 norm of the change",
    "delta_l2": "L2 norm of the change",
    "abs": "L1 norm",
    "l2": "L2 norm",
    "mean": "mean",
    "std": "standard deviation",
    "min": "least element",
    "max": "greatest element",
    "size": "elements",
    "zeros": "zero elements",
    "nans": "NaN elements",
    "infs": "infinite elements",
    "unchanged": "unchanged elements",
    "update_ratio": "delta_l2 / l2",
    "zero_share": "zeros / size",
    "unchanged_share": "unchanged / size",
}
_RATIOS = {
    "update_ratio": ("delta_l2", "l2"),
    "zero_share": ("zeros", "size"),
    "unchanged_share": ("unchanged", "size"),
}
# An array is followed by the first of these that it has.
LEADING = ("delta", "l2", "abs")
# No statistic for users: a row has it, as NaN, if anything in it is not finite.
BROKEN = "broken"


def check_statistics(statistics: Iterable[str]) -> None:
    for statistic in statistics:
        if statistic not in MEANINGS:
            raise UsageError(f"there is no statistic {statistic!r}; there are {', '.join(MEANINGS)}")


def columns_for(statistics: Iterable[str]) -> list[str]:
    made_of = {**_RATIOS, BROKEN: (*LEADING, "nans", "infs")}
    return list(
        dict.fromkeys(column for statistic in statistics for column in made_of.get(statistic, [statistic]))
    )


def _numbers(column: Any) -> tuple[np.ndarray, np.ndarray]:
    rows = len(column)
    if column.null_count == rows:
        return np.broadcast_to(np.nan, rows), np.zeros(rows, bool)
    valid = column.is_valid().to_numpy(zero_copy_only=False) if column.null_count else np.ones(rows, bool)
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), valid


def values_of(statistic: str, columns: Mapping[str, Any] | pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """As floats, and which rows have one."""
    if statistic == BROKEN:
        found = {name: _numbers(columns[name]) for name in columns_for([BROKEN])}
        bad = (
            valid & (~np.isfinite(values) if name in LEADING else values > 0)
            for name, (values, valid) in found.items()
        )
        return np.broadcast_to(np.nan, len(columns["nans"])), np.logical_or.reduce(list(bad))
    if statistic not in _RATIOS:
        return _numbers(columns[statistic])
    (above, has_above), (below, has_below) = (_numbers(columns[name]) for name in _RATIOS[statistic])
    with np.errstate(all="ignore"):  # An array of zeros has no ratio, which is not a NaN of the run.
        return above / below, has_above & has_below & (below != 0)
