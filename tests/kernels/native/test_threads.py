import os
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from metricsunits.kernels.native import threads
from metricsunits.kernels.native.meter import NativeMeter
from tests.kernels.native.test_machine_code import run_python
from tests.kernels.reference import assert_right, measure, rows_of, sample


@pytest.fixture(autouse=True)
def threads_for_little_work(monkeypatch):
    monkeypatch.setattr("metricsunits.kernels.native.meter.ELEMENTS_PER_THREAD", 1 << 17)


@pytest.fixture(scope="module")
def steps():
    return [[sample("float32", size, seed) for size in (1_500_000, 7, 300_001)] for seed in range(2)]


def run(steps):
    meter = NativeMeter(keeps_copies=True)
    return [meter.measure((0, 1, 2), steps[step % 2]) for step in range(12)]


def test_the_number_of_threads_changes_no_result_by_a_bit(steps, monkeypatch):
    monkeypatch.setattr(threads, "allowed", lambda: 1)
    alone = run(steps)
    for count in 2, 4:
        monkeypatch.setattr(threads, "allowed", lambda count=count: count)
        assert run(steps) == alone
    assert_right(measure(steps[1][0], steps[0][0]), steps[1][0], steps[0][0])
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, [steps] * 3)) == [alone] * 3


def test_threads_that_gather_and_take_many_small_arrays_at_a_time_give_the_same_bits(monkeypatch):
    values = [sample("float32", (30, 40 + seed), seed) for seed in range(200)] + [
        sample("float64", (700, 900))
    ]
    names = tuple(range(len(values)))
    monkeypatch.setattr(threads, "allowed", lambda: 1)
    expected = NativeMeter(keeps_copies=False).measure(names, values)
    monkeypatch.setattr(threads, "allowed", lambda: 4)
    meter, transposed = NativeMeter(keeps_copies=False), list(map(np.asfortranarray, values))
    assert [meter.measure(names, transposed) for _ in range(20)] == [expected] * 20


DAEMON = """
import threading
import numpy as np
from metricsunits.kernels.native.meter import NativeMeter

meter, values, is_busy = NativeMeter(keeps_copies=True), [np.ones(200_000, np.float32)], threading.Event()

def measure():
    while meter.measure(("a",), values):
        is_busy.set()

threading.Thread(target=measure, daemon=True).start()
is_busy.wait()
"""


def test_a_process_may_end_while_a_daemon_thread_measures():
    """Python ends such a thread where it asks for the GIL again, which is within the machine code."""
    for _ in range(3):
        done = subprocess.run([sys.executable, "-c", DAEMON], capture_output=True, timeout=120)
        assert (done.returncode, done.stderr) == (0, b"")


def test_a_step_does_not_wait_for_a_helper_and_a_late_helper_does_no_harm(steps, monkeypatch):
    expected, late = run(steps), []
    monkeypatch.setattr(threads, "allowed", lambda: 2)
    monkeypatch.setattr(threads.helpers, "offer", lambda call, count: late.append(call))
    assert run(steps) == expected
    assert [call() for call in late] == [0] * 12


def test_the_least_of_the_users_settings_holds(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    assert threads.allowed() == 4
    monkeypatch.setenv("OMP_NUM_THREADS", "3,1")
    assert threads.allowed() == 3
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    assert threads.allowed() == 2
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(get_num_threads=lambda: 1))
    assert threads.allowed() == 1


def test_other_threads_run_during_a_pass(monkeypatch):
    monkeypatch.setattr(threads, "allowed", lambda: 1)
    cell, meter = np.zeros(1, "f4"), NativeMeter(keeps_copies=False)
    long, stop = np.broadcast_to(cell, 20_000_000), threading.Event()

    def count():
        while not stop.is_set():
            cell[0] = (cell[0] + 1) % 1000

    counter = threading.Thread(target=count)
    counter.start()
    try:  # Under the GIL a pass could see only one value.
        assert any(rows_of(meter, long)["std"] > 0 for _ in range(50))
    finally:
        stop.set()
        counter.join()


def test_a_forked_child_measures_with_helpers_of_its_own():
    script = """
import os, threading, numpy as np
from metricsunits.kernels.native import threads
from metricsunits.kernels.native.meter import NativeMeter
threads.allowed = lambda: 2
NativeMeter(True).measure((0,), [np.ones(1000, "f4")])
print(threading.active_count(), flush=True)
meter, values = NativeMeter(True), [np.ones(1 << 21, "f4")]
meter.measure((0,), values)
expected = meter.measure((0,), values)
if os.fork() == 0:
    print(meter.measure((0,), values) == expected, threading.active_count(), flush=True)
    os._exit(0)
print(os.wait()[1], meter.measure((0,), values) == expected, threading.active_count())
"""
    assert run_python(script).splitlines() == ["1", "True 2", "0 True 2"]


TORCH = """
import os, signal, threading, torch
from metricsunits.kernels.native import threads
from metricsunits.kernels.native.meter import NativeMeter
signal.alarm(60)
threads.limit = lambda: 2

def measured():
    meter = NativeMeter(True)
    meter.measure((0,), [before])
    return meter.measure((0,), [after])

def in_child(function):
    if os.fork() == 0:
        signal.alarm(20)
        os._exit(0 if function() else 1)
    return os.wait()[1]

def tasks():
    return len(os.listdir("/proc/self/task"))

torch.set_num_threads(1)
before, after = torch.randn(2, 1 << 20)
expected = measured()
torch.set_num_threads(2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="PyTorch's threads are borrowed on Linux only")
def test_tensors_are_measured_on_pytorchs_threads_and_children_never_hang_for_it():
    pytest.importorskip("torch")
    script = f"""{TORCH}
alone = tasks()
print(measured() == expected, tasks() - alone, threading.active_count())
print(in_child(lambda: (after * 2).sum().isfinite() and measured() == expected), measured() == expected)

# The parent's own threads, of which no fork handler of ours knows.
from metricsunits.kernels.native import openmp
openmp._runtime.cache_clear()
(after * 2).sum()
print(in_child(lambda: measured() == expected))
"""
    assert run_python(script).splitlines() == ["True 1 1", "0 True", "0"]
