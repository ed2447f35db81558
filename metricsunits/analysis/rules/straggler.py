"""`straggler`: the slave that holds the others up, in loading or in compute.

Ranks in lockstep all have the same step time, because the fast ones wait in all-reduce. So each is judged by its
own time: its loader waits, and those of its spans in which it cannot have been waiting for the others.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from metricsunits.analysis.evidence import Evidence
from metricsunits.analysis.rules.base import Finding, NotChecked, Rule
from metricsunits.analysis.rules.words import at, count, duration, times
from metricsunits.analysis.step_times import StepTimes


@dataclass(frozen=True)
class Thresholds:
    share: float = 0.2  # Of the step, by which a rank must be behind the median other rank.
    min_ms: float = 2.0  # The same, in milliseconds.
    persistence: float = 0.75  # Of the steps since it began, and of all time so lost.
    steps: int = 8  # Steps or jobs in which it must be behind.
    job_factor: float = 3.0  # For a master's slaves: a job's time over that of the median other slave.


_BACKWARD = re.compile(r"backward|bwd|backprop", re.I)
_ADVICE = {
    "loading": "Check this slave's storage, its loader's workers, and whether its share of the data is heavier.",
    "compute": "Check this slave's device and clock speed, what else runs there, and work that it alone does.",
}


class _Times(NamedTuple):
    """Seconds by slave and step. `lead` is how far a slave's own time is above the others'."""

    whole: np.ndarray
    loading: np.ndarray
    phases: dict[str, np.ndarray]
    lead: np.ndarray


def check(evidence: Evidence, limits: Thresholds) -> Iterator[Finding]:
    slaves = [each for each in evidence.step_times if len(each.number) > limits.steps]
    if len(slaves) < 2:
        raise NotChecked(f"fewer than two slaves have timed more than {count(limits.steps, 'step')}")
    yield from (_among_jobs if all(each.in_jobs for each in slaves) else _among_ranks)(slaves, limits)


def _lead(seconds: np.ndarray) -> np.ndarray:
    """For each slave and step, how far it is above the median other slave, or the faster of two such."""
    ordered, middle = np.sort(seconds, axis=0), (len(seconds) - 2) // 2
    return seconds - np.where(seconds > ordered[middle], ordered[middle], ordered[middle + 1])


def _among_ranks(slaves: list[StepTimes], limits: Thresholds) -> Iterator[Finding]:
    steps = reduce(np.intersect1d, (each.number for each in slaves))[1:]  # The first is start-up.
    if len(steps) < limits.steps:
        raise NotChecked(f"the slaves have no {count(limits.steps + 1, 'timed step')} in common")
    rows = [np.searchsorted(each.number, steps) for each in slaves]

    def stacked(columns: Iterator[np.ndarray | None]) -> np.ndarray:
        return np.array(
            [
                np.zeros(len(steps)) if each is None else each[at]
                for each, at in zip(columns, rows, strict=True)
            ]
        )

    whole, loading = stacked(each.seconds for each in slaves), stacked(each.waited for each in slaves)
    phases, meetings = {}, []
    for name in sorted(set.intersection(*(set(each.phases) for each in slaves))):
        seconds = stacked(each.phases[name].seconds for each in slaves)
        if _BACKWARD.search(name) or _ends_together(
            seconds, stacked(each.phases[name].end_ns for each in slaves)
        ):
            meetings.append(seconds)
        else:
            phases[name] = seconds
    typical, totals = np.median(whole, axis=1), whole.sum(axis=1)
    if all(each.collective is not None for each in slaves):
        own = [whole - stacked(each.collective for each in slaves)]
    elif typical.max() > 1.5 * typical.min() and totals.max() > 1.5 * totals.min():
        own = [whole]  # Not in lockstep.
    elif phases or meetings or loading.any():
        # Either what its spans account for, or all but the span in which the ranks meet.
        own = [np.minimum(sum(phases.values(), loading), whole), *(whole - seconds for seconds in meetings)]
    else:
        raise NotChecked("the steps hold no waits or spans that tell a rank's own time from its waiting")
    lead = max(map(_lead, own), key=lambda each: np.quantile(each.max(axis=0), 0.75))
    yield from _holder(slaves, steps, _Times(whole, loading, phases, lead), limits)


def _ends_together(seconds: np.ndarray, end_ns: np.ndarray) -> bool:
    """A span that ends at once on all ranks, however long it took on each, ends in a collective."""
    uneven, apart = np.ptp(seconds, axis=0), np.ptp(end_ns, axis=0) / 1e9
    telling = uneven >= np.quantile(uneven, 0.75)
    return bool(np.median(apart[telling]) < np.median(uneven[telling]) / 2)


def _holder(
    slaves: list[StepTimes], steps: np.ndarray, spent: _Times, limits: Thresholds
) -> Iterator[Finding]:
    whole, loading, phases, lead = spent
    behind = lead > np.maximum(limits.share * np.median(whole, axis=0), limits.min_ms / 1e3)
    # For each slave, the stretch to the end in which it was behind most surely.
    score = np.cumsum((behind - limits.persistence * 2 / 3)[:, ::-1], axis=1)[:, ::-1]
    who, since = map(int, np.unravel_index(score.argmax(), score.shape))
    mine = behind[who] & (np.arange(len(steps)) >= since)
    if mine.sum() < limits.steps:
        return
    delay = float(np.median(lead[who, mine]))
    lost = np.where(behind, np.minimum(lead, delay), 0).sum(
        axis=1
    )  # Capped, so that one pause weighs little.
    if mine[since:].mean() < limits.persistence or lost[who] < limits.persistence * lost.sum():
        yield from _rotating(behind, lead, limits)
        return
    in_loading = np.median(_lead(loading)[who, mine]) > delay / 2
    cause = "loading" if in_loading else "compute"
    leads = {name: float(np.median(_lead(seconds)[who, mine])) for name, seconds in phases.items()}
    span = (
        None
        if in_loading
        else max((name for name in leads if leads[name] > delay / 2), key=leads.__getitem__, default=None)
    )
    place = {"slave": slaves[who].slave, "step": int(steps[since]), "job": None}
    step = float(np.median(whole[who, mine]))
    message = (
        f"{place['slave']} holds the others up{at(place, 'from')}, in {cause}{f' ({span})' if span else ''}: "
        f"it is {duration(delay)} behind in a step of {duration(step)}, in {mine[since:].mean():.0%} of the steps"
    )
    figures = {
        "cause": cause,
        "span": span,
        "delay_s": delay,
        "step_s": step,
        "steps_behind": int(mine.sum()),
    }
    yield Finding("straggler", "warning", message, _ADVICE[cause], figures, **place)  # type: ignore[arg-type]


def _rotating(behind: np.ndarray, lead: np.ndarray, limits: Thresholds) -> Iterator[Finding]:
    held = behind.any(axis=0)
    if held.mean() >= limits.persistence:
        delay = float(np.median(lead.max(axis=0)[held]))
        message = (
            f"In {held.mean():.0%} of the steps some slave is about {duration(delay)} behind, "
            "but not always the same one"
        )
        advice = (
            "Even out the batches, for example by length, and look for garbage collection or logging pauses."
        )
        yield Finding("straggler", "info", message, advice, {"cause": "rotating", "delay_s": delay})


def _among_jobs(slaves: list[StepTimes], limits: Thresholds) -> Iterator[Finding]:
    """Jobs differ, so a slave is slow only if even its quick jobs take far longer than the others' usual ones."""
    usual = np.array([np.median(each.seconds[1:]) for each in slaves])
    who = int(usual.argmax())
    slow, others = slaves[who], float(usual[who] - _lead(usual[:, None])[who, 0])
    quick = float(np.quantile(slow.seconds[1:], max(1 - limits.persistence, 0)))
    if quick < limits.job_factor * others or quick - others < 5 * limits.min_ms / 1e3:
        return
    delay = float(usual[who] - others)
    cause = "loading" if slow.waited is not None and np.median(slow.waited) > delay / 2 else "compute"
    unit = max(slow.phases, key=lambda name: np.median(slow.phases[name].seconds), default=None)
    message = (
        f"{slow.slave} takes {duration(usual[who])} for a job, {times(usual[who] / others)} as long as the "
        f"others, in {cause}{f' ({unit})' if unit else ''}"
    )
    figures = {"cause": cause, "span": unit, "delay_s": delay, "step_s": float(usual[who])}
    yield Finding(
        "straggler", "warning", message, _ADVICE[cause], figures, slow.slave, unit, job=int(slow.number[0])
    )


RULE = Rule("straggler", Thresholds, check)
