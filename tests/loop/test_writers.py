"""Whose rows a folder holds: evaluators, launchers' ranks, restarts and a notebook's cells."""

import gc
import math
import threading
import time
import weakref
from contextlib import contextmanager

import numpy as np
import pytest

import metricsunits as mu
from tests.loop.support import finish, start

BEGIN = """
import os, sys, time, numpy as np, metricsunits as mu
from math import nan
def pause(): print(flush=True); sys.stdin.readline()
"""
LAUNCHERS = {
    "slurm": "SLURM_PROCID={rank} SLURM_NTASKS={size} SLURM_JOB_ID={job} SLURM_STEP_ID=0",
    "open-mpi": "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_SIZE={size} PMIX_NAMESPACE={job}",
    "pmi": "PMI_RANK={rank} PMI_SIZE={size}",
    "lightning": "LOCAL_RANK={rank} NODE_RANK=0 WORLD_SIZE={size} MASTER_PORT={job}",
}


def place(launcher, rank, size=2, job=20001):
    pairs = LAUNCHERS[launcher].format(rank=rank, size=size, job=job)
    return dict(pair.split("=") for pair in pairs.split())


def script(code, exit_code=0, **env):
    return finish(start(BEGIN + code, ".", **env), exit_code)[0]


@contextmanager
def paused(code, **env):
    """A process that has got to its `pause()`, and is killed after the block."""
    with start(BEGIN + code, ".", **env) as process:
        try:
            assert process.stdout.readline(), process.stderr.read()
            yield process
        finally:
            process.kill()


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def faults(results, keys=("rule", "slave", "step")):
    """The findings that are a warning or worse."""
    found = [each for each in mu.diagnose(results)["findings"] if each["severity"] != "info"]
    return [tuple(each[key] for key in keys) for each in found]


def values(results, table, /, *columns, **equals):
    return [tuple(row[name] for name in columns) for row in results.table(table, **equals).to_pylist()]


def record(losses, out="run", scalar="loss", **options):
    with mu.watch({}, out=out, **options) as run:
        for loss in losses:
            run.step(**{scalar: loss})
    return run.results


@pytest.mark.parametrize(("writer", "slave"), [(None, "local-2"), ("eval", "eval")])
def test_an_evaluator_that_outlives_the_trainer_hides_neither_its_nan_nor_its_crash(writer, slave):
    code = "r = mu.watch({}, out='run'); r.step(loss=1); pause(); r.step(loss=1); r.step(loss=nan); 1 / 0"
    with paused(code) as trainer, mu.watch({}, out="run", writer=writer) as evaluator:
        finish(trainer, 1)
        for _ in range(4):
            evaluator.step(loss=2.0)
    results = mu.load("run")
    assert (results.status, results.complete) == ("failed", False)
    assert set(values(results, "scalars", "slave", "attempt")) == {("local", 0), (slave, 0)}
    assert ("non-finite", "local", 3) in faults(results)


@pytest.mark.parametrize(("writer", "scalar"), [("eval", "loss"), (None, "accuracy")])
def test_an_evaluator_that_comes_after_a_crash_does_not_mend_it(writer, scalar):
    with pytest.raises(MemoryError), mu.watch({}, out="run") as trainer:
        for loss in (1, 1, math.nan):
            trainer.step(loss=loss)
        raise MemoryError
    results = record([0.5] * 4, scalar=scalar, writer=writer)
    assert results.status == "failed" and ("non-finite", "local", 3) in faults(results)


def test_an_evaluator_in_the_trainers_process_leaves_the_trainer_open():
    state = {"w": np.ones(2)}
    with mu.watch(state, out="run") as trainer:
        for step in range(3):
            trainer.step(loss=1.0)
            with mu.watch(state, out="run", writer="eval", start_step=step) as evaluator:
                evaluator.step(accuracy=0.5)
            assert evaluator.results.status == "running"
    assert [each["records"] for each in mu.summary(trainer.results)["scalars"]] == [3, 3]


def test_a_trainer_resumes_while_its_evaluator_lives():
    record([1, 1, math.nan])
    with paused("with mu.watch({}, out='run', writer='eval') as r: r.step(accuracy=1); pause()") as other:
        record([1, 1], start_step=2)
        finish(other)
    assert (mu.load("run").status, faults(mu.load("run"))) == ("complete", [])


def test_a_restart_replaces_only_the_series_that_it_records_again():
    with mu.watch({}, out="run") as run:
        for value in (1, 1, math.nan, math.nan):
            run.step(loss=value, aux_loss=value)
    scalars = mu.summary(record([1, 1, 1], start_step=2))["scalars"]
    found = {each["name"]: (each["records"], each["non_finite"]) for each in scalars}
    assert found == {"loss": (5, 0), "aux_loss": (4, 2)}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_rank_that_starts_after_another_has_ended_is_of_the_same_attempt(launcher):
    for rank, loss in ((1, "nan"), (0, "1")):
        script(f"with mu.watch({{}}, out='run') as r: r.step(loss={loss})", **place(launcher, rank))
    results = mu.load("run")
    assert sorted(values(results, "scalars", "slave", "attempt")) == [("rank0", 0), ("rank1", 0)]
    assert faults(results) == [("non-finite", "rank1", 1)]


def test_a_rank_does_not_restart_the_live_process_that_launched_it():
    """Lightning's first process has no rank until it starts the others."""
    with mu.watch({}, out="run") as first:
        script("with mu.watch({}, out='run') as r: r.step(loss=1)", **place("lightning", 1))
        first.step(loss=math.nan)
        first.close(error=OSError())
    assert first.results.status == "failed" and ("non-finite", 1) in faults(first.results, ["rule", "step"])


def test_ranks_that_start_seconds_apart_share_the_default_folder():
    for rank in (0, 1):
        time.sleep(rank)
        script("with mu.watch({}) as r: r.step(loss=1)", **place("slurm", rank))
    (path,) = mu.runs("runs")["path"].to_pylist()
    assert mu.summary(mu.load(path))["slaves"] == ["rank0", "rank1"]


@pytest.mark.parametrize(("before", "after"), [(3, 2), (1, 2), (2, 1)])
def test_resuming_with_another_number_of_ranks_leaves_no_trace_of_the_crash(before, after):
    code = """
w = np.full(4, 10.0 + {first}); r = mu.watch({{"w": w}}, out="run", start_step={first})
for step in range({first} + 1, 11):
    w += 1 if step <= 5 else {rate}
    r.step(loss={loss} if step == 10 else 1)
r.close({error})
"""
    crash = code.format(first=0, rate=1, loss="nan", error="OSError()")
    resume = code.format(first=5, rate=0.5, loss=1, error="")
    for job, (size, launch) in enumerate([(before, crash), (after, resume)]):
        for rank in range(size):
            script(launch, **place("slurm", rank, size, job + 1) if size > 1 else {})
    assert (mu.load("run").status, faults(mu.load("run"))) == ("complete", [])


@pytest.mark.parametrize("new_state", [False, True])
@pytest.mark.parametrize("folders", ["aaa", "abc"])
def test_a_cell_that_is_run_again_frees_the_earlier_run(new_state, folders):
    state, threads, earlier = {"w": np.ones(3)}, [], []
    for folder, loss in zip(folders, (math.nan, math.nan, 1), strict=True):
        if new_state:
            earlier.append(weakref.ref(state["w"]))
            state = {"w": np.ones(3)}
        run = mu.watch(state, out=folder)
        run.step(loss=loss)
        threads.append(threading.active_count())
    gc.collect()
    run.close()
    assert threads[-1] <= threads[0] and not any(each() is not None for each in earlier)
    assert set(mu.runs(".")["status"].to_pylist()) == {"complete"}
    assert faults(run.results) == []
