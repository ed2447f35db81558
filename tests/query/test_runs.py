"""Listing runs, and the settings in which two differ."""

import json
import math
from pathlib import Path

import pytest

import metricsunits as mu
from tests.loop.conftest import in_own_folder  # noqa: F401
from tests.loop.test_writers import eventually, record


@pytest.fixture(autouse=True)
def sweep():
    record([3, 2], "runs/old", config={"opt": {"lr": 0.1}, "depth": 2, "seed": 0}, tags=["lora", "big"])
    record([math.nan], "runs/deep/nan", config={"opt": {"lr": 1}, "depth": "auto"}, tags=["lora"])
    record([3, 1], "runs/new", name="best", config={"opt": {"lr": 0.3}, "seed": 0})


def test_runs_has_a_row_for_each_run_below_a_folder_oldest_first():
    columns = ["name", "steps", "config.opt.lr", "config.depth"]
    rows = [tuple(row.values()) for row in mu.runs("runs", "runs/old").select(columns).to_pylist()]
    assert rows == [("old", 2, 0.1, "2"), ("nan", 1, 1, "auto"), ("best", 2, 0.3, None)]


def test_runs_reads_no_rows_and_survives_a_run_that_cannot_be_read():
    for file in Path("runs/new").rglob("*.arrows"):
        file.write_bytes(bytes(file.stat().st_size))
    for file in Path("runs/old").rglob("*.json"):
        file.write_text("{")
    found = {Path(row["path"]).name: (row["status"], row["last.loss"]) for row in mu.runs().to_pylist()}
    assert (len(found), found["new"]) == (3, ("complete", 1)) and found["old"][0] in (None, "interrupted")


def test_a_live_run_is_listed_with_its_latest_values():
    with mu.watch({}, out="live") as run:
        run.step(loss=4)
        run.log({"val": {"loss": 5}})
        eventually(lambda: "last.val/loss" in mu.runs("live").column_names)
        (row,) = mu.runs("live").to_pylist()
    assert [row[key] for key in ("status", "steps", "last.loss", "last.val/loss")] == ["running", 1, 4, 5]


def test_a_resumed_and_evaluated_run_is_listed_with_the_trainers_last_step():
    record([1] * 9, "run")
    record([7, 8], "run", start_step=2)
    record([0.5], "run", "accuracy", writer="eval", start_step=1)
    (row,) = mu.runs("run").to_pylist()
    assert [row[key] for key in ("steps", "last.loss", "last.accuracy")] == [4, 8, 0.5]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("--tag lora --tag big --since 7d", ["old"]),
        ("--sort last.loss", ["best", "old", "nan"]),
        ("runs --sort -config.opt.lr", ["nan", "best", "old"]),
        ("--since 2200-01-01", []),
    ],
)
def test_ls_filters_and_sorts(cli, options, names):
    listed = json.loads(cli("ls", "--json", *options.split()).stdout, parse_constant=pytest.fail)
    assert [row["name"] for row in listed["runs"]] == names


def test_ls_shows_the_settings_that_differ_and_names_an_unknown_column(cli):
    header, *lines = cli("ls", "runs/old", "runs/new").stdout.splitlines()
    assert "config.opt.lr" in header and "seed" not in header and len(lines) == 2
    done = cli("ls", "--sort", "last.los")
    assert done.returncode == 2 and "last.los" in done.stderr and "Traceback" not in done.stderr


def test_diff_starts_with_the_settings_which_alone_make_no_difference(cli):
    text = cli("diff", "runs/old", "runs/new").stdout
    assert text.index("opt.lr") < text.index("step 2") and "seed" not in text
    old = record([1], "a", config={"clip": math.nan, "depth": 2, "api_key": "one"})
    verdict = mu.diff(old, record([1], "b", config={"clip": math.nan, "api_key": "two"}))
    assert verdict["settings"] == [{"name": "config.depth", "good": 2, "bad": None}]
    assert not verdict["differs"]
