"""`results.pickle` is written once, or not at all."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import metricsunits as mu
from metricsunits.cli import main
from metricsunits.recording import writer
from metricsunits.views.terminal import summary

FLOW = Path(__file__).parent.parent / "samples/flow.py"
RANK = """
import sys, metricsunits as mu
from metricsunits.loop.ranks import last_out
from metricsunits.recording import writer
last_out._PATIENCE_SECONDS = 60
real = writer.write_results_pickle
writer.write_results_pickle = lambda *arguments: (print("pickled"), real(*arguments))
with mu.watch({}, out="run") as run:
    run.step(loss=1.0)
    print(flush=True)
    assert not sys.stdin.read()
"""


@pytest.mark.parametrize("said", [b"", b"fail"])
def test_of_eight_ranks_that_end_together_one_writes_it(said):
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE) | {"stderr": subprocess.DEVNULL}
    environments = [os.environ | {"RANK": str(rank), "WORLD_SIZE": "8"} for rank in range(8)]
    ranks = [subprocess.Popen([sys.executable, "-c", RANK], env=each, **pipes) for each in environments]
    for rank in ranks:
        rank.stdout.readline()
    for rank in ranks:
        rank.stdin.write(said)
        rank.stdin.close()
    printed = b""
    for rank in ranks:
        with rank:
            printed += rank.stdout.read()
    assert printed == b"pickled\n" and sorted(os.listdir("run")) == ["journal", "results.pickle"]
    writers = pickle.loads(Path("run/results.pickle").read_bytes())["meta"]["writers"]
    assert [each["status"] for each in writers] == ["failed" if said else "complete"] * 8


def test_it_can_be_left_out(cli):
    mu.watch({}, out="watched", pickle=False).close()
    mu.run(FLOW, out="called", params={"jobs": 1}, slaves=1, pickle=False)
    assert (
        cli(
            "run", FLOW, "--set", "jobs=1", "--out", "typed", "--no-pickle", "--name", "n", "--tag", "t"
        ).returncode
        == 0
    )
    assert mu.runs(".")["status"].to_pylist() == ["complete"] * 3 and not list(Path().rglob("*.pickle"))
    assert [mu.load("typed").info[key] for key in ("name", "tags", "config")] == ["n", ["t"], {"jobs": 1}]


def test_a_large_one_says_how_to_leave_it_out_and_a_killed_ones_draft_goes(monkeypatch, warned):
    monkeypatch.setattr(writer, "_LARGE_PICKLE", 100)
    (draft := Path("run/.results.pickle.0123abcd.tmp")).parent.mkdir()
    draft.touch()
    os.utime(draft, (0, 0))
    mu.watch({}, out="run").close()
    (warning,) = warned()
    assert "pickle=False" in warning and "--no-pickle" in warning and not draft.exists()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("print_summary = lambda *_: 1 / 0", "its summary failed"),
        ("_MOST_ROWS_AT_CLOSE = 0", "metricsunits summary run"),
    ],
)
def test_the_closing_summary_is_short_for_a_long_run_and_never_fails_it(change, said):
    code = f"import {summary.__name__} as summary, {main.__module__} as app; summary.{change}; app.main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "run", FLOW, "--set", "jobs=1", "--out", "run"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and said in done.stdout + done.stderr
