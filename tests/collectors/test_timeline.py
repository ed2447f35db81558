import enum
import os
import pickle
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import metricsunits as mu
from metricsunits.query.results import open_folder


class Nap(mu.Unit):
    def run(self):
        self._node.session.recording.clock.sleep(0.002)


def loop(items=3, linked=False):
    workflow = mu.Workflow()
    timeline = mu.Timeline(workflow)
    repeater = mu.Repeater(workflow).link_from(workflow.start_point)
    queue = mu.JobQueue(workflow, range(items)).link_from(repeater)
    tail = Nap(workflow).link_from(queue)
    if linked:
        tail = timeline.link_from(tail)
    repeater.link_from(tail).gate_block = queue.done
    workflow.end_point.link_from(tail).gate_block = ~queue.done
    return workflow


def rows(workflow, **equals):
    return workflow.results.table("spans", **equals).to_pylist()


@pytest.fixture
def timeline():
    return mu.Timeline(mu.Workflow())


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("pickled", [False, True])
def test_every_run_of_every_unit_is_timed(linked, pickled, clock):
    workflow = pickle.loads(pickle.dumps(loop(linked=linked))) if pickled else loop(linked=linked)
    before = clock.now_ns()
    workflow.run()
    naps = rows(workflow, name="Nap")
    assert [(row["step"], row["kind"], row["lane"]) for row in naps] == [
        (n, "unit", "main") for n in range(3)
    ]
    assert all(row["end_ns"] - row["start_ns"] == 2_000_000 for row in naps)
    assert naps[0]["start_ns"] == before
    assert len(rows(workflow, name="JobQueue")) == 3


def test_a_second_timeline_does_not_time_units_again():
    workflow = loop()
    mu.Timeline(workflow)
    workflow.run()
    assert len(rows(workflow, name="Nap")) == 3


def test_spans_nest_and_survive_an_exception(timeline):
    with pytest.raises(KeyError), timeline.span("outer"), timeline.span("inner", "F", "gpu", 3, 1):
        raise KeyError
    inner, outer = rows(timeline.workflow)
    assert outer["start_ns"] <= inner["start_ns"] <= inner["end_ns"] <= outer["end_ns"]
    assert [inner[key] for key in ("kind", "lane", "minibatch", "chunk")] == ["F", "gpu", 3, 1]
    assert [outer[key] for key in ("kind", "lane", "minibatch", "chunk")] == ["span", "main", None, None]


def test_threads_get_their_own_lanes_and_lose_nothing_to_flushes(timeline, tmp_path):
    recording = timeline._node.session.recording
    recording.write_to(tmp_path)

    def work():
        for number in range(3000):
            with timeline.span("work", minibatch=number):
                pass

    threads = [threading.Thread(target=work, name=f"t{number}") for number in range(3)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        recording.writer.flush()
    recording.finish()
    for thread in threads:
        found = rows(timeline.workflow, lane=thread.name)
        assert [row["minibatch"] for row in found] == list(range(3000))
        assert all(row["end_ns"] is not None for row in found)


def test_a_wall_clock_that_steps_back_changes_nothing(timeline, monkeypatch):
    real = time.time_ns
    with timeline.span("across"):
        monkeypatch.setattr(time, "time_ns", lambda: real() - 3600 * 10**9)
        monkeypatch.setattr(time, "time", lambda: real() / 1e9 - 3600)
    with timeline.span("after"):
        pass
    across, after = rows(timeline.workflow)
    assert across["start_ns"] <= across["end_ns"] <= after["start_ns"] <= after["end_ns"]


def test_aligning_the_clock_moves_later_spans_but_no_duration(clock, timeline):
    with timeline.span("across"):
        clock.sleep(1)
        clock.offset_ns -= 3600 * 10**9
    with timeline.span("after"):
        pass
    across, after = rows(timeline.workflow)
    assert across["end_ns"] - across["start_ns"] == 10**9
    assert after["start_ns"] - across["end_ns"] == -3600 * 10**9


@pytest.mark.parametrize(
    "bad",
    [{"name": None}, {"name": ["a"]}, {"kind": {}}, {"lane": b"x"}, {"minibatch": "3"}, {"minibatch": 1.5},
     {"chunk": 2**63}, {"chunk": np.arange(2)}],
)  # fmt: skip
def test_a_bad_argument_is_refused_at_once_and_costs_no_other_row(timeline, bad):
    with timeline.span("good"), pytest.raises(mu.UsageError, match=next(iter(bad))):
        timeline.span(**{"name": "bad", **bad})
    assert [row["name"] for row in rows(timeline.workflow)] == ["good"]


def test_numbers_and_text_of_other_types_are_taken(timeline):
    kind = enum.StrEnum("Kind", {"FORWARD": "F"}).FORWARD
    with timeline.span(np.str_("a\udc80"), kind, lane=2, minibatch=np.int32(7)):
        pass
    (row,) = rows(timeline.workflow)
    assert [row[key] for key in ("name", "kind", "lane", "minibatch")] == ["a\\udc80", "F", "2", 7]


def test_one_span_may_be_used_again_but_not_within_itself(timeline):
    span = timeline.span("again")
    with span:
        assert [row["end_ns"] for row in rows(timeline.workflow)] == [None]
    with span, pytest.raises(mu.UsageError, match="open already"), span:
        pass
    assert [row["end_ns"] is None for row in rows(timeline.workflow)] == [False, False]


def test_an_open_span_is_queued_once(timeline):
    with timeline.span("long"):
        assert [len(timeline._outbox.take(streamed=True)) for _ in range(3)] == [1, 0, 0]


def test_a_lost_job_shows_as_open_only_what_was_open(timeline):
    slave = mu.Timeline(mu.Workflow())
    slave._node.session.recording.role, slave._node.session.recording.job = "slave", 7

    def heartbeat():
        timeline._outbox.receive(pickle.loads(pickle.dumps(slave._outbox.take(streamed=True))), "s1", None)

    with slave.span("ended"):
        heartbeat()
    with slave.span("stuck"):
        heartbeat()
    seen = [(row["name"], row["job"], row["end_ns"] is None) for row in rows(timeline.workflow)]
    assert seen == [("ended", 7, False), ("stuck", 7, True)]
    timeline.apply_data_from_slave(slave.generate_data_for_master(), SimpleNamespace(id="s1"))
    assert [row["end_ns"] is None for row in rows(timeline.workflow)] == [False, False]


def test_spans_without_with(timeline):
    def opened(name):
        span = recorder.span(name)
        span.__enter__()
        return span

    recorder = timeline._recorder_
    recorder.step = 41
    kept, dropped = opened("kept"), opened("dropped")
    recorder.step = 42
    kept.close()
    kept.close()
    dropped.discard()
    recorder.add("5", "load", "worker 0", 10, 20, None)
    assert [(row["name"], row["step"]) for row in rows(timeline.workflow)] == [("kept", 41), ("5", None)]
    told = opened("told")
    assert len(rows(timeline.workflow, end_ns=None)) == 1
    told.discard()
    assert not rows(timeline.workflow, end_ns=None)


STUCK = """
import pathlib, sys, time
import metricsunits as mu

class Stuck(mu.Unit):
    def run(self):
        with timeline.span("fine"):
            workflow.results  # A flush, which finds this span open.
        with timeline.span("all_reduce"):
            time.sleep(120)

workflow = mu.Workflow()
timeline = mu.Timeline(workflow)
workflow.end_point.link_from(Stuck(workflow).link_from(workflow.start_point))
workflow._node.session.recording.write_to(pathlib.Path(sys.argv[1]))
print(flush=True)
workflow.run()
"""


def test_spans_open_at_kill_9_show_as_open(tmp_path):
    with subprocess.Popen([sys.executable, "-c", STUCK, tmp_path], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            deadline = time.monotonic() + 60
            while not open_folder(tmp_path).table("spans", name="all_reduce") and time.monotonic() < deadline:
                time.sleep(0.1)
        finally:
            process.kill()
    results = open_folder(tmp_path)
    still_open = sorted((row["name"], row["end_ns"] is None) for row in results.table("spans").to_pylist())
    assert still_open == [("Stuck", True), ("all_reduce", True), ("fine", False)]
    assert not results.complete


SKEWED = """
import os, time
import metricsunits as mu

class Nap(mu.Unit):
    def run(self):
        time.sleep(0.01)

def create_workflow(master):
    workflow = mu.Workflow()
    if os.getpid() != master:
        workflow._node.session.recording.clock.offset_ns += 3600 * 10**9  # This host's wall clock is an hour ahead.
    mu.Timeline(workflow)
    queue = mu.JobQueue(workflow, range(6)).link_from(workflow.start_point)
    workflow.end_point.link_from(Nap(workflow).link_from(queue))
    return workflow
"""


def test_slaves_work_and_wait_on_the_masters_clock(tmp_path):
    (tmp_path / "flow.py").write_text(SKEWED)
    before = time.time_ns()
    results = mu.run(tmp_path / "flow.py", slaves=2, out=tmp_path / "run", params={"master": os.getpid()})
    spans = results.table("spans").to_pylist()
    assert all(before - 1e9 < row["start_ns"] <= row["end_ns"] < time.time_ns() + 1e9 for row in spans)
    naps = [row for row in spans if row["name"] == "Nap"]
    assert sorted(row["job"] for row in naps) == list(range(6))
    assert {row["slave"] for row in naps} <= {row["slave"] for row in spans if row["kind"] == "wait"}
    assert {row["lane"] for row in spans} == {"main"}
