"""A follower meets each row of a growing run once, and keeps a bounded part of them."""

import random
import threading

import numpy as np
import pyarrow as pa
import pytest

import metricsunits as mu
from metricsunits.query import excerpts, following
from metricsunits.query.excerpts import Excerpt
from metricsunits.query.following import Follower
from metricsunits.store import compacting, handles
from metricsunits.store.journal import sealing
from metricsunits.store.journal.tailing import Tail
from metricsunits.store.segments.reading import Segment


def steps_of(results, table, **equals):
    return results.rows(table, ["step"], **equals)["step"].to_pylist()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("held_open", [False, True])
def test_each_row_comes_once_and_in_order_whenever_its_file_is_sealed(
    seed, held_open, clock, tmp_path, monkeypatch
):
    if held_open:
        monkeypatch.setattr(handles, "_SMALL_FILE", 0)
    monkeypatch.setattr(sealing, "MOST_BATCHES", 5)
    monkeypatch.setattr(sealing, "MOST_ROWS", 40)
    rng, tail, seen = random.Random(seed), Tail(tmp_path), []

    def look():
        for _, table, piece in tail.new_rows(tail.look()):
            seen.extend(piece["value"].to_pylist() if table == "scalars" else ())

    with mu.watch({"w": np.ones(3)}, out=tmp_path, pickle=False) as run:
        for step in range(150):
            run.step(z=2 * step, a=2 * step + 1)
            clock.sleep(rng.choice([0, 0, 0.6]))
            if rng.random() < 0.15:
                look()
    look()
    assert list(tmp_path.glob("journal/*/*scalars.parquet"))
    compacting.compact(tmp_path)
    look()
    assert seen == list(range(300))
    assert steps_of(Follower(tmp_path).view(), "scalars", name="a") == list(range(1, 151))


def test_a_view_has_the_start_the_end_and_all_new_rows_and_stays_small(clock, tmp_path, monkeypatch):
    monkeypatch.setattr(excerpts, "MOST", 80)
    follower, lengths = Follower(tmp_path), []
    with mu.watch({"w": np.ones(3)}, out=tmp_path, pickle=False) as run:
        for last in range(50, 2001, 50):
            for _ in range(50):
                run.step(loss=1.0)
            with run.span("still open at a flush"):
                clock.sleep(1.1)
            clock.sleep(0.5)
            view = follower.view()
            steps = steps_of(view, "scalars")
            assert steps[:10] == list(range(1, 11)) and steps[-50:] == list(range(last - 49, last + 1))
            assert steps == steps_of(view, "arrays") and view.status == "running"
            assert follower.is_whole == (last <= 100)
            assert not view.rows("spans", name="still open at a flush")["end_ns"].null_count
            lengths.append(len(steps))
    assert max(lengths) < 80 + 50 + 10
    assert np.diff(steps).max() < 200


def test_a_view_ends_with_a_closed_step_and_can_be_of_one_writer(clock, tmp_path):
    with (
        mu.watch({"w": np.ones(3)}, out=tmp_path) as run,
        mu.watch({"v": np.ones(3)}, out=tmp_path, writer="eval") as other,
    ):
        for each in (run, run, run, other):
            each.step(loss=1.0)
        run.log(early=1.0, step=4)
        clock.sleep(0.5)
        assert steps_of(Follower(tmp_path).view(), "scalars", slave="local") == [1, 2, 3]
        assert steps_of(Follower(tmp_path).view(2), "scalars", slave="local") == [1, 2]
        assert Follower(tmp_path, only="eval").view().rows("scalars")["slave"].to_pylist() == ["eval"]


def test_a_late_start_says_that_it_passed_over_rows(clock, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "NEW_ROWS", 100)
    with mu.watch({"w": np.ones(3)}, out=tmp_path) as run:
        for _ in range(200):
            run.step(loss=1.0)
    follower = Follower(tmp_path)
    follower.view()
    assert follower.passed_over_rows
    follower.view()
    assert not follower.passed_over_rows


def test_a_short_series_of_any_table_keeps_all_its_rows_beside_long_ones():
    excerpt = Excerpt("settings")
    for start in range(0, 6000, 500):
        names = ["momentum"] + ["lr", "beta"] * 250
        excerpt.add(pa.table({"step": [start, *range(start, start + 500)], "name": names}))
        excerpt.thin(room=400)
    names = excerpt.rows()["name"].to_pylist()
    assert names.count("momentum") == 12
    assert len(names) == pytest.approx(400, 0.05)


def test_a_look_decodes_no_frame_again_and_waits_for_one_that_is_half_written(clock, tmp_path):
    def new_values():
        parts = tail.look()
        held = [file for file in parts[0].files if file.table == "scalars"]
        decoded = [
            value for file in held for each in file.chunks(None) for value in each["value"].to_pylist()
        ]
        given = [piece["value"].to_pylist() for _, table, piece in tail.new_rows(parts) if table == "scalars"]
        assert decoded == [value for each in given for value in each]
        return decoded

    tail = Tail(tmp_path)
    with mu.watch({}, out=tmp_path, pickle=False) as run:
        for step in range(3):
            run.step(loss=step)
            clock.sleep(0.5)
            assert new_values() == [step]
        assert new_values() == []
        run.step(loss=3)
        clock.sleep(0.5)
        (path,) = tmp_path.glob("journal/*/*scalars.arrows")
        whole = path.read_bytes()
        path.write_bytes(whole[:-20])
        assert new_values() == []
        path.write_bytes(whole)
        assert new_values() == [3]
        assert not tail.look()[0].state.damage


def test_the_end_of_a_sealed_file_is_read_without_decoding_its_segment(clock, tmp_path, monkeypatch):
    monkeypatch.setattr(handles, "_SMALL_FILE", 0)
    monkeypatch.setattr(handles, "_descriptors", threading.Semaphore(1000))  # Other tests' results hold some.
    monkeypatch.setattr(sealing, "MOST_BATCHES", 4)
    tail, seen = Tail(tmp_path), []
    with mu.watch({}, out=tmp_path, pickle=False) as run:
        for steps in (0, 1), (2, 3):
            for step in steps:
                run.step(loss=step)
                clock.sleep(0.5)
            with monkeypatch.context() as patch:
                patch.delattr(Segment, "_read")
                pieces = tail.new_rows(tail.look(), unwanted=["system"])
                seen += [piece["value"].to_pylist() for _, table, piece in pieces if table == "scalars"]
        assert not list(tmp_path.glob("journal/*/*scalars.arrows"))
    assert seen == [[0, 1], [2, 3]]
