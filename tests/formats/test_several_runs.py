"""Different runs that are loaded together stay apart; the folders of one run merge."""

import csv
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import metricsunits as mu
from tests.loop.conftest import in_own_folder  # noqa: F401
from tests.loop.test_writers import faults, place, record, script, values


@pytest.fixture
def both():
    """A run with a NaN, and one whose later attempt covers the same steps."""
    for out, rate in (("sick", math.nan), ("well", 0.8), ("well", 0.9)):
        weight = np.ones(3)
        with mu.watch({"fc.weight": weight}, out=out) as run:
            for step in range(1, 7):
                weight *= rate if step == 4 else 0.99
                run.step(loss=weight.sum())
    return mu.load("sick", "well")


def test_each_run_is_judged_alone(both, cli):
    assert faults(both, ["run", "rule", "step"]) == [("sick", "non-finite", 4)]
    scalars = [(each["run"], each["records"], each["non_finite"]) for each in mu.summary(both)["scalars"]]
    assert scalars == [("sick", 6, 3), ("well", 6, 0)]
    assert all("run" in both.table(name).column_names for name in both.table_names)
    done = cli("diagnose", "well/results.pickle", "sick")
    assert done.returncode == 1 and "sick: NaN" in done.stdout


def test_pictures_and_the_report_name_each_run(both):
    assert [text.get_text() for text in mu.plot.arrays(both).legends[0].texts][:2] == [
        "sick/local",
        "well/local",
    ]
    lanes = " ".join(text.get_text() for text in mu.plot.timeline(both).axes[0].get_yticklabels())
    assert "sick/local" in lanes and "well/local" in lanes
    mu.report(both, "report.html")
    assert "sick: NaN" in Path("report.html").read_text()


def test_exports_keep_the_runs_apart(both):
    mu.export(both, "csv", "scalars.csv", table="scalars")
    rows = csv.DictReader(Path("scalars.csv").read_text().splitlines())
    assert [row["run"] for row in rows] == ["sick"] * 6 + ["well"] * 12
    mu.export(both, "chrome-trace", "trace.json")
    assert set(values(mu.load("trace.json"), "spans", "slave")) == {("sick/local",), ("well/local",)}
    pytest.importorskip("tensorboard")
    assert {file.parent.name[:4] for file in mu.export(both, "tensorboard", "board")} == {"sick", "well"}


def test_runs_of_one_name_stay_apart_and_a_copy_counts_once():
    record([math.nan], "monday/run", name="trial")
    record([1], "tuesday/run", name="trial")
    shutil.copytree("monday/run", "backup")
    assert values(mu.load("tuesday/run", "tuesday/run/results.pickle"), "scalars", "value") == [(1,)]
    results = mu.load("monday/run", "tuesday/run", "backup")
    assert len(set(runs := values(results, "scalars", "run"))) == len(runs) == 2
    assert faults(results, ["run"]) == runs[:1]


def test_the_folders_of_one_jobs_hosts_merge_and_those_of_another_job_do_not():
    for out, rank, job in (("a", 0, 1), ("b", 1, 1), ("c", 1, 2)):
        code = (
            f"import socket; socket.gethostname = lambda: '{out}'; mu.watch({{}}, out='{out}').step(loss=1)"
        )
        script(code, **place("slurm", rank, job=job), SLURM_NNODES="2")
    merged = mu.load("a", "b")
    assert "run" not in merged.table("scalars").column_names
    assert (mu.summary(merged)["slaves"], merged.status) == (["rank0", "rank1"], "complete")
    assert len(mu.summary(mu.load("a", "c"))["runs"]) == len(mu.summary(mu.load("a", "b", "c"))["runs"]) == 2
    assert any("rank" in caveat for caveat in mu.diagnose(mu.load("a"))["caveats"])


def test_copies_that_were_resumed_apart_do_not_hide_each_others_nan():
    record([1, 1], "a")
    shutil.copytree("a", "b")
    for out, loss in (("a", math.nan), ("b", 1), ("b", 1)):
        record([loss], out, start_step=2)
    assert faults(mu.load("a", "b"), ["rule", "step"]) == [("non-finite", 3)]
