"""Sealing and compacting change no row, whenever a reader looks and wherever a kill falls."""

import math
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet

import metricsunits as mu
from metricsunits.query.attempts import current
from metricsunits.store import compacting, handles
from metricsunits.store.journal import opening, sealing
from metricsunits.store.journal.reading import read_folder

SAMPLES = Path(__file__).parent.parent / "samples"
NAMES = ["z.w", "a.w", "m.b", "é'\"*.w"]


@pytest.fixture(autouse=True)
def quiet(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("metricsunits.recording.system.recorder.SystemRecorder.start", lambda self: None)


def train(clock, out, steps=60, each_step=lambda run, step: None, size=50, names=NAMES, **options):
    rng = np.random.default_rng(0)
    state = {name: rng.random(size) for name in names}
    with mu.watch(state, out=out, pickle=False, **options) as run:
        for step in range(1, steps + 1):
            for values in state.values():
                values += rng.normal(0, 0.01, size)
            with run.span("forward"):
                clock.sleep(0.25)
            run.step(loss=math.nan if step == 7 else 1 / step, **{"odd": -0.0} if step % 2 else {})
            each_step(run, step)
    return mu.load(out)


def contents(results):
    """In order, and with NaN equal to itself."""
    tables = {name: results.table(name) for name in results.table_names}
    return {
        name: repr(rows.drop_columns({"time_ns", "start_ns", "end_ns"} & {*rows.column_names}).to_pylist())
        for name, rows in tables.items()
    }


@pytest.mark.parametrize(("rows", "batches"), [(16, 256), (10**6, 3)])
def test_sealed_rows_come_back_as_they_were_recorded(clock, monkeypatch, rows, batches):
    plain = train(clock, "plain")
    monkeypatch.setattr(sealing, "MOST_ROWS", rows)
    monkeypatch.setattr(sealing, "MOST_BATCHES", batches)
    sealed = train(clock, "sealed")
    assert not list(Path("plain").rglob("*.parquet")) and not list(Path("sealed").rglob("*-arrays.arrows"))
    assert len(list(Path("sealed").rglob("*-arrays.parquet"))) == 1, "small segments merge"
    assert sealed.complete and contents(sealed) == contents(plain) == contents(mu.load("sealed/journal"))


@pytest.mark.parametrize("holds_files", [True, False])
def test_a_live_reader_sees_each_row_once_and_keeps_them_while_they_are_sealed(
    clock, monkeypatch, holds_files
):
    monkeypatch.setattr(sealing, "MOST_ROWS", 30)
    if not holds_files:
        monkeypatch.setattr(handles, "_SMALL_FILE", 0)
        monkeypatch.setattr(handles._descriptors, "acquire", lambda blocking: False)
    looks = []
    train(clock, "run", each_step=lambda run, step: looks.append((step, run.results)))
    for step, results in looks:
        assert results.table("arrays", unit="a")["step"].to_pylist() == list(range(1, step + 1))
        assert not len(results.table("gaps"))


def test_a_reader_never_misses_a_file_that_is_sealed_while_it_opens_the_folder():
    code = """
import metricsunits as mu
from metricsunits.recording import writer
from metricsunits.store.journal import sealing
writer.FLUSH_SECONDS, sealing.MOST_BATCHES = 0.001, 2
with mu.watch({}, out="run", pickle=False) as run:
    print(flush=True)
    for step in range(3000):
        run.step(loss=step)
        run._recording.clock.sleep(0.0005)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        while True:
            results = mu.load("run")
            values = results.table("scalars")["value"].to_pylist()
            assert values == list(range(len(values))) and not len(results.table("gaps"))
            if results.status != "running":
                break
    assert (len(values), results.status) == (3000, "complete")


KILLED_AT = """
import os, sys, signal
calls = 0
def dying(real):
    def call(*arguments, **options):
        global calls
        calls += 1
        if calls == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*arguments, **options)
    return call
def arm():
    for name in ("replace", "rename", "unlink", "fsync", "pwrite"):
        setattr(os, name, dying(getattr(os, name)))
"""


def test_a_kill_at_any_moment_of_sealing_loses_and_doubles_nothing():
    code = (
        KILLED_AT
        + """
import metricsunits as mu
from metricsunits.store.journal import sealing
sealing.MOST_BATCHES = 1
run = mu.watch({}, out=sys.argv[1], pickle=False)
writer = run._recording.writer
with writer._lock:
    arm()
    for step in range(2):
        run.log(loss=step)
        writer.flush()
        print(step, flush=True)
        writer.journal.seal_some()
    os._exit(0)
"""
    )
    for moment in range(1, 30):
        done = subprocess.run([sys.executable, "-c", code, str(moment)], capture_output=True, text=True)
        results = mu.load(str(moment))
        assert results.table("scalars")["value"].to_pylist() == list(map(float, done.stdout.split()))
        assert not len(results.table("gaps"))
        if done.returncode == 0:
            break
    assert 10 < moment < 29


def test_segments_are_plain_files_sorted_by_series_and_step(clock, monkeypatch):
    dask, pandas, polars = map(pytest.importorskip, ("dask.dataframe", "pandas", "polars"))
    monkeypatch.setattr(sealing, "MOST_ROWS", 100)
    monkeypatch.setattr("metricsunits.store.journal.writing.GROUP_ROWS", 1)
    expected = train(clock, "run").table("arrays").to_pandas()
    files = sorted(Path("run").glob("journal/*/*-arrays.parquet"))
    assert len(files) == 3
    for file in files:
        keys = [
            tuple(row.values())
            for row in parquet.read_table(file, columns=["unit", "attr", "step"]).to_pylist()
        ]
        assert keys == sorted(keys)
    highest = expected.groupby("unit")["l2"].max().to_dict()
    assert (
        dask.read_parquet("run/journal/*/*-arrays.parquet").groupby("unit")["l2"].max().compute().to_dict()
        == highest
    )
    assert pandas.read_parquet(files).groupby("unit")["l2"].max().to_dict() == highest
    assert dict(polars.read_parquet(files).group_by("unit").agg(polars.col("l2").max()).rows()) == highest


def test_writing_a_run_loads_neither_duckdb_nor_pandas():
    code = """
import sys, metricsunits as mu
with mu.watch({}, out="run") as run, run.span("epoch"):
    for step in range(20_000):
        run.step(loss=1.0)
    run.results
print({"duckdb", "pandas"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
    assert list(Path("run").rglob("*-scalars.parquet")) and Path("run/results.pickle").exists()


@pytest.mark.parametrize("at_once", [True, False], ids=["checked at load", "checked when read"])
def test_damage_costs_one_segment_and_is_reported(clock, monkeypatch, caplog, at_once):
    monkeypatch.setattr(sealing, "MOST_ROWS", 80)
    monkeypatch.setattr("metricsunits.store.journal.writing.GROUP_ROWS", 1)
    monkeypatch.setattr(opening, "_CHECKED_AT_ONCE", 10**9 * at_once)
    written = {repr(row) for row in train(clock, "run").table("arrays").to_pylist()}
    files, pick = sorted(Path("run").rglob("*-arrays.parquet")), random.Random(0)
    sizes = {path: parquet.read_metadata(path).num_rows for path in files}
    for trial in range(120):
        whole = (path := pick.choice(files)).read_bytes()
        at = pick.randrange(len(whole))
        path.write_bytes(
            whole[:at] + (bytes([whole[at] ^ 1 << pick.randrange(8)]) + whole[at + 1 :]) * bool(trial % 5)
        )
        caplog.clear()
        results = mu.load("run")
        read = {repr(row) for row in results.rows("arrays").to_pylist()}
        assert read < written and len(written - read) == sizes[path] and path.name in caplog.text
        assert results.table("gaps")["count"].to_pylist() == [sizes[path]] and not results.complete
        if trial % 20 == 0:
            assert results.sql("select count(*) n from arrays")["n"].to_pylist() == [len(read)]
            assert any(path.name in each["message"] for each in mu.diagnose(results)["findings"])
        path.write_bytes(whole)


def exactly(results):
    return (
        {name: repr(results.table(name).to_pylist()) for name in results.table_names},
        results.status,
        results.info,
    )


def ranks(clock, monkeypatch, out, count, **options):
    for rank in range(count):
        monkeypatch.setattr("metricsunits.loop.ranks.launch._watches", Counter())
        for name, value in {"PROCID": rank, "NTASKS": count, "JOB_ID": options.get("start_step", 0)}.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        train(clock, out, **options)
    return mu.load(out)


def test_compact_gives_the_same_rows_back_also_after_a_resume(clock, monkeypatch):
    monkeypatch.setattr(sealing, "MOST_ROWS", 100)
    monkeypatch.setattr(compacting, "_ROWS", 150)
    for options in ({}, {"start_step": 40}):
        before = ranks(clock, monkeypatch, "run", 3, **options)
        expected = (
            exactly(before),
            repr(before.rows("arrays").to_pylist()),
            repr(mu.diagnose(before)),
            repr(mu.summary(before)),
        )
        shutil.copytree("run", "copy")
        compacting.compact(Path("run"))
        assert not list(Path("run").rglob("*.arrows"))
        for after in (mu.load("run"), mu.load("copy", "run")):
            assert (
                exactly(after),
                repr(after.rows("arrays").to_pylist()),
                repr(mu.diagnose(after)),
                repr(mu.summary(after)),
            ) == expected
        assert mu.runs("run")["status"].to_pylist() == ["complete"]
        shutil.rmtree("copy")


def test_compact_stores_replicas_once(clock, monkeypatch):
    def size(count):
        ranks(clock, monkeypatch, f"run{count}", count, steps=100, names=[f"layer{n}.w" for n in range(40)])
        compacting.compact(Path(f"run{count}"))
        return sum(path.stat().st_size for path in Path(f"run{count}").rglob("*-arrays.parquet"))

    assert size(8) < 1.3 * size(1)


def test_a_version_1_run_is_compacted_and_resumed_with_its_collectors_rows():
    shutil.copytree(SAMPLES / "version1", "run")
    expected = exactly(mu.load("run"))
    compacting.compact(Path("run"))
    assert exactly(mu.load("run")) == expected
    totals = mu.run(SAMPLES / "flow.py", slaves=1, out="run", resume=True).table("totals")
    assert totals["total"].to_pylist() == [1, 3, 6, 10, 15]
    own = read_folder(Path("run"), collector="DiffStats")
    assert (len(current(own, "arrays")), len(current(own, "scalars"))) == (3, 0)


def test_compact_refuses_a_live_run_and_a_damaged_one(clock, cli):
    with mu.watch({}, out="run") as run:
        run.step(loss=1.0)
        done = cli("compact", "run")
        assert done.returncode == 2 and "still going" in done.stderr
    (path,) = Path("run").rglob("*-scalars.arrows")
    os.truncate(path, 100)
    done = cli("compact", "run")
    assert done.returncode == 2 and path.name in done.stderr and path.exists()


def test_compact_is_safe_to_kill(clock):
    expected = exactly(train(clock, "whole/run", steps=8))
    code = (
        KILLED_AT
        + """
import pathlib
from metricsunits.store.compacting import compact
arm()
compact(pathlib.Path(sys.argv[1], "run"))
"""
    )
    for moment in range(2, 90, 3):
        shutil.copytree("whole", str(moment))
        done = subprocess.run([sys.executable, "-c", code, str(moment)])
        assert exactly(mu.load(f"{moment}/run")) == expected
        compacting.compact(Path(f"{moment}/run"))
        assert exactly(mu.load(f"{moment}/run")) == expected
        assert not [
            path for path in Path(str(moment)).rglob("*") if path.name[0] == "." or path.suffix == ".arrows"
        ]
        if done.returncode == 0:
            break
    assert 20 < moment < 87


def test_without_its_index_a_compacted_run_keeps_its_rows(clock):
    rows = train(clock, "run").table("arrays")
    compacting.compact(Path("run"))
    next(Path("run").rglob("index.json")).write_text("{")
    results = mu.load("run")
    assert results.table("arrays").equals(rows) and not results.complete
    assert "index.json" in results.table("gaps")["what"][0].as_py()
