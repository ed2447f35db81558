"""NumPy arrays on several ranks, of which nothing says that they are meant to be equal."""

import numpy as np
import pytest

import metricsunits as mu
from tests.analysis.synthetic import findings, only, place

STEPS = range(1, 21)


@pytest.fixture
def ranks(tmp_path, monkeypatch):
    def record(**values):
        """Each keyword gives an array's elements by rank and step."""
        monkeypatch.setenv("WORLD_SIZE", "2")
        for rank in range(2):
            monkeypatch.setenv("RANK", str(rank))
            arrays = {name: np.array(value(rank, 0), float) for name, value in values.items()}
            with mu.watch(arrays, out=tmp_path / str(rank)) as run:
                for step in STEPS:
                    arrays.update(
                        {name: np.array(value(rank, step), float) for name, value in values.items()}
                    )
                    run.step()
        return mu.load(tmp_path / "0", tmp_path / "1")

    return record


def moving(rank, step):
    return [100 + step, 100 - step]


@pytest.mark.parametrize("culprit", [0, 1])
def test_a_constant_that_one_rank_swaps(ranks, culprit):
    found = findings(ranks(w=lambda rank, step: [-1, 1] if rank == culprit and step >= 9 else [1, -1]))
    assert [place(each) for each in found if each["severity"] != "info"] == [
        ("replica-drift", f"rank{culprit}", "model", "w", 9)
    ]


def test_an_early_parting_beside_a_replica(ranks):
    results = ranks(v=moving, w=lambda rank, step: moving(rank, step)[:: -1 if rank and step >= 2 else 1])
    assert place(only(results))[2:] == ("model", "w", 2)


def test_replicas_that_rest_while_they_accumulate(ranks):
    results = ranks(w=lambda rank, step: [100 + step // 4, 1 + 1e-9 * rank * (step >= 16)])
    assert place(only(results))[::4] == ("replica-drift", 16)


def test_shards_that_start_alike_and_wake_later_are_no_replicas(ranks):
    results = ranks(
        v=moving,
        zeros=lambda rank, step: [rank * max(step - 5, 0), 0],
        average=lambda rank, step: [100 + (not rank) * max(step - 5, 0), 100],
        ones=lambda rank, step: [100 + (1 + rank) * max(step - 5, 0), 100],
    )
    assert "replica-drift" not in {each["rule"] for each in findings(results)}
