"""Timing and reporting shared by the benchmarks."""

import statistics
import time
from collections.abc import Callable, Mapping


def race(rivals: Mapping[str, Callable[[], object]], rounds: int = 21, warm_up: int = 2) -> dict[str, float]:
    """Median seconds per call. The rivals take turns, so that a busy moment hits all of them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(warm_up + rounds):
        for name, rival in rivals.items():
            start = time.perf_counter()
            rival()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[warm_up:]) for name, times in seconds.items()}


def report(
    what: str,
    value: float,
    unit: str = "x",
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    goal: float | None = None,
    detail: str = "",
) -> None:
    """Print one figure, and whether it meets its target and its goal."""
    verdicts = []
    for label, bound in (("must reach", at_most if at_least is None else at_least), ("goal", goal)):
        if bound is not None:
            met = value >= bound if at_least is not None else value <= bound
            verdicts.append(f"{label} {bound:g}{unit}: {'met' if met else 'MISSED'}")
    print(f"{what:<66} {value:>8.3g}{unit}  {'; '.join([*verdicts, detail]).strip('; ')}", flush=True)
