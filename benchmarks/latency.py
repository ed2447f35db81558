"""How often `latency check` is wrong, and how it scales. Run as `python -m benchmarks.latency`."""

import time
from collections.abc import Callable

import numpy as np
import pyarrow as pa

import metricsunits as mu
from benchmarks.harness import race, report
from metricsunits.analysis.timing.latency import check_ranges, fit_ranges

SLAVES = 4
LAWS = {
    "log-normal": lambda rng, shape: rng.lognormal(0, 0.3, shape),
    "log-normal with stalls": lambda rng, shape: (
        rng.lognormal(0, 0.3, shape) * np.where(rng.random(shape) < 0.03, 1 + 20 * rng.pareto(1.1, shape), 1)
    ),
    "Pareto": lambda rng, shape: 1 + rng.pareto(1.5, shape),
    "two modes": lambda rng, shape: rng.lognormal(0, 0.1, shape) * rng.choice([1, 10], shape),
}


def run_of(milliseconds: np.ndarray) -> mu.Results:
    """Spans of the given durations, which are indexed by operation, slave and repeat."""
    name, slave, _ = np.indices(milliseconds.shape, np.int32).reshape(3, -1)
    columns = {
        "name": pa.DictionaryArray.from_arrays(name, [f"op{n}" for n in range(milliseconds.shape[0])]),
        "slave": pa.DictionaryArray.from_arrays(slave, [f"slave{n}" for n in range(milliseconds.shape[1])]),
        "start_ns": np.zeros(len(name), np.int64),
        "end_ns": (milliseconds.ravel() * 1e6).astype(np.int64),
    }
    return mu.Results({"spans": columns})


def simulated(name: str, law: Callable, trials: int = 15, operations: int = 200, repeats: int = 50) -> None:
    rng = np.random.default_rng(0)

    def draw() -> np.ndarray:  # Each operation also drifts by a few percent from run to run.
        return 5 * law(rng, (operations, SLAVES, repeats)) * rng.lognormal(0, 0.03, (operations, 1, 1))

    alarms, everywhere, on_one = 0, 0, 0
    for _ in range(trials):
        ranges = fit_ranges(run_of(draw()))
        alarms += bool(check_ranges(run_of(draw()), ranges)["slow"])
        slowed = draw()
        slowed[:10] *= 1.5
        slowed[10:20, 2] *= 2
        slow = {each["name"]: each["slaves"] for each in check_ranges(run_of(slowed), ranges)["slow"]}
        everywhere += sum(f"op{n}" in slow for n in range(10))
        on_one += sum(slow.get(f"op{n}") == ["slave2"] for n in range(10, 20))
    size = f"{trials} runs of {operations} operations x {SLAVES} slaves x {repeats} spans"
    report(f"{name}: reruns that fail", 100 * alarms / trials, "%", at_most=1, detail=size)
    report(f"{name}: 1.5x on all slaves, named", 10 * everywhere / trials, "%")
    report(f"{name}: 2x on one slave, named with it", 10 * on_one / trials, "%")


def spin(seconds: float) -> None:
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


# Fixed work also follows the processor's speed, which on a shared machine changes from run to run.
WORK = {"sleep": time.sleep, "spin": spin, "fixed work": lambda seconds: sum(range(int(seconds * 5e7)))}


def recorded_run(factor: float) -> mu.Results:
    workflow = mu.Workflow()
    timeline = mu.Timeline(workflow)
    for _ in range(40):
        for name, work in WORK.items():
            with timeline.span(name):
                work(0.002 * factor)
    return workflow.results


def recorded(runs: int = 16) -> None:
    fitted, reruns, slowed = ([recorded_run(factor) for _ in range(runs)] for factor in (1, 1, 2))
    for what, others in (("reruns that fail", reruns), ("2x, named", slowed)):
        checks = [check_ranges(other, ranges) for ranges in map(fit_ranges, fitted) for other in others]
        named = [each["name"] for check in checks for each in check["slow"]]
        for name in WORK:
            share = 100 * named.count(name) / len(checks)
            report(f"recorded {name} of 2 ms: {what}", share, "%", detail=f"{runs} x {runs} pairs of runs")


def scaling() -> None:
    rng = np.random.default_rng(0)
    runs = {count: run_of(rng.lognormal(0, 1, (250, SLAVES, count))) for count in (250, 1000)}
    seconds = race(
        {str(count): lambda run=run: check_ranges(run, fit_ranges(run)) for count, run in runs.items()},
        rounds=3,
        warm_up=0,
    )
    detail = f"{seconds['1000']:.1f} s for a million spans"
    report("fit and check, for 4x the spans", seconds["1000"] / seconds["250"], detail=detail)


if __name__ == "__main__":
    for each in LAWS.items():
        simulated(*each)
    recorded()
    scaling()
