import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import metricsunits as mu


def measured(now, before):
    """The statistics of an array, straight from their definitions."""
    finite = now[np.isfinite(now)]
    with np.errstate(all="ignore"):
        change = now - before
        return {
            **{"delta": np.abs(change).sum(), "delta_l2": np.sqrt((change**2).sum())},
            **{"abs": np.abs(now).sum(), "l2": np.sqrt((now**2).sum())},
            **{
                name: getattr(finite, name)() if len(finite) else np.nan
                for name in ("mean", "std", "min", "max")
            },
            **{"size": now.size, "zeros": (now == 0).sum(), "unchanged": (now == before).sum()},
            **{"nans": np.isnan(now).sum(), "infs": np.isinf(now).sum()},
        }


def row(rank, values, step=1, attr="weight", attempt=0, before=None):
    values = np.array(values, float)
    place = {"slave": f"rank{rank}", "attempt": attempt, "step": step, "unit": "fc", "attr": attr}
    return {**place, "checksum": 7, **measured(values, np.ones_like(values) if before is None else before)}


def run(rows, placement, shards, attempt=0, more=()):
    tensors = [
        {"slave": f"rank{rank}", "attempt": attempt, "step": 0, "unit": "fc", "attr": "weight"}
        | {"placement": placement, "shard": shard}
        for rank, shard in enumerate(shards)
    ]
    return mu.Results(
        {"arrays": pa.Table.from_pylist(rows), "tensors": pa.Table.from_pylist([*tensors, *more])}
    )


elements = st.floats(-1e6, 1e6, width=32) | st.sampled_from([0.0, 1.0, np.nan, np.inf, -np.inf])


@given(st.lists(st.lists(elements, max_size=5), min_size=1, max_size=4), st.integers(1, 2))
def test_shards_merge_to_the_statistics_of_the_whole_tensor(shards, replicas):
    held = shards * replicas
    results = run(
        [row(rank, each) for rank, each in enumerate(held)], "sharded", [*range(len(shards))] * replicas
    )
    (merged,) = mu.whole_arrays(results).to_pylist()
    whole = np.array([value for shard in shards for value in shard], float)
    for name, expected in measured(whole, np.ones_like(whole)).items():
        slack = 1e-6 if name in ("mean", "std") else 0
        assert merged[name] == pytest.approx(expected, rel=1e-9, abs=slack, nan_ok=True), name
    assert merged["slave"] is merged["checksum"] is None


def test_norms_too_large_to_square_stay_finite():
    rows = [row(0, [1]) | {"l2": 3e200}, row(1, [1]) | {"l2": 4e200}]
    assert mu.whole_arrays(run(rows, "sharded", [0, 1]))["l2"].to_pylist() == [pytest.approx(5e200)]


def test_a_gradient_is_placed_like_its_weight_and_has_no_change():
    rows = [row(rank, [3 + rank], attr="weight.grad") | {"delta": None} for rank in (0, 1)]
    (merged,) = mu.whole_arrays(run(rows, "sharded", [0, 1])).to_pylist()
    assert (merged["l2"], merged["delta"]) == (5, None)


def test_replicas_count_once_and_one_that_broke_stands_for_them():
    rows = [
        row(rank, [np.nan if (rank, step) == (2, 2) else 2], step) for rank in range(3) for step in (1, 2)
    ]
    whole = mu.whole_arrays(run(rows, "replicated", [0, 0, 0]))
    assert whole.select(["step", "slave", "nans"]).to_pylist() == [
        {"step": 1, "slave": "rank0", "nans": 0},
        {"step": 2, "slave": "rank2", "nans": 1},
    ]


def test_local_and_undeclared_arrays_keep_every_row():
    rows = [row(rank, [rank], attr=attr) for rank in (0, 1) for attr in ("weight", "output")]
    results = run(rows, "local", [0, 1])
    assert mu.whole_arrays(results).equals(results.table("arrays"))
    assert mu.whole_arrays(run(rows, "sharded", [0, 1]))["attr"].to_pylist() == ["weight", "output", "output"]


def test_a_step_that_one_shard_lacks_is_no_false_dip_and_its_nan_still_shows():
    results = run([row(0, [3]), row(1, [4]), row(0, [np.nan], step=2)], "sharded", [0, 1])
    assert mu.whole_arrays(results)["l2"].to_pylist() == [5]
    (figures,) = mu.summary(results)["arrays"]
    assert (figures["size"], figures["l2"]) == (2, 5)
    assert figures["first_non_finite"] == {"slave": "rank0", "job": None, "step": 2}


def test_an_empty_shard_that_was_never_recorded_is_not_waited_for():
    assert mu.whole_arrays(run([row(0, [3]), row(1, [4])], "sharded", [0, 1, 2]))["l2"].to_pylist() == [5]


def test_a_restart_on_fewer_ranks_merges_by_its_own_layout():
    alone = {
        "slave": "rank0",
        "attempt": 1,
        "unit": "fc",
        "attr": "weight",
        "placement": "sharded",
        "shard": 0,
    }
    rows = [row(0, [3]), row(1, [4]), row(0, [6, 8], step=2, attempt=1)]
    assert mu.whole_arrays(run(rows, "sharded", [0, 1], more=[alone]))["l2"].to_pylist() == [5, 10]


def test_no_rows_give_the_standard_columns():
    assert mu.whole_arrays(mu.Results()).equals(mu.Results().table("arrays"))
    assert mu.whole_arrays(run([], "sharded", [0, 1])).num_rows == 0
