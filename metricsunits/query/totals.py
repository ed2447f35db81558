"""Sums and extremes by series, over pieces of a table."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from metricsunits.query.grouping import Numbering

_FOLDS = {"sum": (np.add, 0.0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}


@np.errstate(all="ignore")
def totals_of(
    pieces: Iterable[pa.Table], keys: Sequence[str], columns: Sequence[str]
) -> dict[tuple[Any, ...], dict[str, Any]]:
    numbering, records = Numbering(), np.zeros(0, np.int64)
    found = {(column, name): np.zeros(0) for column in columns for name in _FOLDS}
    for piece in pieces:
        series = numbering.of(piece, keys)
        new = len(numbering.keys) - len(records)
        records = np.pad(records, (0, new)) + np.bincount(series, minlength=len(numbering.keys))
        for column, name in found:
            fold, start = _FOLDS[name]
            found[column, name] = np.pad(found[column, name], (0, new), constant_values=start)
            fold.at(found[column, name], series, piece[column].to_numpy())

    def figures(column: str, at: int) -> dict[str, float]:
        total, least, most = (float(found[column, name][at]) for name in _FOLDS)
        return {"sum": total, "mean": total / int(records[at]), "min": least, "max": most}

    return {
        key: {"records": int(records[at]), **{column: figures(column, at) for column in columns}}
        for key, at in numbering.keys.items()
    }
