"""Files that a release wrote open, whole, in every later one. The samples are never rewritten."""

import shutil
from pathlib import Path

import pytest

import metricsunits as mu

SAMPLES = Path(__file__).with_name("samples")


@pytest.mark.parametrize("path", ["version1/journal", "version1/results.pickle"])
def test_version_1_opens_whole(path):
    results = mu.load(SAMPLES / path)
    assert results.complete
    assert mu.summary(results)["rows"] == {"arrays": 2, "scalars": 3, "spans": 16, "system": 0, "totals": 3}
    last = results.table("arrays", job=2).drop(["time_ns", "delta_l2", "l2"]).to_pylist()
    assert last == [
        {"slave": "slave1", "attempt": 0, "job": 2, "step": 2, "unit": "model", "attr": "weights"}
        | {"delta": 9, "abs": 18, "mean": 6, "std": 0, "min": 6, "max": 6, "size": 3}
        | {"zeros": 0, "nans": 0, "infs": 0, "unchanged": 0, "checksum": -8193820425469538802}
    ]
    assert results.table("scalars")["value"].to_pylist() == [1, 1 / 2, 1 / 3]
    assert results.table("totals", note="é")["total"].to_pylist() == [1, 3, 6]


@pytest.mark.parametrize("path", ["version2/journal", "version2/results.pickle"])
def test_version_2_opens_whole(path):
    """The same run, compacted. Then an evaluator joined it, and left a segment, a stream and a gap."""
    results, old = mu.load(SAMPLES / path), mu.load(SAMPLES / "version1")
    assert (results.status, results.info["name"], results.info["config"]) == (
        "complete",
        "sample",
        {"jobs": 5},
    )
    assert results.table("arrays").drop(["time_ns"]).equals(old.table("arrays").drop(["time_ns"]))
    assert results.table("totals").equals(old.table("totals"))
    assert results.table("scalars")["value"].to_pylist() == [1, 1 / 2, 1 / 3, 3, 2, 1]
    assert results.table("spans", slave="eval")["name"].to_pylist() == ["step"]
    assert results.table("gaps").select(["what", "count"]).to_pylist() == [{"what": "z", "count": 1}]


@pytest.mark.parametrize("version", ["version1", "version2"])
def test_a_snapshot_resumes(tmp_path, version):
    shutil.copytree(SAMPLES / version, tmp_path / "run")
    totals = (
        mu.run(SAMPLES / "flow.py", slaves=1, out=tmp_path / "run", resume=True).table("totals").to_pydict()
    )
    assert totals["total"] == totals["weight"] == [1, 3, 6, 10, 15]
    assert totals["attempt"] == [0, 0, 0, 1, 1]
