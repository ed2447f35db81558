import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pyarrow as pa
import pytest

import metricsunits as mu
from metricsunits.query.attempts import current
from metricsunits.query.results import results_of


def start(folder, **info):
    workflow = mu.Workflow()
    collector = mu.Collector(workflow)
    workflow._node.session.recording.write_to(folder, facts=info)
    return collector, workflow._node.session.recording


def record_batches(folder, batches):
    collector, recording = start(folder)
    for batch in batches:
        for row in batch:
            collector.record("t", **row)
        recording.writer.flush()
    recording.finish()


def test_the_journal_is_plain_arrow(tmp_path):
    record_batches(tmp_path, [[{"x": 1, "word": "a"}], [{"x": 2, "word": "b"}]])
    (file,) = tmp_path.rglob("*.arrows")
    rows = pa.ipc.open_stream(file.read_bytes()).read_all()
    assert (rows["x"].to_pylist(), rows["word"].to_pylist()) == ([1, 2], ["a", "b"])


def test_a_flood_of_rows_is_written_in_order_in_bounded_batches(tmp_path):
    collector, recording = start(tmp_path)
    for x in range(100_000):
        collector.record("t", x=x)
    recording.writer.flush()
    (file,) = tmp_path.rglob("*.arrows")
    assert max(batch.num_rows for batch in pa.ipc.open_stream(file.read_bytes())) <= 1 << 16
    recording.finish()
    assert mu.load(tmp_path).table("t")["x"].to_pylist() == list(range(100_000))


@pytest.mark.parametrize("filler", [b"", b"\0" * 64], ids=["cut", "zeros after a power loss"])
def test_a_tail_torn_at_any_byte_costs_only_that_tail(tmp_path, filler):
    record_batches(tmp_path, [[{"x": n}, {"x": n}] for n in range(3)])
    (file,) = tmp_path.rglob("*.arrows")
    file.with_name("stop.json").unlink()
    whole, lengths = file.read_bytes(), []
    for size in range(0, len(whole) + 1, 1 + 7 * bool(filler)):
        file.write_bytes(whole[:size] + filler)
        results = mu.load(tmp_path)
        values = results.table("t")["x"].to_pylist() if "t" in results.table_names and size else []
        assert not results.complete
        assert values == [0, 0, 1, 1, 2, 2][: len(values)]
        lengths.append(len(values))
    assert lengths == sorted(lengths)
    assert set(lengths) == {0, 2, 4, 6}


def test_a_finished_run_that_lost_bytes_is_not_complete(tmp_path):
    record_batches(tmp_path, [[{"x": 1}], [{"x": 2}]])
    (file,) = tmp_path.rglob("*.arrows")
    os.truncate(file, file.stat().st_size - 9)
    results = mu.load(tmp_path)
    assert (results.complete, results.table("t")["x"].to_pylist()) == (False, [1])
    assert file.name in results.meta["notes"][0]


def test_a_newer_journal_is_refused_in_one_line(tmp_path, cli):
    record_batches(tmp_path / "run", [[{"x": 1}]])
    (start,) = tmp_path.rglob("start.json")
    start.write_text(json.dumps(json.loads(start.read_text()) | {"version": 99}))
    done = cli("summary", "run")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "version 99 is newer" in done.stderr


def test_starting_again_adds_an_attempt_and_overwrites_nothing(tmp_path):
    record_batches(tmp_path, [[{"step": step, "x": 0} for step in range(5)]])
    before = {path: path.read_bytes() for path in (tmp_path / "journal").rglob("*") if path.is_file()}
    record_batches(tmp_path, [[{"step": 3, "x": 1}]])
    assert before == {path: path.read_bytes() for path in before}
    for source in (tmp_path, tmp_path / "results.pickle"):
        results = mu.load(source)
        assert results.table("t")["attempt"].to_pylist() == [0, 0, 0, 0, 0, 1]
        assert current(results, "t", ["step", "x"]).to_pydict() == {"step": [0, 1, 2, 3], "x": [0, 0, 0, 1]}


@pytest.mark.parametrize(
    ("resumed", "expected"), [(True, [(0, 0), (0, 2), (1, 1), (1, 3)]), (False, [(1, 1), (1, 3)])]
)
def test_a_resumed_attempt_replaces_single_jobs_and_a_fresh_one_all(resumed, expected):
    rows = {"attempt": [0, 0, 0, 0, 1, 1], "job": [0, 1, 2, 3, 1, 3], "slave": list("aabbcc")}
    results = mu.Results({"t": rows}, meta={"writers": [{"attempt": 1, "resumed": resumed}]})
    assert [(row["attempt"], row["job"]) for row in current(results, "t").to_pylist()] == expected


STUCK = """
import time
import metricsunits as mu

class Stuck(mu.Collector):
    def run(self):
        self.record("t", x=1)
        print("recorded", flush=True)
        time.sleep(600)

def create_workflow():
    workflow = mu.Workflow()
    workflow.end_point.link_from(Stuck(workflow).link_from(workflow.start_point))
    return workflow
"""


def test_a_folder_reads_while_the_loop_is_stuck_after_kill_9_and_without_writing(tmp_path):
    (tmp_path / "stuck.py").write_text(STUCK)
    command = [sys.executable, "-m", "metricsunits", "run", "stuck.py", "--out", "run"]
    folder = tmp_path / "run"
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"recorded\n"
            deadline = time.monotonic() + 30
            while "t" not in mu.load(folder).table_names:
                assert time.monotonic() < deadline
                time.sleep(0.05)
        finally:
            process.send_signal(signal.SIGKILL)
    everything = [folder, *folder.rglob("*")]
    for path in everything:
        path.chmod(0o555)
    stamps = [path.stat().st_mtime_ns for path in everything]  # Root could write in spite of the mode.
    results = mu.load(folder)
    assert (results.complete, results.table("t")["x"].to_pylist()) == (False, [1])
    assert stamps == [path.stat().st_mtime_ns for path in everything]


def test_results_keep_the_rows_they_were_opened_with(tmp_path):
    collector, recording = start(tmp_path / "run")
    for _ in range(40):
        collector.record("t", text=os.urandom(50_000).hex())
    early = results_of(recording.tables())
    collector.record("t", text="late")
    recording.finish()
    shutil.rmtree(tmp_path / "run")
    assert early.table("t").num_rows == 40


def test_a_forked_child_writes_nothing(tmp_path):
    code = """
import os, sys, pathlib, metricsunits as mu
workflow = mu.Workflow()
collector, recording = mu.Collector(workflow), workflow._node.session.recording
recording.write_to(pathlib.Path(sys.argv[1]))
collector.record("t", x=1)
if os.fork():
    os.wait()
recording.finish()
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert mu.load(tmp_path).table("t")["x"].to_pylist() == [1]


FILLER = """
import os, resource, signal
import metricsunits as mu

class Filler(mu.Collector):
    def run(self):
        for row in range(30):
            self.record("t", row=row, noise=os.urandom(40_000 if row in (10, 20) else 10).hex())
            self.workflow.results  # Flushes.
        print("computed")

def create_workflow(limit):
    if limit:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    workflow = mu.Workflow()
    workflow.end_point.link_from(Filler(workflow).link_from(workflow.start_point))
    return workflow
"""


def check_lost_rows(done, folder):
    assert (done.returncode, "computed" in done.stdout, done.stderr.count("cannot write")) == (0, True, 1)
    results = mu.load(folder)
    lost, kept = results.meta["writers"][0]["rows_not_written"], results.table("t")["row"].to_pylist()
    assert lost + len(kept) == 30
    assert kept[:10] == list(range(10))
    assert f"{lost} rows were not written" in done.stderr
    return lost


def test_failed_writes_give_one_warning_and_a_count_and_later_rows_are_kept(tmp_path, cli):
    (tmp_path / "filler.py").write_text(FILLER)
    assert (
        check_lost_rows(cli("run", "filler.py", "--out", "run", "--set", "limit=30000"), tmp_path / "run")
        == 2
    )


def test_a_really_full_disk_does_not_stop_the_run(tmp_path, cli):
    (tmp_path / "filler.py").write_text(FILLER)
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=40k", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small file system needs root on Linux")
    try:
        assert (
            check_lost_rows(cli("run", "filler.py", "--out", "disk/run", "--set", "limit=0"), disk / "run")
            >= 2
        )
    finally:
        subprocess.run(["umount", disk], check=True)
