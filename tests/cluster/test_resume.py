import json
import signal
import threading
from pathlib import Path

import pytest

import metricsunits as mu
from tests.cluster.harness import WORKFLOW, free_port, until


def snapshot_header():
    with open("run/journal/0000-master/snapshot", "rb") as file:
        return json.loads(file.readline())


def test_after_kill_9_resume_finishes_the_same_work_with_the_outstanding_jobs(cluster):
    master = cluster.run(
        "--slaves", 2, "--snapshot-interval", 1.5, jobs=100, seconds=0.05, faults={"1": "once-hang"}
    )
    cluster.reaches(2)
    saved = until(lambda: snapshot_header()["ledger"]["applied"])
    until(lambda: mu.load("run").table("work").num_rows > 2 * (saved + 2))
    master.kill()
    master.wait()
    assert 1 in [slave["job"] for slave in snapshot_header()["slaves"]]
    first = mu.load("run").table("work")

    cluster.run("--slaves", 2, "--resume").ends(0)
    results = cluster.check_exactly_once(100)
    assert results.table("work", attempt=0) == first
    second = results.table("work", attempt=1)
    assert second.num_rows == 2 * (100 - snapshot_header()["ledger"]["applied"])
    assert not set(first["slave"].to_pylist()) & set(second["slave"].to_pylist())


def test_sigterm_takes_a_snapshot_and_remote_slaves_go_on_with_the_resumed_master(cluster):
    port = free_port()
    master = cluster.master("--snapshot-interval", 600, port=port, jobs=30, seconds=0.05)
    slave = cluster.slave()
    cluster.reaches(5)
    master.send_signal(signal.SIGTERM)
    master.ends(1)
    cluster.master("--resume", port=port).ends(0)
    slave.ends(0)
    results = cluster.check_exactly_once(30)
    assert results.table("work").num_rows == 60  # Nothing was applied after the snapshot.
    assert results.table("work", attempt=0).num_rows >= 10


def test_a_failed_run_resumes_but_not_with_other_parameters_or_another_graph(cluster, monkeypatch):
    with pytest.raises(mu.UnitError):
        mu.run(WORKFLOW, slaves=1, out="run", params={"jobs": 5, "faults": {"apply-3": "once-raise"}})
    with pytest.raises(mu.UsageError, match="cannot resume with jobs=6: the run was started with jobs=5"):
        mu.run(WORKFLOW, slaves=1, out="run", params={"jobs": 6}, resume=True)
    with (
        monkeypatch.context() as changed,
        pytest.raises(mu.UsageError, match="'stranger' is absent in the snapshot"),
    ):
        changed.setenv("ANOTHER_GRAPH", "1")
        mu.run(WORKFLOW, slaves=1, out="run", resume=True)
    mu.run(WORKFLOW, slaves=1, out="run", resume=True)
    cluster.check_exactly_once(5)
    assert mu.run(WORKFLOW, slaves=1, out="run", resume=True).table("work", attempt=2).num_rows == 0
    cluster.check_exactly_once(5)


class Aliasing(mu.Collector):
    def __init__(self, workflow):
        super().__init__(workflow)
        self.total = [0]

    def initialize(self, **kwargs):
        self.view_ = self.total
        self.jobs = 0

    def generate_data_for_master(self):
        return 1

    def apply_data_from_slave(self, data, slave):
        self.view_[0] += 1
        self.jobs += 1
        self.record("t", total=self.total[0], jobs=self.jobs)

    def generate_data_for_slave(self, slave):
        if self.jobs == 2 and Path("pause").exists():
            raise mu.NoMoreJobs


def aliasing(lock=False):
    workflow = mu.Workflow()
    mu.JobQueue(workflow, range(4))
    Aliasing(workflow).lock = threading.Lock() if lock else None
    workflow.end_point.link_from(workflow.start_point)
    return workflow


def test_resume_undoes_what_initialize_reset_and_keeps_what_it_referred_to(cluster):
    Path("pause").touch()
    mu.run(aliasing, slaves=1, out="run")
    Path("pause").unlink()
    rows = mu.run(aliasing, slaves=1, out="run", resume=True).table("t", attempt=1).to_pydict()
    assert rows["total"] == rows["jobs"] == [3, 4]


def test_an_attribute_that_cannot_be_pickled_is_one_warning_and_no_failure(cluster, caplog):
    assert mu.run(aliasing, slaves=1, out="run", params={"lock": True}).complete
    (warning,) = caplog.messages
    assert "Aliasing.lock cannot be pickled" in warning


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-20], "cannot read"),
        (lambda data: data.replace(b'"version": 2', b'"version": 9'), "newer"),
    ],
)
def test_a_spoilt_snapshot_is_named(cluster, spoil, message):
    mu.run(aliasing, slaves=1, out="run")
    path = next(Path("run").rglob("snapshot"))
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(mu.FormatError, match=f"snapshot: .*{message}"):
        mu.run(aliasing, slaves=1, out="run", resume=True)
