"""`run.batches` and `time_loader`."""

import itertools
import multiprocessing
import random
import traceback

import numpy as np
import pytest

import metricsunits as mu
from tests.loop.support import rows

torch = pytest.importorskip("torch")

from torch.utils.data import DataLoader  # noqa: E402

from tests.integrations.torch.datasets import Broken, Noisy, SelfTimed, Stream, share_out  # noqa: E402

pytestmark = [
    pytest.mark.usefixtures("no_warning"),
    pytest.mark.filterwarnings("ignore:This DataLoader will"),
]

FORK = {"num_workers": 2, "multiprocessing_context": "fork"}
LOADERS = {
    "no workers": lambda: DataLoader(Noisy(), batch_size=2, shuffle=True),
    "batched": lambda: DataLoader(Noisy(), batch_size=2, shuffle=True, **FORK),
    "unbatched": lambda: DataLoader(Noisy(), batch_size=None, **FORK),
    "iterable": lambda: DataLoader(Stream(), batch_size=2, worker_init_fn=share_out, **FORK),
    "persistent": lambda: DataLoader(Noisy(), batch_size=2, shuffle=True, persistent_workers=True, **FORK),
}


def seed():
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)


def epoch(batches):
    return [batch.tolist() for batch in batches]


def spans(results, kind):
    return results.table("spans", kind=kind).sort_by("step").to_pylist()


@pytest.mark.parametrize("kind", LOADERS)
def test_batches_are_unchanged_and_each_has_a_wait_and_a_load(kind):
    seed()
    plain = LOADERS[kind]()
    expected = [epoch(plain) for _ in range(3)]
    seed()
    loader = LOADERS[kind]()
    settings = vars(loader).copy()
    with mu.watch({}) as run:
        batches = run.batches(loader)
        found = [epoch(batches), epoch(run.batches(loader))]
    assert [*found, epoch(loader)] == expected
    assert vars(loader) | {"_iterator": None} == settings
    loads, count = rows(run, "spans", kind="load"), 2 * len(expected[0])
    assert len(loads) == len(rows(run, "spans", kind="wait", lane="main")) == count
    assert {row["lane"] for row in loads} == (
        {"worker 0", "worker 1"} if loader.num_workers else {"main process"}
    )
    if kind != "iterable":
        assert len(batches) == len(loader)
        assert max(row["end_ns"] - row["start_ns"] for row in loads) >= 0.05e9


def test_a_loader_whose_iter_is_a_generator_has_worker_lanes():
    class Moving(DataLoader):
        def __iter__(self):
            yield from super().__iter__()

    with mu.watch({}) as run:
        next(run.batches(Moving(Noisy(), **FORK)))
    assert rows(run, "spans", lane="worker 0")
    assert not multiprocessing.active_children()


def test_forked_workers_write_no_rows_even_if_they_try():
    def collate(samples):
        with run.span("in worker"):
            run.step(loss=0.0)
        return len(samples)

    with mu.watch({"w": torch.zeros(1 << 20)}) as run:
        for size in run.batches(DataLoader(Noisy(), batch_size=4, collate_fn=collate, **FORK)):
            run.step(loss=size)
    assert [row["value"] for row in rows(run, "scalars")] == [4, 4] and len(rows(run)) == 2
    assert rows(run, "spans", name="in worker") == [] and len(run.results.meta["writers"]) == 1


def test_a_datasets_error_reaches_the_user_and_the_loader_is_restored():
    loader = DataLoader(Broken(), **FORK)
    with pytest.raises(KeyError, match="no such sample") as caught:
        mu.time_loader(loader, 2, 0)
    traceback.clear_frames(caught.tb)  # PyTorch leaves its iterator in a cycle, which ends workers slowly.
    assert loader.worker_init_fn is None


@pytest.mark.parametrize(
    ("kind", "lanes"),
    [
        ("no workers", [-1] * 4),
        ("batched", [0, 1, 0, 1]),
        ("persistent", [0, 1, 0, 1]),
        ("iterable", [0, 1, 0, 0]),
    ],
)
def test_time_loader_pairs_each_load_with_its_step_and_leaves_the_random_streams(kind, lanes):
    seed()
    expected = epoch(LOADERS[kind]())
    seed()
    loader = LOADERS[kind]()
    results = mu.time_loader(loader, 100, model_time=0.01)
    assert epoch(loader) == expected
    loads, waits, steps = (spans(results, each) for each in ("load", "wait", "step"))
    assert [row["lane"] for row in loads] == [
        f"worker {lane}" if lane >= 0 else "main process" for lane in lanes
    ]
    assert (
        [row["name"] for row in loads] == [row["name"] for row in steps] == [f"batch {n}" for n in range(4)]
    )
    for load, wait, step in zip(loads, waits, steps, strict=True):
        assert (
            waits[0]["start_ns"] <= load["start_ns"] <= load["end_ns"] <= wait["end_ns"] == step["start_ns"]
        )
        assert step["end_ns"] - step["start_ns"] >= 0.0099e9 and step["lane"] == wait["lane"] == "model"
    assert [row["start_ns"] for row in waits[1:]] == [row["end_ns"] for row in steps[:-1]]
    assert results.complete


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "multiprocessing_context": "spawn"}])
def test_single_samples_are_labelled_by_their_index(workers):
    results = mu.time_loader(DataLoader(Noisy(), batch_size=None, sampler=[5, 0, 3, 1], **workers), 3, 0)
    loads = spans(results, "load")
    assert [row["name"] for row in loads] == ["sample 5", "sample 0", "sample 3"]
    assert {row["lane"] for row in loads} == {"worker 0" if workers else "main process"}
    assert loads[1]["end_ns"] - loads[1]["start_ns"] >= 0.05e9
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    "batching", [{"batch_size": None}, {"batch_size": 2}, {"batch_size": 4, "collate_fn": list}]
)
def test_samples_that_time_themselves_get_a_box_each(batching):
    loads = spans(mu.time_loader(DataLoader(SelfTimed(), **batching, **FORK), 4, 0), "load")
    assert [row["name"] for row in loads] == ["100", "101", "102", "103"]
    assert all(
        row["lane"].startswith("worker") and row["end_ns"] - row["start_ns"] >= 0.0099e9 for row in loads
    )


def test_any_iterable_is_timed_and_gives_up_no_more_than_was_asked(clock):
    numbers = itertools.count()
    results = mu.time_loader(
        ((next(numbers), 0, 1.0, clock.sleep(0.01) or 2.0) for _ in itertools.count()), 3, 0
    )
    assert next(numbers) == 3
    assert [(row["lane"], row["name"]) for row in spans(results, "load")] == [
        ("main process", f"batch {n}") for n in range(3)
    ]
    assert all(row["end_ns"] - row["start_ns"] == 0.01e9 for row in spans(results, "wait"))
    assert mu.time_loader([], 3).table("spans").num_rows == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((3, 1), "not a int"),
        (([], 0), "n_batches"),
        (([], 1, -1), "model_time"),
        (([], 1, float("nan")), "model_time"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(mu.UsageError, match=cause):
        mu.time_loader(*arguments)
