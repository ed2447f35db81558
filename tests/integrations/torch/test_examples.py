import runpy
import sys

import pytest

import metricsunits as mu
from tests.conftest import ROOT
from tests.loop.support import rows, torchrun

DIGITS = ROOT / "examples" / "torch_digits.py"


def run_example(monkeypatch, path, *arguments):
    monkeypatch.setattr(sys, "argv", [str(path), "--out", "run", *arguments])
    runpy.run_path(str(path), run_name="__main__")


def test_the_solver_converges(monkeypatch, no_warning):
    run_example(monkeypatch, ROOT / "examples" / "solver.py", "--size", "12")
    changes = [row["delta"] for row in rows("run", attr="temperature")]
    assert changes[0] == pytest.approx(0.9 * 25 * 10) and changes[-1] < changes[0] / 1000
    assert rows("run", "scalars")[-1]["value"] <= 1e-3


def test_the_digits_are_learned_alone_and_alike_under_torchrun(monkeypatch, tmp_path, no_warning):
    pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    run_example(monkeypatch, DIGITS, "--epochs", "3")
    losses = [row["value"] for row in rows("run", "scalars")]
    assert len(losses) == 90 and losses[-1] < losses[0] / 4
    assert "metricsunits.watch" not in torchrun(DIGITS, tmp_path, "--epochs", "3").stderr
    (folder,) = (tmp_path / "runs").iterdir()
    ranks = mu.load(folder / "results.pickle")
    shares = [ranks.table("scalars", slave=rank)["value"].to_numpy() for rank in ("rank0", "rank1")]
    assert sum(shares) / 2 == pytest.approx(losses, rel=1e-2)
