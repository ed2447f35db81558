import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from metricsunits.analysis.arrays.thinning import Buckets, thin

points = st.lists(
    st.tuples(st.integers(0, 2), st.integers(-50, 400), st.floats()), min_size=1, unique_by=lambda p: p[:2]
)


@given(points, st.integers(1, 12))
def test_each_bucket_keeps_its_lowest_highest_and_first_non_finite_point(points, most):
    series, positions, values = map(np.array, zip(*points, strict=True))
    buckets = Buckets.over(positions, most)
    kept = thin(series, positions, values, buckets).tolist()

    cells = {}
    for index, (line, position, _) in enumerate(points):
        cells.setdefault((line, (position - buckets.start) // buckets.width), []).append(index)
    expected = set()
    for indices in cells.values():
        if finite := [index for index in indices if np.isfinite(values[index])]:
            expected |= {min(finite, key=values.__getitem__), max(finite, key=values.__getitem__)}
        if broken := set(indices) - set(finite):
            expected.add(min(broken, key=positions.__getitem__))
    assert kept == sorted(expected, key=lambda index: points[index][:2])
    assert max(bucket for _, bucket in cells) < buckets.number <= most


def test_a_run_recorded_every_hundredth_step_leaves_no_bucket_empty():
    assert Buckets.over(np.arange(100, 1001, 100), 50) == (100, 100, 10)


def test_no_points_stay_no_points():
    nothing = np.zeros(0, int)
    assert len(thin(nothing, nothing, np.zeros(0), Buckets.over(nothing, 10))) == 0
