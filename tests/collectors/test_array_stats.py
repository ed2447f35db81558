import os
import subprocess
import sys

import numpy as np
import pytest

import metricsunits as mu
from metricsunits.recording.arrays import Measurer
from tests.collectors.test_diff_stats import column, feed, watching
from tests.kernels.reference import assert_right, expected, sample

A, B, C = ("one", "a"), ("one", "b"), ("two", "a")


def rows_of(collector):
    return collector.workflow.results.table("arrays").to_pylist()


def test_every_sight_is_a_row_with_null_changes():
    values = [sample("float32", 100), sample("float16", (3, 4)), sample("float32", 7)]
    layer, stats = watching(None, mu.ArrayStats)
    feed(layer, stats, *values)
    rows = rows_of(stats)
    assert [(row["unit"], row["attr"], row["step"]) for row in rows] == [("layer", "w", n) for n in range(3)]
    for row, value in zip(rows, values, strict=True):
        assert_right(row, value)
        assert row["delta"] is row["delta_l2"] is row["unchanged"] is None


def test_every_counts_from_step_zero():
    layer, stats = watching(None, mu.ArrayStats, every=3)
    feed(layer, stats, *(np.array([step]) for step in range(8)))
    assert [(row["step"], row["abs"]) for row in rows_of(stats)] == [(0, 0), (3, 3), (6, 6)]


@pytest.fixture
def collector():
    return mu.Collector(mu.Workflow())


def test_baselines_follow_their_names(collector):
    measurer = Measurer(collector, keeps_copies=True)
    measurer.measure(0, [A, B], [1.0, 10.0])
    measurer.measure(1, [C, B, A], [100.0, 30.0, 2.0])
    measurer.measure(2, [C, A], [400.0, None])
    measurer.measure(3, [B, C], [30.0, 400.0])
    rows = [(row["step"], (row["unit"], row["attr"]), row["delta"]) for row in rows_of(collector)]
    assert rows == [(1, B, 20), (1, A, 1), (2, C, 300), (3, C, 0)]


def test_a_factor_unscales_one_step(collector):
    gradient, measurer = sample("float32", 50), Measurer(collector, keeps_copies=False)
    measurer.measure(0, [B, A], [None, gradient * 65_536], factor=1 / 65_536)
    measurer.measure(1, [B, A], [None, gradient])
    scaled, plain = rows_of(collector)
    assert [name for name in plain if scaled[name] != plain[name]] == ["step", "time_ns", "checksum"]


def test_statistics_from_elsewhere_make_the_same_rows(collector):
    before, after = np.zeros(5), np.arange(5.0)
    measurer = Measurer(collector, keeps_copies=True)
    measurer.add(0, [A], {name: [value] for name, value in expected(after).items()})
    measurer.add(1, [B, C], {name: [0, value] for name, value in expected(after, before).items()})
    without, with_change = rows_of(collector)
    assert_right(without, after)
    assert_right(with_change, after, before)
    assert (without["delta"], without["unit"], with_change["unit"]) == (None, "one", "two")


def test_one_bad_value_costs_no_other_row(collector):
    with pytest.raises(mu.UsageError, match=r"one\.a has dtype complex64.*two\.a holds a str"):
        Measurer(collector, keeps_copies=False).measure(0, [A, B, C], [np.ones(1, "c8"), np.ones(2), "text"])
    assert column(rows_of(collector), "attr") == ["b"]


def test_kernels_are_compiled_at_initialize_and_not_in_the_first_step(tmp_path):
    code = """
import os, pathlib, numpy, metricsunits as mu
workflow = mu.Workflow()
workflow.weights = mu.Array(numpy.ones((3, 2), numpy.float32))
stats = mu.ArrayStats(workflow, arrays={workflow: "weights"})
for action in (workflow.initialize, stats.run):
    action()
    print(len(list(pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*.bin"))))
"""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    initialized, stepped = subprocess.check_output([sys.executable, "-c", code], env=environment).split()
    assert int(initialized) == int(stepped) > 0
