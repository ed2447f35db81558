import threading

import pytest

import metricsunits as mu
from benchmarks.simulated_clock import SimulatedClock
from metricsunits.recording.clock import Clock, Ticker
from metricsunits.recording.recording import Recording
from metricsunits.recording.scalars import ScalarRecorder
from metricsunits.recording.spans import SpanRecorder
from metricsunits.recording.system.once_per_host import SampleOutbox
from metricsunits.recording.system.recorder import SystemRecorder


@pytest.fixture
def recording(tmp_path):
    made = Recording(SimulatedClock())
    made.write_to(tmp_path)
    yield made
    made.finish()


def test_rows_reach_the_disk_twice_a_second_with_the_clocks_time(recording, tmp_path):
    ScalarRecorder(recording, recording.outbox("scalars")).add(1, ("loss",), [0.5])
    recorded = recording.clock.now_ns()
    recording.clock.sleep(0.499)
    assert len(mu.load(tmp_path).table("scalars")) == 0
    recording.clock.sleep(0.001)
    assert mu.load(tmp_path).table("scalars")["time_ns"].to_pylist() == [recorded]


def test_spans_take_the_recordings_step_slave_and_time(recording, tmp_path):
    spans = SpanRecorder(recording, recording.outbox("timeline"))
    recording.step = 7
    with spans.span("long"):
        recording.clock.sleep(2)
        assert mu.load(tmp_path).table("spans")["end_ns"].to_pylist() == [None]
    recording.finish()
    (row,) = mu.load(tmp_path).table("spans").to_pylist()
    assert (row["slave"], row["step"], row["end_ns"] - row["start_ns"]) == ("local", 7, 2 * 10**9)


@pytest.mark.parametrize(("seconds", "ends"), [(0, [0.05]), (2.01, [1, 2]), (2.5, [1, 2, 2.5])])
def test_the_system_is_sampled_each_interval_and_over_a_last_stretch_that_is_long_enough(
    recording, tmp_path, seconds, ends
):
    began, warnings = recording.clock.now_ns(), []
    system = SystemRecorder(recording, recording.outbox("system", SampleOutbox()), warnings.append)
    system.start(interval=1)
    recording.clock.sleep(seconds)
    system.stop()
    recording.finish()
    times = mu.load(tmp_path).table("system", dimension="ProcessMemory")["time_ns"].to_pylist()
    assert ([(each - began) / 1e9 for each in times], warnings) == (ends, [])


def test_a_ticker_works_on_its_own_thread_until_it_is_stopped():
    calls, twice = [], threading.Event()

    def note(what):
        calls.append((what, threading.current_thread().name))
        if len(calls) == 3:
            twice.set()

    clock = Clock()
    ticker = clock.start(
        Ticker("test", 0.001, lambda: note("each"), lambda: note("first"), lambda: note("last"))
    )
    assert twice.wait(60) and clock.stop(ticker, patience=60)
    assert [what for what, _ in calls] == ["first", *["each"] * (len(calls) - 2), "last"]
    assert {thread for _, thread in calls} == {"metricsunits-test"}
