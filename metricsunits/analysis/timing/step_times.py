"""Where each slave's time went, step by step, from the table `spans`."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricsunits.query.attempts import current
from metricsunits.query.grouping import codes_of
from metricsunits.query.results import Results

_COLLECTIVE = re.compile(
    r"all[_ -]?(reduce|gather|to[_ -]?all)|reduce[_ -]?scatter|nccl|rccl|gloo|barrier|(^|[^a-z])(sync|comm)([^a-z]|$)",
    re.I,
)
_PROFILER_STEP = re.compile(r"ProfilerStep#(\d{1,18})$")
_MOST_PHASES = 32


@dataclass(frozen=True)
class Phase:
    """The spans of one name: their seconds in each step, and when the last of them ended."""

    seconds: np.ndarray
    end_ns: np.ndarray


@dataclass(frozen=True)
class StepTimes:
    """One slave. Each array has a value per step, or per job where the slave worked on jobs."""

    slave: str | None
    in_jobs: bool
    number: np.ndarray
    seconds: np.ndarray
    waited: np.ndarray | None  # For the loader; None where no wait was recorded.
    first_batch: np.ndarray  # Whether the step holds the first wait of an attempt.
    collective: np.ndarray | None  # In all-reduce and the like; None where none was recorded.
    phases: dict[str, Phase]


@dataclass(frozen=True)
class _Spans:
    """Closed spans, by start. `name` indexes `names`."""

    start: np.ndarray
    end: np.ndarray
    name: np.ndarray
    names: list[Any]

    def __getitem__(self, rows: np.ndarray) -> "_Spans":
        return _Spans(self.start[rows], self.end[rows], self.name[rows], self.names)

    def covered(self, edges: np.ndarray) -> np.ndarray:
        """The seconds that at least one of the spans covers, before each of the times `edges`."""
        if not len(self.start):
            return np.zeros(len(edges))
        reach = np.maximum.accumulate(self.end)
        fresh = reach - np.maximum(self.start, np.concatenate([self.start[:1], reach[:-1]]))
        last = np.searchsorted(self.start, edges, "right") - 1
        return np.where(last < 0, 0, np.cumsum(fresh)[last] - np.maximum(reach[last] - edges, 0)) / 1e9


def step_times(results: Results) -> list[StepTimes]:
    """The slaves that have spans of steps, or of units within jobs."""
    wanted = ["slave", "attempt", "job", "step", "lane", "name", "kind", "start_ns", "end_ns"]
    rows = current(results, "spans", wanted, encoded=True)
    (slave, slaves), (lane, _), (name, names), (kind, kinds) = (
        codes_of(rows[column]) for column in ("slave", "lane", "name", "kind")
    )
    attempt, job, step, start, end = (
        rows[column].fill_null(-1).to_numpy() for column in ("attempt", "job", "step", "start_ns", "end_ns")
    )
    closed = np.flatnonzero(rows["start_ns"].is_valid().to_numpy() & rows["end_ns"].is_valid().to_numpy())
    closed = closed[end[closed] >= start[closed]]
    closed = closed[np.lexsort((start[closed], slave[closed]))]

    def of_kind(*chosen: str | None) -> np.ndarray:
        return np.array([each in chosen for each in kinds])[kind]

    def named(test: Any) -> np.ndarray:
        return np.array([bool(test(each or "")) for each in names])[name]

    numbered = np.array([int(m[1]) if (m := _PROFILER_STEP.match(each or "")) else -1 for each in names])[
        name
    ]
    on_host = ~of_kind("gpu_user_annotation")
    is_step = of_kind("step") | ((numbered >= 0) & on_host)
    step = np.where(step >= 0, step, numbered)
    is_wait = of_kind("wait") & ~named(lambda each: each == "waiting for master")
    is_wait |= named(lambda each: each.startswith("enumerate(DataLoader)")) & on_host
    is_collective = named(_COLLECTIVE.search) & ~is_step & ~of_kind("load")
    is_unit = of_kind("unit") & (job >= 0)
    is_phase = ~(is_step | is_wait | is_collective) & of_kind("span", "user_annotation", None)
    spans = _Spans(start, end, name, names)

    found = []
    for mine in np.split(closed, np.flatnonzero(np.diff(slave[closed])) + 1):
        steps, waits = mine[is_step[mine]], mine[is_wait[mine]]
        if len(steps):
            number = step[steps] if (step[steps] >= 0).all() else np.arange(1, len(steps) + 1)
            number, first = np.unique(number, return_index=True)  # A GPU's lane may repeat a step.
            steps = steps[first]
            begins, ends = start[steps], end[steps]
            seconds = (ends - begins) / 1e9
            # A wait just before a step belongs to it too.
            since = np.minimum(begins, np.concatenate([start[mine[:1]], ends[:-1]]))
            before, at_start, at_end = (spans[waits].covered(edges) for edges in (since, begins, ends))
            seconds, waited = seconds + at_start - before, at_end - before
            phases = _phases(spans[mine[is_phase[mine] & np.isin(lane[mine], lane[steps])]], begins, ends)
        elif len(units := mine[is_unit[mine]]):
            number, index = np.unique(job[units], return_inverse=True)
            begins, ends = np.full(len(number), end.max()), np.full(len(number), start.min())
            np.minimum.at(begins, index, start[units])
            np.maximum.at(ends, index, end[units])
            seconds, waited = (ends - begins) / 1e9, spans[waits].covered(ends) - spans[waits].covered(begins)
            phases = _phases(spans[units], begins, ends)
        else:
            continue
        first_batch = np.zeros(len(number), bool)
        for wait in waits[np.unique(attempt[waits], return_index=True)[1]]:
            first_batch[np.argmax(ends > start[wait])] = True
        shared = spans[mine[is_collective[mine]]]
        found.append(
            StepTimes(
                slave=slaves[slave[mine[0]]],
                in_jobs=not len(steps),
                number=number,
                seconds=seconds,
                waited=waited if len(waits) else None,
                first_batch=first_batch,
                collective=shared.covered(ends) - shared.covered(begins) if len(shared.start) else None,
                phases=phases,
            )
        )
    return found


def _phases(spans: _Spans, begins: np.ndarray, ends: np.ndarray) -> dict[str, Phase]:
    """The names that took the most time."""
    totals = np.bincount(spans.name, spans.end - spans.start)
    phases = {}
    for code in np.argsort(-totals)[: min(_MOST_PHASES, np.count_nonzero(totals))]:
        mine = spans[spans.name == code]
        last = np.maximum(np.searchsorted(mine.start, ends) - 1, 0)
        phases[spans.names[code] or "unnamed"] = Phase(
            mine.covered(ends) - mine.covered(begins), mine.end[last]
        )
    return phases
