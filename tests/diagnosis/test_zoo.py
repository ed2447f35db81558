import pytest


def test_the_quick_zoo_is_diagnosed_rightly(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    from benchmarks.zoo.recording import record
    from benchmarks.zoo.scoring import score

    record(tmp_path, 0, quick=True)
    verdicts = score(tmp_path / "0")
    assert len(verdicts) >= 20
    assert [each for each in verdicts if not each.right] == []
