import pytest


def test_the_quick_zoo_is_diagnosed_rightly(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    from benchmarks.zoo.recording import record
    from benchmarks.zoo.scoring import score

    record(tmp_path, 0, quick=True)
    # On a busy machine a rank really can be a few milliseconds behind. The planted delays are far longer.
    verdicts = score(tmp_path / "0", {"straggler.min_ms": 30, "loader-starved.min_ms": 15})
    assert len(verdicts) >= 20
    assert [each for each in verdicts if not each.right] == []
