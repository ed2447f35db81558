import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import metricsunits as mu

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


@pytest.mark.parametrize(("slaves", "names"), [(0, ["slave1"]), (2, ["slave1", "slave2"])])
def test_the_digits_are_learnt_and_the_pickle_reads_with_the_standard_library(tmp_path, cli, slaves, names):
    pytest.importorskip("sklearn")
    done = cli("run", EXAMPLES / "digits.py", "--slaves", slaves, "--out", "run")
    assert done.returncode == 0, done.stderr
    assert "model.hidden" in done.stdout
    results = mu.load(tmp_path / "run")
    assert results.table("scalars", name="accuracy")["value"][-1].as_py() > 0.95
    assert sum(results.table("metrics", name="confusion", step=60)["value"].to_pylist()) == 360
    assert mu.summary(results)["slaves"] == names
    assert [finding for finding in mu.diagnose(results)["findings"] if finding["severity"] != "info"] == []

    reader = [sys.executable, "-IS", EXAMPLES / "read_pickle.py", tmp_path / "run" / "results.pickle"]
    largest = max(
        results.table("arrays", unit="model", attr="output").to_pylist(), key=lambda row: row["delta"]
    )
    expected = f"model.output changed most at step {largest['step']} on {largest['slave']}"
    assert expected in subprocess.check_output(reader, text=True)


def test_a_users_own_collector_is_merged_from_the_slaves():
    lines = subprocess.check_output([sys.executable, EXAMPLES / "own_collector.py"], text=True).splitlines()
    assert len(lines) == 9
    assert lines[0].endswith(f"condition {np.linalg.cond([[1, 1 / 2], [1 / 2, 1 / 3]]):.3g}")
