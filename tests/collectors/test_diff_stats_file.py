import errno
import os
import pickle
import pickletools

import numpy as np
import pytest

import metricsunits as mu
from tests.collectors.test_diff_stats import feed, watching


def run_to(file_name):
    layer, stats = watching(None, file_name=file_name)
    feed(layer, stats, np.zeros(2, "f4"), np.ones(2, "f4"), np.full(2, -2, "f4"))
    return stats


@pytest.mark.parametrize("kind", [str, lambda path: path])
def test_the_file_has_the_veles_layout_in_plain_values(kind, tmp_path):
    stats = run_to(kind(tmp_path / "stats.pickle"))
    idle = mu.Unit(stats.workflow, "idle")
    idle.w = None
    stats.register(idle, "w")
    stats.workflow.stop()
    content = (tmp_path / "stats.pickle").read_bytes()
    origin = {"slave": "local", "job": None}
    records = [
        {"delta": 2.0, "abs": 2.0, **origin, "step": 1},
        {"delta": 6.0, "abs": 4.0, **origin, "step": 2},
    ]
    assert pickle.loads(content) == {"layer": {"w": records}, "idle": {}}
    assert not [opcode for opcode, _, _ in pickletools.genops(content) if "GLOBAL" in opcode.name]
    assert stats.file_name == kind(tmp_path / "stats.pickle")


def test_without_a_name_no_file_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_to(None).workflow.stop()
    assert os.listdir() == []


@pytest.mark.parametrize("name", ["missing/stats.pickle", ".", ""])
def test_an_unwritable_name_fails_at_initialize(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(mu.UsageError, match=f"cannot write {name}"):
        watching(None, file_name=name)


def test_a_name_that_is_no_path_is_refused():
    with pytest.raises(mu.UsageError, match="file_name must be a path"):
        mu.DiffStats(mu.Workflow(), {}, 10)


def test_a_failed_write_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def fill_the_disk(value, file, protocol):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "stats.pickle"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(pickle, "dump", fill_the_disk)
    with pytest.raises(mu.UnitError, match="No space left"):
        run_to(path).workflow.stop()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_a_run_that_fails_to_start_leaves_the_earlier_file(tmp_path):
    path, workflow = tmp_path / "stats.pickle", mu.Workflow()
    path.write_bytes(b"earlier")
    mu.DiffStats(workflow, file_name=path)
    mu.Unit(workflow).demand("data")
    with pytest.raises(mu.GraphError, match="data"):
        workflow.run()
    assert path.read_bytes() == b"earlier"


def test_a_relative_name_stays_where_the_run_started(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stats = run_to("stats.pickle")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    stats.workflow.stop()
    assert (tmp_path / "stats.pickle").exists()


@pytest.mark.parametrize("name", ["stats.pickle", "only/on/the/master.pickle"])
def test_a_slave_neither_checks_nor_writes_the_file(name, tmp_path):
    workflow = mu.Workflow()
    workflow._node.session.recording.role = "slave"
    mu.DiffStats(workflow, file_name=tmp_path / name)
    workflow.initialize()
    workflow.stop()
    assert list(tmp_path.iterdir()) == []


def test_a_master_writes_the_records_of_all_its_slaves(tmp_path):
    def create_workflow(file_name):
        class Layer(mu.Unit):
            def run(self):
                self.w = self.w + 1

        workflow = mu.Workflow()
        queue = mu.JobQueue(workflow, range(12)).link_from(workflow.start_point)
        layer = Layer(workflow).link_from(queue)
        layer.w = np.zeros(3, "f4")
        workflow.end_point.link_from(mu.DiffStats(workflow, {layer: "w"}, file_name).link_from(layer))
        return workflow

    path = tmp_path / "stats.pickle"
    results = mu.run(create_workflow, slaves=2, out=tmp_path / "run", params={"file_name": str(path)})
    records = pickle.loads(path.read_bytes())["Layer"]["w"]
    assert records == results.table("arrays").select(["delta", "abs", "slave", "job", "step"]).to_pylist()
    assert len({record["job"] for record in records}) == len(records) >= 10  # A baseline on each slave.
    assert {record["delta"] for record in records} == {3}
