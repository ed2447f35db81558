"""A loop hears of trouble while it runs, from a real checking process."""

import math
import os
import pickle
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import metricsunits as mu
from metricsunits.loop.alerts import alerts
from metricsunits.loop.alerts.checker import Checker
from metricsunits.recording.system.workers import HELPER, Workers
from tests.loop.support import finish, small_model, start

REAL_ANSWERS = Checker.answers


class Doomed(Exception):
    pass


def doom(finding):
    raise Doomed(finding["rule"])


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """The loop waits for every answer, so the machine's speed has no bearing."""
    monkeypatch.setattr(Checker, "answers", lambda self, patience: REAL_ANSWERS(self, 120))


def checkers():
    children = psutil.Process().children()
    return [
        each
        for each in children
        if each.status() != "zombie" and "metricsunits.diagnosis.live" in each.cmdline()
    ]


class Loop:
    """Two weights that move. It notes at which step each finding came."""

    def __init__(self, clock=None, **options):
        self.state = {name: np.ones(8) for name in ("a.weight", "b.weight")}
        self.heard, self.number = [], options.get("start_step", 0)
        self._clock, self._rng = clock, np.random.default_rng(0)
        options.setdefault("on_finding", lambda finding: self.heard.append((self.number, finding)))
        self.run = mu.watch(self.state, out="run", **options)

    def step(self, times=1, still=(), seconds=0, **scalars):
        for _ in range(times):
            self.number += 1
            for name in self.state.keys() - set(still):
                self.state[name] += self._rng.normal(0, 0.01, 8)
            if seconds:
                self._clock.sleep(seconds)
            self.run.step(**{"loss": 1 / self.number} | scalars)

    def rules(self):
        return [(step, finding["rule"]) for step, finding in self.heard]


def test_a_nan_is_heard_in_its_own_step_once_and_as_diagnose_gives_it(clock, no_warning):
    loop = Loop(clock)
    with loop.run:
        loop.step(5)
        loop.state["b.weight"][3] = math.nan
        loop.step()
        assert [finding for _, finding in loop.heard] == mu.diagnose(loop.run.results)["findings"]
        loop.state["a.weight"][:] = math.inf
        loop.step(80, seconds=0.25, loss=math.nan)
        assert checkers()
    assert loop.rules() == [(6, "non-finite")] and loop.heard[0][1]["unit"] == "b"
    assert not checkers()


@pytest.mark.parametrize("seconds", [0.05, 0.2, 0.5, 2])
def test_another_finding_comes_within_50_steps_or_10_seconds_and_once(seconds, clock, no_warning):
    loop, known_at = Loop(clock), None
    loop.state["b.weight.grad"] = np.ones(8)
    with loop.run:
        loop.step(75, seconds=seconds)
        while not known_at:
            loop.step(5, still=["b.weight"], seconds=seconds)
            known_at = loop.number if mu.diagnose(loop.run.results)["findings"] else None
        allowed = max(50, round(10 / seconds))
        loop.step(2 * allowed, still=["b.weight"], seconds=seconds)
    ((step, rule),) = loop.rules()
    assert rule == "frozen" and step <= known_at - 5 + allowed


def test_an_exception_from_the_callback_stops_the_loop_and_the_step_is_on_record():
    threads = []
    loop = Loop(on_finding=lambda finding: (threads.append(threading.current_thread()), doom(finding)))
    with pytest.raises(Doomed, match="non-finite"), loop.run:
        loop.step(3)
        loop.step(3, loss=math.inf)
    results = mu.load("run")
    assert (loop.number, threads, results.status) == (4, [threading.current_thread()], "failed")
    assert results.rows("scalars")["step"].to_pylist() == [1, 2, 3, 4]
    assert not checkers()


def test_a_run_that_ends_before_a_check_hears_at_its_close(no_warning):
    loop = Loop()
    loop.step(12, still=["b.weight"])
    assert not loop.heard and not checkers()
    pickle.loads(pickle.dumps(loop.run)).step(loss=math.nan)
    loop.run.close()
    assert loop.rules() == [(12, "frozen")]


def test_a_resumed_run_is_not_stopped_by_the_nan_that_ended_its_last_attempt(clock):
    first = Loop(clock, on_finding=None)
    first.step(10)
    first.step(loss=math.nan)
    first.run.close(Doomed())
    second = Loop(clock, start_step=8, on_finding=doom)
    with second.run:
        second.step(30, seconds=0.25)
    assert mu.load("run").status == "complete"


@pytest.mark.skipif(sys.platform != "linux", reason="child processes are sampled on Linux only")
def test_the_checking_process_is_not_taken_for_a_part_of_the_training(clock):
    loop = Loop(clock)
    with loop.run:
        loop.step(60, seconds=0.2)
        (checker,) = checkers()
        assert HELPER in checker.environ()
        assert checker.pid not in [each.pid for each in Workers(Path("/"), os.getpid(), str, print).read()]


def test_the_training_outlives_its_checking_process(clock, warned):
    loop = Loop(clock)
    with loop.run:
        loop.step(20, seconds=0.25)
        (checker,) = checkers()
        checker.kill()
        loop.step(40, seconds=0.25)
        loop.step(loss=math.nan)
    stopped, logged = warned()
    assert "the live checks have stopped" in stopped and "loss is NaN at step 61" in logged
    assert mu.load("run").status == "complete"


def test_a_checking_process_that_hangs_costs_one_wait_and_its_finding_comes_later(clock, warned, monkeypatch):
    loop = Loop(clock)
    with loop.run:
        loop.step(20, seconds=0.25)
        (checker,) = checkers()
        checker.suspend()
        monkeypatch.setattr(Checker, "answers", REAL_ANSWERS)
        monkeypatch.setattr(alerts, "PATIENCE_SECONDS", 0.1)
        loop.step(loss=math.nan)
        assert not loop.heard and "loss is NaN at step 21" in warned()[1]
        checker.resume()
        deadline = time.monotonic() + 120
        while not loop.heard and time.monotonic() < deadline:
            loop.step(seconds=0.25)
            time.sleep(0.05)
        assert loop.heard[0][1]["step"] == 21


def test_the_checking_process_ends_with_a_loop_that_is_killed(tmp_path):
    code = """
        import time, numpy as np, metricsunits as mu
        run = mu.watch({"w": np.ones(2)}, out="run", on_finding=lambda finding: print(finding["rule"], flush=True))
        run.step(loss=float("nan"))
        while True:
            run.step()
            time.sleep(0.1)
    """
    process = start(code, tmp_path)
    try:
        assert process.stdout.readline() == "non-finite\n"
        (checker,) = psutil.Process(process.pid).children()
    finally:
        process.kill()
    finish(process, -9)
    deadline = time.monotonic() + 60
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if checker.status() == "zombie":
                raise psutil.NoSuchProcess(checker.pid)
            time.sleep(0.05)


def test_without_a_callback_only_the_first_value_is_logged_and_no_process_starts(warned, clock):
    loop = Loop(clock, on_finding=None)
    loop.state["mask"] = np.array([0, -math.inf] * 4)
    with loop.run:
        loop.step(40, still=["mask"], seconds=0.25, best=math.inf)
        assert warned() == []
        loop.state["a.weight"][0] = math.inf
        loop.step()
        loop.step(5, loss=math.nan)
        assert not checkers()
    (message,) = warned()
    assert "a.weight holds inf at step 41" in message and "metricsunits diagnose" in message


def test_a_value_that_is_logged_after_the_last_step_is_not_lost(warned):
    with mu.watch({"w": np.ones(2)}) as run:
        run.step(loss=1.0)
        run.log(val_loss=math.nan)
    (message,) = warned()
    assert "val_loss is NaN at step 1" in message


def test_a_callback_must_be_one():
    with pytest.raises(mu.UsageError, match="on_finding must be a function"):
        mu.watch({}, on_finding="print")


@pytest.mark.parametrize("accumulated", [1, 3])
def test_overflows_that_a_loss_scaler_skips_raise_no_alarm_and_a_spoilt_weight_does(
    accumulated, either_path, warned
):
    torch = pytest.importorskip("torch")
    model = small_model()
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.01), torch.amp.GradScaler("cpu")
    with mu.watch(model, optimizer, scaler=scaler) as run:
        for step in range(1, 19):
            loss = model(torch.randn(6, 4)).square().mean() * (math.inf if step in (1, 2, 7) else 1)
            scaler.scale(loss).backward()
            if step % accumulated == 0:
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
            run.step(loss=loss)
        assert warned() == []
        model[0].bias.data[0] = math.inf
        run.step()
    (message,) = warned()
    assert "0.bias holds inf at step 19" in message
