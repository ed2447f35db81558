import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metricsunits.analysis.arrays.thinning import Buckets
from metricsunits.query.grouping import BLOCK, greatest_in, groups, least_in

numbers = st.sampled_from([0, 1, 2, -3, 10**6, 2**63 - 1, 2**63 - 2, -(2**63)])


def grouped(rows):
    firsts = {}
    for index, row in enumerate(rows):
        firsts.setdefault(row, (len(firsts), index))
    return [firsts[row][0] for row in rows], [index for _, index in firsts.values()]


@given(st.lists(st.tuples(numbers, st.sampled_from(["a", "b", None]), numbers | st.none())))
def test_groups_are_numbered_in_order_of_appearance(rows):
    plain, text, nullable = ([row[at] for row in rows] for at in range(3))
    labels = pa.chunked_array([pa.array(text, pa.string()).dictionary_encode()])
    found = groups(np.array(plain, np.int64), labels, pa.chunked_array([nullable], pa.int64()))
    assert tuple(each.tolist() for each in found) == grouped(rows)


@pytest.mark.parametrize("count", [7, 5000])
def test_columns_longer_than_a_block(count):
    rng = np.random.default_rng(0)
    labels, keys = rng.integers(0, count, 2 * BLOCK + 9), rng.integers(0, 10**5, 2 * BLOCK + 9)
    assert tuple(each.tolist() for each in groups(labels)) == grouped(labels.tolist())
    for search, sign in ((least_in, 1), (greatest_in, -1)):
        order = np.lexsort((sign * keys, labels))
        assert np.array_equal(
            search(labels, keys, count), order[np.searchsorted(labels[order], range(count))]
        )
    positions = np.append(np.arange(2 * BLOCK) * 6, 3)
    buckets = Buckets.over(positions, 10**7)
    assert buckets.width == 3
    assert np.array_equal(buckets.cells(0 * positions, positions), positions // 3)
