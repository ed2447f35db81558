"""`DiffStats.run()`, rows included, beside `numpy.copyto` and the NumPy loop that users write."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import ml_dtypes
import numpy as np

import metricsunits as mu
from benchmarks.harness import race, report
from metricsunits.graph.inspection import session_of
from metricsunits.kernels.native import threads

Rival = Callable[[], object]


def normal(count: int, size: int, dtype: object = np.float32) -> list[np.ndarray]:
    first = np.random.default_rng(0).standard_normal(size, np.float32)
    return [np.roll(first, shift).astype(dtype) for shift in range(count)]


class Changing:
    """Two sets of arrays that are given out in turn, so that every element changes on every step."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self._sets = [arrays, [-array for array in arrays]]

    def __call__(self) -> list[np.ndarray]:
        self._sets.reverse()
        return self._sets[0]


def diff_stats(
    arrays: list[np.ndarray],
    workflow: mu.Workflow | None = None,
    *,
    one_thread: bool = False,
    histograms: int = 100,
) -> Rival:
    workflow, changing = mu.Workflow() if workflow is None else workflow, Changing(arrays)
    unit, attrs = mu.Unit(workflow), [f"w{index}" for index in range(len(arrays))]
    states = {
        id(values): vars(unit) | dict(zip(attrs, values, strict=True)) for values in (changing(), changing())
    }
    unit.__dict__ = states[id(arrays)]
    stats = mu.DiffStats(workflow, arrays={unit: attrs}, histograms=histograms)
    workflow.initialize()

    def step() -> None:
        unit.__dict__ = states[id(changing())]
        stats.run()

    def step_alone() -> None:
        most, threads.MOST_THREADS = threads.MOST_THREADS, 1
        step()
        threads.MOST_THREADS = most

    return step_alone if one_thread else step


def copy(arrays: list[np.ndarray]) -> Rival:
    changing, copies = Changing(arrays), [array.copy() for array in arrays]

    def step() -> None:
        for array, previous in zip(changing(), copies, strict=True):
            np.copyto(previous, array)

    return step


def loop(arrays: list[np.ndarray]) -> Rival:
    changing, copies = Changing(arrays), [array.copy() for array in arrays]

    def step() -> None:
        for array, previous in zip(changing(), copies, strict=True):
            abs(array - previous).sum()
            abs(array).sum()
            previous[:] = array

    return step


def compare(seconds: dict[str, float], top: str, bottom: str, what: str, **targets: float) -> None:
    detail = f"{seconds[top] * 1e3:.3g} ms / {seconds[bottom] * 1e3:.3g} ms"
    report(what, seconds[top] / seconds[bottom], detail=detail, **targets)


def large(dtype: object) -> None:
    arrays, name = normal(32, 1_000_000, dtype), np.dtype(dtype).name
    rivals = {"ours": diff_stats(arrays), "alone": diff_stats(arrays, one_thread=True), "copy": copy(arrays)}
    if name == "float32":
        rivals |= {"loop": loop(arrays), "histograms": diff_stats(arrays, histograms=1)}
    seconds = race(rivals)
    what = f"32 x 1M {name}"
    if name == "float32":
        compare(seconds, "loop", "ours", f"{what}: speed against the NumPy loop", at_least=4)
        compare(seconds, "loop", "alone", f"{what}: the same on one thread", at_least=4)
        compare(
            seconds,
            "histograms",
            "ours",
            f"{what}: time with histograms against without",
            at_most=2,
            goal=1.3,
        )
    targets = {"at_most": 1.15, "goal": 1.0} if name == "float32" else {"at_most": 3, "goal": 1.5}
    compare(seconds, "ours", "copy", f"{what}: time against numpy.copyto", **targets)
    compare(seconds, "alone", "copy", f"{what}: the same on one thread", **targets)


def small() -> None:
    arrays = normal(300, 1000)
    seconds = race({"ours": diff_stats(arrays), "copy": copy(arrays), "loop": loop(arrays)}, rounds=301)
    compare(
        seconds, "loop", "ours", "300 x 1,000 float32: speed against the NumPy loop", at_least=12, goal=25
    )
    compare(seconds, "ours", "copy", "300 x 1,000 float32: time against numpy.copyto")
    # Rows that stay in memory need new pages at every step. Those that go to a journal leave theirs to the next.
    with tempfile.TemporaryDirectory() as folder:
        recording = session_of(workflow := mu.Workflow()).recording
        recording.write_to(Path(folder))
        rivals = {"ours": diff_stats(arrays, workflow), "copy": copy(arrays), "loop": loop(arrays)}
        seconds = race(rivals, rounds=901)
        recording.finish(pickle=False)
    compare(seconds, "loop", "ours", "the same against the loop, with a run folder", at_least=12, goal=25)


def awkward() -> None:
    """Data that needs a second look at each block, or gathering."""
    plain = normal(8, 1_000_000)
    cases = {
        "far from zero": [array + 10_000 for array in plain],
        "about 1e-20": [array * np.float32(1e-20) for array in plain],
        "one NaN in a hundred": [np.where(array > 2.33, np.nan, array) for array in plain],
        "big-endian": [array.astype(">f4") for array in plain],
        "transposed": [array.reshape(1000, 1000).T for array in plain],
        "transposed, long rows": [array[:786_432].reshape(3072, 256).T for array in plain],
        "channels-last": [array[:589_824].reshape(256, 3, 3, 256).transpose(0, 3, 1, 2) for array in plain],
    }
    for name, arrays in cases.items():
        contiguous = [source[: array.size] for source, array in zip(plain, arrays, strict=True)]
        seconds = race({"ours": diff_stats(arrays), "plain": diff_stats(contiguous)}, rounds=21)
        targets = {"at_most": 1.3, "goal": 1.05} if name in ("transposed", "channels-last") else {}
        compare(seconds, "ours", "plain", f"8 arrays of float32, {name}: time against plain", **targets)


def main() -> None:
    print(f"threads allowed: {threads.allowed()} of {os.cpu_count()} cores")
    for dtype in np.float32, np.float16, ml_dtypes.bfloat16, np.float64:
        large(dtype)
    small()
    awkward()


if __name__ == "__main__":
    main()
