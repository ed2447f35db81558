"""How a watched script ends, and what its children do. None of these imports PyTorch."""

import time

import pytest

import metricsunits as mu
from tests.loop.support import finish, rows, start

BEGIN = """
import os, sys, time, multiprocessing, numpy as np, metricsunits as mu
def three_steps():
    run = mu.watch({"w": np.zeros(3)}, out="run")
    for _ in range(3):
        run.step(loss=1.0)
    return run
"""


def test_a_script_that_never_closes_has_its_rows_and_never_imported_torch(tmp_path):
    out, err = finish(start(BEGIN + "three_steps(); print('torch' in sys.modules)", tmp_path))
    assert (out, err) == ("False\n", "")
    results = mu.load("run/results.pickle")
    assert results.complete and results.table("arrays").num_rows == 3


def test_a_script_that_raises_has_its_rows_and_its_error(tmp_path):
    finish(start(BEGIN + "three_steps(); raise ValueError('diverged')", tmp_path), code=1)
    results = mu.load("run/results.pickle")
    assert not results.complete and results.table("arrays").num_rows == 3
    assert results.meta["writers"][0]["error"] == "ValueError: diverged"


@pytest.mark.parametrize("failing", [False, True])
def test_a_run_left_open_in_a_multiprocessing_child_is_closed(tmp_path, failing):
    work = f"lambda: (three_steps(), 1 / {int(not failing)})"
    finish(start(BEGIN + f"multiprocessing.get_context('fork').Process(target={work}).start()", tmp_path))
    results = mu.load("run/results.pickle")
    assert (results.complete, results.table("arrays").num_rows) == (not failing, 3)


def test_a_multiprocessing_child_frees_what_its_closed_runs_watched(tmp_path):
    code = """
import gc, weakref

def trial():
    weights = np.ones(3)
    with mu.watch({"w": weights}, out="run") as run:
        run.step()
    return weakref.ref(weights)

def sweep():
    watched = [trial(), trial()]
    gc.collect()
    sys.exit(sum(each() is not None for each in watched))

child = multiprocessing.get_context("fork").Process(target=sweep)
child.start()
child.join()
sys.exit(child.exitcode)
"""
    finish(start(BEGIN + code, tmp_path))
    assert {row["attempt"] for row in rows("run", "arrays")} == {0, 1}


def test_a_forked_child_writes_nothing_and_closes_nothing(tmp_path):
    code = """
run = three_steps()
if not os.fork():
    with run, run.span("child"):
        run.step(loss=2.0)
    sys.exit()
os.wait()
assert not os.path.exists("run/results.pickle")
run.step(loss=3.0)
"""
    finish(start(BEGIN + code, tmp_path))
    assert [row["value"] for row in rows("run", "scalars")] == [1, 1, 1, 3]
    assert {row["kind"] for row in rows("run", "spans")} == {"step"}


def test_after_kill_9_in_a_stuck_loader_the_rows_and_the_open_wait_are_there(tmp_path):
    code = "run = three_steps(); print(flush=True); next(run.batches(iter(sys.stdin.readline, '')))"
    process = start(BEGIN + code, tmp_path)
    process.stdout.readline()
    deadline = time.monotonic() + 30
    while not rows("run", "spans", kind="wait") and time.monotonic() < deadline:
        time.sleep(0.1)
    process.kill()
    finish(process, code=-9)
    assert not mu.load("run").complete
    assert len(rows("run")) == len(rows("run", "scalars")) == 3
    assert [(row["step"], row["end_ns"]) for row in rows("run", "spans", kind="wait")] == [(4, None)]
