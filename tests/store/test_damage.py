"""Flipped bits, cut files and a system that refuses: no row is made up, and no loss goes unreported."""

import errno
import os
import random
import resource
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import metricsunits as mu
from metricsunits.cluster.snapshot import Snapshot
from metricsunits.recording.recording import Recording
from metricsunits.recording.scalars import ScalarRecorder
from metricsunits.store.journal.seats import Wish

SAMPLES = Path(__file__).parent.parent / "samples"
BATCHES, STEPS = 5, 4


@pytest.fixture
def folder(tmp_path, clock, monkeypatch):
    monkeypatch.setattr("metricsunits.recording.system.recorder.SystemRecorder.start", lambda self: None)
    weights = np.random.default_rng(0).random(8)
    with mu.watch({"w": weights}, out=tmp_path / "run", config={"lr": 0.1}) as run:
        for step in range(BATCHES * STEPS):
            weights *= 0.99
            run.step(loss=1 / (step + 1))
            if step % STEPS == STEPS - 1:
                clock.sleep(0.5)
    (tmp_path / "run/results.pickle").unlink()
    return tmp_path / "run"


def all_rows(results):
    names = set(results.table_names) - {"gaps"}
    return Counter((name, str(row)) for name in names for row in results.table(name).to_pylist())


def spoilt(data, pick):
    at = pick.randrange(len(data))
    if pick.random() < 0.75:
        return data[:at] + bytes([data[at] ^ 1 << pick.randrange(8)]) + data[at + 1 :], "flip"
    return data[:at], "cut"


def test_every_row_read_was_written_and_every_loss_is_reported(folder, caplog):
    written, pick = all_rows(mu.load(folder)), random.Random(0)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    for trial in range(400):
        path = pick.choice(files)
        whole = path.read_bytes()
        data, how = spoilt(whole, pick)
        path.write_bytes(data)
        caplog.clear()
        results = mu.load(folder)
        read = all_rows(results)
        assert not read - written
        assert not results.complete and str(path) in caplog.text
        (gap,) = results.table("gaps").to_pylist()
        assert path.name in gap["what"] and gap["reason"] == "damaged"
        lost = (written - read).total()
        assert lost == (gap["count"] if path.suffix == ".arrows" else 0)
        assert how == "cut" or lost <= STEPS
        if trial % 10 == 0:
            findings = mu.diagnose(results)["findings"]
            assert any(path.name in each["message"] and each["severity"] == "warning" for each in findings)
        path.write_bytes(whole)


def test_damage_in_a_killed_run_is_no_torn_tail(folder):
    (stop,) = folder.rglob("stop.json")
    stop.unlink()
    (path,) = folder.rglob("*scalars.arrows")
    whole = path.read_bytes()
    for at in range(0, len(whole), 23):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        results = mu.load(folder)
        assert len(results.table("scalars")) == (BATCHES - 1) * STEPS
        assert results.table("gaps")["reason"].to_pylist() == ["damaged"]


def test_a_damaged_version_1_folder_gives_no_traceback(tmp_path):
    shutil.copytree(SAMPLES / "version1/journal", tmp_path / "journal")
    files, pick = sorted(tmp_path.rglob("*.arrows")), random.Random(1)
    for _ in range(150):
        path = pick.choice(files)
        whole = path.read_bytes()
        path.write_bytes(spoilt(whole, pick)[0])
        results = mu.load(tmp_path)
        assert mu.diagnose(results)["status"] == results.status
        assert mu.summary(results)["rows"]["scalars"] <= 3
        path.write_bytes(whole)


def test_no_damaged_snapshot_is_read(tmp_path):
    mu.run(SAMPLES / "flow.py", slaves=1, out=tmp_path, params={"jobs": 2})
    (path,) = tmp_path.rglob("snapshot")
    whole, pick = path.read_bytes(), random.Random(2)
    assert Snapshot.latest(tmp_path).params == {"jobs": 2}
    for _ in range(500):
        path.write_bytes(spoilt(whole, pick)[0])
        with pytest.raises(mu.FormatError, match="snapshot"):
            Snapshot.latest(tmp_path)


def test_512_ranks_are_read_whole_with_few_descriptors(tmp_path, clock):
    for rank in range(512):
        recording = Recording(clock)
        recording.write_to(tmp_path, Wish(f"rank{rank}", is_peer=bool))
        ScalarRecorder(recording, recording.outbox("scalars")).add(1, ("loss",), [rank])
        recording.finish(pickle=False)
    code = """
import sys, metricsunits as mu
from metricsunits.store import handles
handles._SMALL_FILE = 0
print(sum(mu.load(sys.argv[1]).table("scalars")["value"].to_pylist()))
"""
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == (f"{511 * 256}.0\n", "")


@pytest.mark.parametrize("number", [errno.EIO, errno.EMFILE, errno.EACCES])
def test_an_error_of_the_system_is_never_a_torn_tail(folder, monkeypatch, number):
    real = Path.open

    def refusing(path, *arguments, **options):
        if path.name.endswith("scalars.arrows"):
            raise OSError(number, os.strerror(number))
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", refusing)
    if number == errno.EIO:
        results = mu.load(folder)
        assert not results.complete and os.strerror(number) in results.table("gaps")["message"][0].as_py()
    else:
        with pytest.raises(mu.FormatError, match=os.strerror(number)):
            mu.load(folder)
