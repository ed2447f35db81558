import os
import subprocess
import sys

import numpy as np

import metricsunits as mu
from tests.collectors.test_diff_stats import feed, watching
from tests.kernels.reference import assert_right, sample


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
