"""Which of the spans that were open at some flush never ended."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from metricsunits.store.chunks import column_as, combine
from metricsunits.store.encoding import LABELS, integers, to_arrow
from metricsunits.store.sources import Source

_TEXTS, _NUMBERS = ("slave", "lane", "name"), ("attempt", "start_ns")
_ODD = np.int64(0x5851F42D4C957F2D)


def _identities(spans: pa.Table) -> np.ndarray:
    """64 bits for each span. Nothing here may call `to_numpy`, which would import pandas into a watched run."""
    mixed = np.zeros(len(spans), np.int64)
    for name in (*_TEXTS, *_NUMBERS):
        column = column_as(spans, name, LABELS if name in _TEXTS else pa.int64()).combine_chunks()
        if name in _TEXTS:
            words = np.array([*map(hash, column.dictionary.to_pylist()), 0], np.int64)
            mixed += words[integers(column.indices, -1)]
        else:
            mixed += integers(column, -1)
        mixed *= _ODD
        mixed ^= mixed >> 29
    return mixed


def never_ended(opened: Sequence[Source], closed: Sequence[Source]) -> pa.Table:
    """A span may be told of twice, the second time with its end. Then that row stands for it."""
    columns = [*_TEXTS, *_NUMBERS]
    told = [_identities(chunk) for source in opened for chunk in source.chunks(columns) if len(chunk)]
    if not told:
        return combine("spans", [])
    everyone = np.concatenate(told)[::-1]
    distinct, from_the_end = np.unique(everyone, return_index=True)
    is_open = np.ones(len(distinct), bool)
    for chunk in (chunk for source in closed for chunk in source.chunks(columns) if len(chunk)):
        ended = np.sort(_identities(chunk))
        places = np.minimum(np.searchsorted(distinct, ended), len(distinct) - 1)
        is_open[places[distinct[places] == ended]] = False
    wanted, found = np.sort(len(everyone) - 1 - from_the_end[is_open]), []
    for chunk in (chunk for source in opened for chunk in source.chunks(None)) if len(wanted) else ():
        found.append(chunk.take(to_arrow(wanted[(wanted >= 0) & (wanted < len(chunk))])))
        wanted -= len(chunk)
    return combine("spans", found)
