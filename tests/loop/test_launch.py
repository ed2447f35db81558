"""Agreeing on folder and attempt, with each rank a thread or a turn of this process."""

import dataclasses
import pickle
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import metricsunits as mu
from metricsunits.loop.ranks import launch
from metricsunits.loop.ranks.launch import Launch
from metricsunits.loop.ranks.launchers import Rank
from metricsunits.recording.writer import Writer


@pytest.fixture
def start(monkeypatch):
    """Watch as a newly started process with the given place in a launch."""

    def start(place, out=None):
        monkeypatch.setattr(launch, "_watches", Counter())
        monkeypatch.setattr(Launch, "of_this_process", lambda: place)
        run = mu.watch({}, out=out)
        run.step(rank=place.rank.number)
        return run

    return start


def ranks(hosts, agent=100, restart=0, began=None):
    """Two ranks of a job with a fixed address and no id, so that every launch of it looks the same."""
    began = began or time.time()
    return [
        Launch(
            Rank(f"rank{rank}", rank, 2, "job", False),
            f"host{rank % hosts}",
            f"{agent} {restart}",
            agent,
            began,
            hosts == 1,
        )
        for rank in (0, 1)
    ]


def seat(run):
    run.close()
    return run.folder.name, run._recording.writer.journal.attempt


@pytest.mark.parametrize("hosts", [1, 2])
def test_a_rank_never_joins_an_earlier_launch_that_lacked_it(start, hosts):
    assert seat(start(ranks(hosts)[0], "run")) == ("run", 0)
    assert [seat(start(place, "run")) for place in reversed(ranks(hosts, agent=101))] == [("run", 1)] * 2


def test_workers_that_torchrun_restarts_add_an_attempt_in_the_same_folder(start):
    began = time.time()
    folder, _ = seat(start(ranks(1, began=began)[0]))
    assert [seat(start(place)) for place in reversed(ranks(1, restart=1, began=began))] == [(folder, 1)] * 2


@pytest.mark.parametrize("hosts", [1, 2])
def test_launches_in_the_same_second_get_a_folder_each(start, hosts):
    seats = [{seat(start(place)) for place in ranks(hosts, agent)} for agent in (100, 101, 102)]
    assert list(map(len, seats)) == [1, 1, 1] and len(set().union(*seats)) == 3
    assert {attempt for (_, attempt) in set().union(*seats)} == {0}


@pytest.mark.parametrize("one_host", [True, False])
def test_ranks_that_start_at_the_same_moment_agree(monkeypatch, one_host):
    class Never(Counter):
        def __setitem__(self, key, value):
            pass

    monkeypatch.setattr(launch, "_watches", Never())
    barrier = threading.Barrier(8)

    def choose(place):
        barrier.wait()
        return place.default_folder()

    with ThreadPoolExecutor(8) as pool:
        for agent in range(10):
            place = dataclasses.replace(ranks(1, agent)[0], one_host=one_host)
            assert len(set(pool.map(choose, [place] * 8))) == 1
    assert len(list(Path("runs").glob("[0-9]*"))) == 10 and not list(Path("runs").glob("*.tmp"))


def test_a_slow_pickle_does_not_replace_a_fuller_one_for_good(start, monkeypatch):
    first, second = (start(place, "run") for place in ranks(1))
    write = Writer.write_pickle

    def overtaken(recorder):
        monkeypatch.setattr(Writer, "write_pickle", write)
        write(recorder)
        stale = Path("run/results.pickle").read_bytes()
        second.step(rank=1)
        second.close()
        Path("run/results.pickle").write_bytes(stale)

    monkeypatch.setattr(Writer, "write_pickle", overtaken)
    first.close(ValueError("so it does not leave the pickle to the other"))
    found = pickle.loads(Path("run/results.pickle").read_bytes())
    assert all(each["status"] for each in found["meta"]["writers"])
    assert list(found["tables"]["scalars"]["value"]) == [0, 1, 1]


def test_the_rank_comes_from_the_environment_without_pytorch(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    for world_size, slave in (("", "local"), ("4", "rank3")):
        monkeypatch.setenv("WORLD_SIZE", world_size)
        with mu.watch({}) as run:
            run.step()
        assert run.results.table("spans")["slave"].to_pylist() == [slave]
