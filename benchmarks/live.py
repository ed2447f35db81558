"""What the live checks cost, and how soon they tell. Needs the extra `bench`; about 5 minutes.

    python -m benchmarks.live [cost] [growth] [delay]

The cost of recording is the processor time that `watch` adds to a training's process. The checks add to that in the
loop itself, and in the process that runs the rules.
"""

import itertools
import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import torch

import metricsunits as mu
from benchmarks.harness import report
from benchmarks.peers import mlp, transformer
from metricsunits.diagnosis.live.monitor import Monitor

SECONDS = 42


def small() -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    """The worst case: recording costs little, and the checks have many rows to read."""
    layers = [each for _ in range(4) for each in (torch.nn.Linear(32, 32), torch.nn.Tanh())]
    return torch.nn.Sequential(*layers), torch.randn(32, 32), torch.randint(32, (32,))


class Training:
    """It adds up its own thread's time in the hooks and in `run.step`."""

    def __init__(
        self, build: Callable, stack: ExitStack, on_finding: Callable | None, is_bare: bool = False
    ) -> None:
        torch.manual_seed(0)
        self.model, self.inputs, self.labels = build()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5)
        self.seconds = 0.0
        self.optimizer.register_step_pre_hook(self._start)  # Hooks run in the order of their coming.
        out = stack.enter_context(tempfile.TemporaryDirectory())
        self.run = stack.enter_context(
            mu.watch(self.model, self.optimizer, out=out, pickle=False, on_finding=on_finding)
        )
        self.optimizer.register_step_pre_hook(self._stop)
        if is_bare:
            self.run._recording.tripwire = None

    def _start(self, *_: object) -> None:
        self.seconds -= time.thread_time()

    def _stop(self, *_: object) -> None:
        self.seconds += time.thread_time()

    def step(self) -> None:
        self.optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(self.model(self.inputs), self.labels)
        loss.backward()
        self.optimizer.step()
        self._start()
        self.run.step(loss=loss)
        self._stop()


def other_threads() -> float:
    return time.process_time() - time.thread_time()


def children() -> float:
    return sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children())


def cost(build: Callable) -> None:
    """For the cost in the loop, a training with checks and one without take turns.

    Checks come by the clock, so for the cost of their process the checked training then has the time to itself.
    """
    with ExitStack() as stack:
        bare, checked = (
            Training(build, stack, None, is_bare=True),
            Training(build, stack, lambda finding: None),
        )

        def train(trainings: list[Training], seconds: float, to_a_check: bool = False) -> np.ndarray:
            def spent() -> np.ndarray:
                return np.array(
                    [bare.seconds, checked.seconds, other_threads(), children(), time.monotonic()]
                )

            before = spent()
            while time.monotonic() < before[-1] + seconds:
                for each in trainings:
                    each.step()
            last_check = checked.run._alerts._last_check
            while to_a_check and checked.run._alerts._last_check == last_check:
                checked.step()
            return spent() - before

        while not psutil.Process().children():
            train([bare, checked], 0.5)
        train([bare, checked], 3)  # The checking process starts.
        without, with_checks, threads, *_ = train([bare, checked], SECONDS / 3)
        in_loop, name = (with_checks - without) / (without + threads / 2), build.__name__
        bare.run.close()
        train([checked], 0, to_a_check=True)  # So that whole periods between checks are timed.
        _, own, threads, rules, wall = train([checked], SECONDS, to_a_check=True)
    report(f"{name}: the checks add to recording, in the loop", 100 * in_loop, "%", at_most=10)
    added = in_loop + rules * (1 + in_loop) / (own + threads)
    detail = f"{100 * rules / wall:.1f}% of one core"
    report(f"{name}: and with the process that runs the rules", 100 * added, "%", at_most=10, detail=detail)


def _checks(stack: ExitStack, arrays: int, between: int) -> Iterator[float]:
    """The processor time of each check of a run that goes on for `between` steps in between."""
    rng, out = np.random.default_rng(0), stack.enter_context(tempfile.TemporaryDirectory())
    state = {f"layer{number}.weight": rng.random(16) for number in range(arrays)}
    run, monitor = stack.enter_context(mu.watch(state, out=out, pickle=False)), Monitor(Path(out))
    for step in itertools.count(1):
        for values, change in zip(state.values(), rng.normal(0, 0.01, (arrays, 16)), strict=True):
            values += change
        run.step(loss=step**-0.5)
        if step % between == 0:
            began = time.thread_time()
            monitor.check()
            yield time.thread_time() - began


def growth(arrays: int = 40, between: int = 1000, checks: int = 400, timed: int = 26) -> None:
    """The last checks of a short run and of a long one take turns.

    A check costs more as the journal's open file fills, and less again once it is sealed. Here that happens every
    six or seven checks, so the means are over four such cycles.
    """
    with ExitStack() as stack:
        short, long = (
            itertools.islice(_checks(stack, arrays, between), last - timed, last)
            for last in (checks // 10, checks)
        )
        early, late = np.mean(list(zip(short, long, strict=True)), axis=0)
    name = f"a check at step {checks * between:,}, against one at a tenth of that"
    report(name, late / early, at_most=1.2, detail=f"{1e3 * early:.0f} and {1e3 * late:.0f} ms")


def delay(trials: int = 5) -> None:
    """A weight stops moving, and later the loss turns NaN. A step takes 20 ms."""
    delays, waits = [], []
    for trial in range(trials):
        rng, heard = np.random.default_rng(trial), []
        state = {name: rng.random(16) for name in ("a.weight", "a.weight.grad", "b.weight", "b.weight.grad")}
        with tempfile.TemporaryDirectory() as out, mu.watch(state, out=out, on_finding=heard.append) as run:
            step, stops, known_at = 0, 100 + 70 * trial, math.inf
            while not heard:
                step += 1
                for name in ("a.weight", "b.weight")[: 1 + (step < stops)]:
                    state[name] += rng.normal(0, 0.01, 16)
                time.sleep(0.02)
                run.step(loss=1 / step)
                if step >= stops and step % 5 == 0 and known_at == math.inf:
                    asked_at = time.monotonic()
                    known_at = asked_at if mu.diagnose(run.results)["findings"] else math.inf
            delays.append(max(time.monotonic() - known_at, 0))
            began = time.monotonic()
            run.step(loss=math.nan)
            waits.append(time.monotonic() - began)
            assert [each["rule"] for each in heard] == ["frozen", "non-finite"]
    report("a finding is heard after diagnose has it, at worst", max(delays), " s", at_most=10)
    report("the step with the first NaN waits for its finding, at worst", max(waits), " s")


if __name__ == "__main__":
    torch.set_num_threads(1)
    chosen = sys.argv[1:] or ["cost", "growth", "delay"]
    for each in (transformer, mlp, small) if "cost" in chosen else ():
        cost(each)
    if "growth" in chosen:
        growth()
    if "delay" in chosen:
        delay()
