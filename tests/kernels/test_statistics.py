"""The one algebra: however an array is split, and in whatever order the parts merge, they give the whole."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from metricsunits.kernels.statistics import STATISTICS, merged, totals_of
from tests.kernels.reference import assert_right, checksum, expected

# A reported norm that has overflowed, or is subnormal, no longer holds what merging needs.
ELEMENTS = st.one_of(
    st.floats(-1e3, 1e3).map(lambda value: round(value, 3)),
    st.sampled_from([0.0, np.nan, np.inf, -np.inf, 1e-300, -3e-200, 2e150, -1e300]),
)


def reported(parts):
    rows = [expected(after, before) for after, before in parts]
    return {name: np.array([row[name] for row in rows], STATISTICS[name]) for name in STATISTICS.names}


def assert_whole(row, after, before):
    # A shard's checksum counts its places from 0, so those of shards do not add up to the whole's.
    assert_right(
        dict(zip(STATISTICS.names, row.item(), strict=True), checksum=checksum(after)), after, before
    )


@given(st.data(), st.integers(1, 40))
def test_split_and_merged_equals_whole(data, size):
    after, before = (data.draw(arrays.arrays(float, size, elements=ELEMENTS)) for _ in range(2))
    shard = data.draw(arrays.arrays(int, size, elements=st.integers(0, 5)))
    order = data.draw(st.permutations(sorted(set(shard))))
    parts = reported([(after[shard == each], before[shard == each]) for each in order])
    assert_whole(merged(totals_of(parts), np.zeros(len(order), int), 1)[0], after, before)

    # Merging in two stages gives the same, and each array keeps to its own parts.
    halves = merged(totals_of(parts), np.arange(len(order)) % 2, 2)
    assert_whole(merged(totals_of(halves), np.zeros(2, int), 1)[0], after, before)


def test_an_array_with_no_part_has_no_size_and_no_moments():
    (nothing,) = merged(totals_of(reported([])), np.zeros(0, int), 1)
    assert nothing["size"] == nothing["l2"] == 0
    assert np.isnan([nothing[name] for name in ("mean", "std", "min", "max")]).all()
