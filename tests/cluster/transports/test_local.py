import json
import linecache
import os
import pty
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import metricsunits as mu
from tests.cluster.harness import WORKFLOW, is_gone, until


def test_two_fresh_slaves_share_the_jobs_and_each_process_stops_once(cluster):
    master = cluster.run("--slaves", 2, jobs=20)
    assert "20/20 jobs, 2 slaves" in master.ends(0)
    rows = cluster.check_exactly_once(20).table("work", part="begun")
    assert sorted(rows["slave"].unique().to_pylist()) == ["slave1", "slave2"]
    steps = [row["step"] for row in rows.to_pylist() if row["slave"] == "slave1"]
    assert steps == list(range(len(steps)))
    slaves = list(cluster.working())
    assert sorted(map(int, Path("stops").read_text().split())) == sorted([master.pid, *slaves])
    assert all(map(is_gone, slaves))


def test_a_terminal_gets_a_live_bar(cluster):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "metricsunits", "run", WORKFLOW, "--slaves", "1", "--set", "seconds=0.1"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ):
        shown = b""
        while b"recorded in runs/" not in shown:
            shown += os.read(ours, 1 << 16)
    assert b"0/6 jobs" in shown
    assert b"6/6 jobs, 1 slave" in shown


def test_local_slaves_have_no_address_and_die_with_a_killed_master(cluster):
    master = cluster.run("--slaves", 2, faults={"0": "hang", "1": "gil"})
    until(lambda: len(cluster.working()) == 2)
    for pid in (master.pid, *cluster.working()):
        assert [each for each in psutil.Process(pid).net_connections("all") if each.laddr or each.raddr] == []
    master.kill()
    until(lambda: all(map(is_gone, cluster.working())), 20)


@pytest.mark.parametrize(("slaves", "place"), [(0, "on local"), (1, "on slave1, job 2")])
def test_an_exception_names_its_place_shows_the_users_code_and_keeps_the_rows(cluster, slaves, place):
    text = cluster.run("--slaves", slaves, faults={"2": "raise"}).ends(1)
    assert f"unit 'work' failed in run() {place}: ValueError: planted [bold]" in text
    assert 'raise ValueError("planted [bold]")' in text
    assert "scheduler.py" not in text
    results = mu.load("run/results.pickle")
    assert (results.complete, results.table("work")["item"].to_pylist()) == (False, [0, 0, 1, 1, 2])
    assert "planted" in results.meta["writers"][0]["error"]


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"apply-1": "raise"}, r"'Merge' failed in apply_data_from_slave\(\) on master for slave1, job 1"),
        ({"initialize": "raise"}, r"(?s)'work' failed in initialize\(\) on slave1.*in misbehave"),
        ({"1": "exit"}, "slave1, job 1, failed: SystemExit: 3"),
        ({"1": "die"}, "job 1 killed or hung all 5 slaves that tried it.*signal 9"),
        ({"initialize": "die"}, "5 slaves were lost while starting"),
    ],
)
def test_a_failure_ends_the_run_with_its_cause(cluster, faults, message):
    with pytest.raises(mu.RunError, match=message):
        mu.run(WORKFLOW, slaves=1, params={"faults": faults})
    assert all(map(is_gone, cluster.working()))


@pytest.mark.parametrize("slaves", [0, 1])
def test_ctrl_c_writes_what_was_recorded_even_in_mid_job(cluster, slaves):
    master = cluster.run("--slaves", slaves, faults={"2": "hang"})
    cluster.reaches(2)
    master.send_signal(signal.SIGINT)
    assert "Traceback" not in master.ends(1)
    results = mu.load("run/results.pickle")
    assert (results.complete, results.table("work")["item"].to_pylist()) == (False, [0, 0, 1, 1, 2])
    assert len(Path("stops").read_text().split()) == 1 + slaves
    assert all(map(is_gone, cluster.working()))


def test_dead_frozen_and_hung_slaves_are_replaced_but_slow_ones_are_not(cluster):
    faults = {"0": "gil", "1": "slow", "2": "once-hang", "3": "once-freeze", "9": "once-die"}
    text = cluster.run(
        "--slaves", 4, "--heartbeat-timeout", 2, "--job-timeout", 9, jobs=10, faults=faults
    ).ends(0)
    cluster.check_exactly_once(10)
    assert text.count("lost slave") == 3
    for loss in ("job timeout of 9 s; job 2", "no heartbeat for 2 s; job 3", "signal 9 (Killed"):
        assert loss in text
    assert all(map(is_gone, cluster.working()))


NOTEBOOK = """
import asyncio, sys, threading
import metricsunits as mu

FACTOR = 3

class Multiple(mu.Collector):
    def run(self):
        self.record("t", value=self.factor * self.workflow["JobQueue"].item)

def create(count):
    class Triple(Multiple):
        factor = FACTOR

    workflow = mu.Workflow()
    queue = mu.JobQueue(workflow, range(count)).link_from(workflow.start_point)
    workflow.end_point.link_from(Triple(workflow).link_from(queue))
    return workflow

def once():
    print(sum(mu.run(create, slaves=1, params={"count": 4}).table("t")["value"].to_pylist()))

async def in_a_loop():
    once()

once()
thread = threading.Thread(target=once)
thread.start()
thread.join()
asyncio.run(in_a_loop())
print("twisted.internet.reactor" in sys.modules)
"""


def test_run_works_again_from_a_thread_and_under_asyncio_with_a_factory_that_has_no_file(tmp_path):
    done = subprocess.run([sys.executable, "-"], input=NOTEBOOK, capture_output=True, text=True, cwd=tmp_path)
    assert (done.stdout.split(), done.stderr) == (["18", "18", "18", "False"], "")
    assert list(tmp_path.iterdir()) == []


CELL = """
import metricsunits as mu

SEEN = []

class Answer:
    def note(self):
        SEEN.append(1)

class Echo(mu.Unit):
    def generate_data_for_master(self):
        return Answer() if self.workflow["JobQueue"].item else 1 / 0

    def apply_data_from_slave(self, data, slave):
        data.note()

def create():
    workflow = mu.Workflow()
    mu.JobQueue(workflow, [1, 1, 0])
    workflow.end_point.link_from(Echo(workflow).link_from(workflow.start_point))
    return workflow
"""


def test_a_notebooks_classes_keep_their_globals_and_a_slaves_traceback_shows_the_cell(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, CELL.splitlines(keepends=True), "<cell 1>"))
    notebook = {"__name__": "__main__"}
    exec(compile(CELL, "<cell 1>", "exec"), notebook)
    with pytest.raises(mu.UnitError, match=r'File "<cell 1>", line 12, in generate\w+\n +return Answer'):
        mu.run(notebook["create"], slaves=1)
    assert notebook["SEEN"] == [1, 1]


def test_repeated_runs_leak_no_descriptor_thread_or_process(cluster):
    def held():
        return psutil.Process().num_fds(), threading.active_count(), len(psutil.Process().children())

    mu.run(WORKFLOW, slaves=1, out="run")
    before = held()
    mu.run(WORKFLOW, slaves=2, out="run")
    until(lambda: all(now <= earlier for now, earlier in zip(held(), before, strict=True)), 10)


class Big(mu.Collector):
    """Hands out work without a queue, and greets each slave once."""

    sent = 0

    def generate_data_for_slave(self, slave):
        if self.sent == 2:
            raise mu.NoMoreJobs
        self.sent += 1
        data = np.arange(3_000_000)
        data.flags.writeable = self.sent == 1
        return data

    def apply_data_from_master(self, data):
        data += 1
        self.record("t", total=data.sum(), greeting=self.workflow["Greeter"].heard)


class Greeter(mu.Collector):
    negotiates_on_connect = True

    def generate_data_for_slave(self, slave):
        return f"{slave.id} {slave.pid}"

    def apply_data_from_master(self, data):
        assert self.is_slave
        self.heard = data

    def generate_data_for_master(self):
        return os.getpid()

    def apply_data_from_slave(self, data, slave):
        assert self.is_master
        self.record("greeted", pid=data)


def big_workflow():
    workflow = mu.Workflow()
    workflow.end_point.link_from(Big(workflow).link_from(workflow.start_point))
    Greeter(workflow)
    return workflow


def test_large_payloads_and_the_exchange_on_joining():
    results = mu.run(big_workflow, slaves=1)
    (pid,) = results.table("greeted")["pid"].to_pylist()
    rows = results.table("t").select(["job", "total", "greeting"]).to_pylist()
    assert rows == [
        {"job": job, "total": 3_000_000 * 3_000_001 // 2, "greeting": f"slave1 {pid}"} for job in (0, 1)
    ]


def test_a_workflow_without_work_is_an_error_before_any_slave_starts():
    with pytest.raises(mu.GraphError, match="no unit hands out work"):
        mu.run(mu.Workflow, slaves=1)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (None, [], "cannot read the workflow file"),
        ("x = 1", [], "defines no function create_workflow"),
        ("def f(:", [], "line 1: not valid Python"),
        ("def create_workflow(): pass", [], "must return the outermost Workflow"),
        ("def create_workflow(rate=1): pass", ["--set", "rte=2"], "unexpected keyword argument 'rte'"),
        ("", ["--set", "rate"], "NAME=VALUE"),
        ("", ["--slaves", "-1"], "slaves must be"),
        ("", ["--job-timeout", "nan"], "job timeout must be"),
        ("", ["--resume"], "--out"),
        ("", ["--resume", "--out", "none", "--slaves", "1"], "nothing to resume"),
        ("import metricsunits as mu; mu.run(__file__)", [], "__main__"),
        ("from metricsunits import Workflow as create_workflow", ["--out", "flow.py/run"], "cannot write"),
    ],
)
def test_bad_usage_is_one_line_and_leaves_no_folder(tmp_path, cli, source, options, message):
    if source is not None:
        (tmp_path / "flow.py").write_text(source)
    done = cli("run", "flow.py", *options)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert message in done.stderr
    assert not (tmp_path / "runs").exists()


def test_set_gives_json_or_else_text_to_a_file_saved_on_windows_that_imports_its_neighbour(tmp_path, cli):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "neighbour.py").write_text("from metricsunits import *")
    source = """import json, neighbour
def create_workflow(**params):
    print(json.dumps(params))
    workflow = neighbour.Workflow()
    neighbour.JobQueue(workflow, [1])
    workflow.end_point.link_from(workflow.start_point)
    return workflow
"""
    (tmp_path / "code" / "json.v2.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    done = cli(
        "run", "code/json.v2.py", "--slaves", 1, "--set", "a=1e-3", "--set", "b=x=é", "--set", "c=[true]"
    )
    printed = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    assert (done.returncode, printed) == (0, [{"a": 0.001, "b": "x=é", "c": [True]}] * 2)


@pytest.mark.parametrize(("slaves", "place"), [(0, "1"), (1, "apply-1")])
def test_a_units_forked_child_still_dies_of_sigterm(cluster, slaves, place):
    assert "Traceback" not in cluster.run("--slaves", slaves, faults={place: "fork"}).ends(0)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_log_on_a_full_disk_does_not_end_the_run(cluster):
    command = [sys.executable, "-m", "metricsunits", "run", WORKFLOW, "--slaves", "1", "--out", "run"]
    with open("/dev/full", "w") as full:
        subprocess.run(
            [*command, "--set", 'faults={"1": "once-die"}'],
            stdout=subprocess.DEVNULL,
            stderr=full,
            check=True,
        )
    cluster.check_exactly_once(6)


@pytest.mark.parametrize("method", ["initialize", "run", "stop"])
def test_a_failure_in_a_workflows_own_method_is_a_failed_run(method):
    def fail(self, **kwargs):
        raise FileNotFoundError("planted")

    with pytest.raises(mu.UnitError, match=rf"'Flow' failed in {method}\(\) on local: FileNotFoundError"):
        mu.run(lambda: finishing(type("Flow", (mu.Workflow,), {method: fail})()))


def finishing(workflow):
    workflow.end_point.link_from(workflow.start_point)
    return workflow


def test_a_file_that_is_run_again_replaces_its_module(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = tmp_path / "run_again.py"
    path.write_text(WORKFLOW.read_text())
    monkeypatch.chdir(tmp_path)
    for _ in range(3):
        mu.run(path)
    assert [name for name in sys.modules if name.startswith("run_again")] == ["run_again"]
