"""A run that has outgrown the view still gets the findings of `diagnose`, and is seldom read whole."""

import math
import threading

import numpy as np
import pytest

import metricsunits as mu
from metricsunits.diagnosis.live import monitor as module
from metricsunits.diagnosis.live.monitor import Monitor
from metricsunits.query import excerpts
from tests.conftest import ROOT


@pytest.fixture
def long_run(clock, tmp_path, monkeypatch):
    """Gives `train`, which goes on for some steps and then checks, and the list of the whole readings."""
    monkeypatch.setattr(excerpts, "MOST", 128)
    monkeypatch.setattr(module, "_PATIENCE_SECONDS", 120)
    monkeypatch.setattr(module, "_REST", math.inf)
    monkeypatch.setattr(module, "_REST_IN_DOUBT", 0)
    readings, open_folder = [], module.open_folder
    monkeypatch.setattr(module, "open_folder", lambda folder: readings.append(folder) or open_folder(folder))
    state = {name: np.ones(8) for name in ("a.weight", "b.weight", "b.weight.grad")}
    rng, steps, monitor = np.random.default_rng(0), [], Monitor(tmp_path)

    def train(times, moving=("a.weight", "b.weight"), factor=1.0):
        for _ in range(times):
            steps.append(None)
            for name in moving:
                state[name] += rng.normal(0, 0.01, 8)
            run.step(loss=factor * len(steps) ** -0.5)
        clock.sleep(0.5)
        return monitor.check()

    with mu.watch(state, out=tmp_path, pickle=False) as run:
        assert [train(100) for _ in range(5)] == [[]] * 5
        assert not readings
        train.monitor, train.run = monitor, run
        yield train, readings


def test_a_suspicion_is_confirmed_on_the_whole_run_once(long_run):
    train, readings = long_run
    while not (found := train(100, moving=["a.weight"])):
        assert not mu.diagnose(train.run.results)["findings"]
    assert found == mu.diagnose(train.run.results)["findings"] and found[0]["step"] == 501
    before = len(readings)
    assert [train(100, moving=["a.weight"]) for _ in range(3)] == [[]] * 3
    assert len(readings) == before


def test_a_slow_reading_of_the_whole_run_holds_up_no_nan(long_run, monkeypatch):
    train, _ = long_run
    release, open_folder = threading.Event(), module.open_folder
    monkeypatch.setattr(module, "open_folder", lambda folder: release.wait(120) and open_folder(folder))
    monkeypatch.setattr(module, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(module, "_REST", 0)
    try:
        assert train(1) == []
        assert [(each["rule"], each["step"]) for each in train(1, factor=math.nan)] == [("non-finite", 502)]
    finally:
        release.set()
    train.monitor._whole.result(120)
    assert train(1) == []


def test_a_loop_that_waits_on_a_large_run_gets_its_nan_from_the_view(long_run, monkeypatch, clock):
    train, readings = long_run
    monkeypatch.setattr(module, "QUICK_ROWS", 100)
    train.run.step(loss=math.inf)
    clock.sleep(0.5)
    assert [(each["rule"], each["step"]) for each in train.monitor.check_at_once(501)] == [
        ("non-finite", 501)
    ]
    assert not readings
    assert train(10) == []


def test_no_rule_reads_a_table_that_the_view_leaves_out():
    sources = [
        path.read_text()
        for path in (ROOT / "metricsunits/diagnosis").rglob("*.py")
        if path.parent.name != "live"
    ]
    assert len(sources) > 50
    for table in module.UNREAD:
        assert not [text for text in sources if table.upper() in text or f'"{table}"' in text]
