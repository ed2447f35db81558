"""`Looks`: the table `probes`, as the rules read it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from metricsunits.diagnosis.evidence import Evidence
from metricsunits.diagnosis.findings import STALLING, NotChecked
from metricsunits.diagnosis.training.curves import median
from metricsunits.diagnosis.training.training import Training, leading
from metricsunits.query.attempts import current
from metricsunits.store.probes import PROBES, Operation, Probe
from metricsunits.store.sources import Filter
from metricsunits.store.tables import types_of

# The rules that see what a fault in the model or in the loop does to learning.
POOR_LEARNING = (*STALLING, "vanishing", "dead-units", "saturated-units")
FEWEST = 3  # Looks that must agree.
_COLUMNS = ["slave", "name", "unit", "key", "step", "value"]


class Seen(NamedTuple):
    """One name's values at one place, in the order of their steps."""

    slave: str | None
    unit: str
    key: Operation | None
    steps: np.ndarray
    values: np.ndarray

    @property
    def late(self) -> float:
        """The median of the last few values that are finite."""
        return median(self.values[np.isfinite(self.values)][-FEWEST:])

    @property
    def usual(self) -> float:
        return median(self.values[np.isfinite(self.values)])

    def place(self, row: int = 0) -> dict[str, Any]:
        return {"slave": self.slave, "unit": self.unit, "step": int(self.steps[row])}

    def start_of_last(self, holds: np.ndarray) -> int:
        """The row from which `holds` is true to the end, or else the last."""
        return min(int(np.flatnonzero(~holds).max(initial=-1)) + 1, len(holds) - 1)


def read(evidence: Evidence, **among: list[Any]) -> dict[str, list[Seen]]:
    """By name. Rows that a later release or a user wrote in other terms are left out."""
    types = types_of(evidence.results, PROBES)
    if [types.get(name) for name in ("name", "unit", "value")] != ["string", "string", "double"]:
        return {}
    table = current(evidence.results, PROBES, _COLUMNS, Filter(among=among)).sort_by("step")
    keys: dict[str | None, Operation | None] = {None: None}
    keys |= {each.value: each for each in Operation}
    rows = defaultdict(list)
    for slave, name, unit, key, step, value in zip(
        *(each.to_pylist() for each in table.columns), strict=True
    ):
        if key in keys and None not in (unit, step, value):
            rows[name, slave, unit, keys[key]].append((step, value))
    found = defaultdict(list)
    for (name, slave, unit, key), pairs in rows.items():
        steps, values = zip(*pairs, strict=True)
        found[name].append(Seen(slave, unit, key, np.array(steps), np.array(values)))
    return found


class Looks:
    """Those of the slave that stands for the training."""

    def __init__(self, evidence: Evidence) -> None:
        self.training: Training = leading(evidence)
        self._seen = read(evidence, slave=[self.training.slave])

    def __getitem__(self, name: Probe) -> list[Seen]:
        return self._seen.get(name, [])

    def lasting(self, name: Probe, least: float = 0.5) -> Iterator[Seen]:
        """The places where most of the last looks, and enough of them, gave at least that value."""
        return (each for each in self[name] if len(each.steps) >= FEWEST and each.late >= least)

    def require_all_in_sight(self) -> None:
        """For a rule to call last, so that what it did find stands."""
        if self[Probe.HIDDEN]:
            raise NotChecked(
                "checked only in part, as compiling, checkpointing, FSDP or an old PyTorch hides some layers"
            )

    @cached_property
    def error(self) -> float | None:
        """The last errors, as a share of that of a constant answer. None where that tells nothing."""
        errors = [each.late for each in self[Probe.ERROR] if np.isfinite(each.late)]
        return min(errors) if errors and not self.training.has_moving_targets else None

    @cached_property
    def is_under_way(self) -> bool:
        """Whether the training has had time to learn, so that a large error means something."""
        steps = self[Probe.NODES][0].steps
        return bool(
            (steps[-1] - steps[0]) * self.training.share_stepped >= (100 if self.training.is_running else 25)
        )

    def is_left_with(self, share: float) -> bool:
        """Whether more than this share of the error is left; for a loss of unknown form, of the first loss."""
        if not self.is_under_way or self.training.has_moving_targets:
            return False
        if self.error is not None:
            return self.error > share
        return bool(self.training.loss and 1 - self.training.loss.fall > share)


def looks_in(evidence: Evidence) -> Looks:
    """There may be none."""
    if Looks not in evidence.memo:
        evidence.memo[Looks] = Looks(evidence)
    return evidence.memo[Looks]  # type: ignore[no-any-return]


def looks_of(evidence: Evidence, needed: Probe = Probe.NODES) -> Looks:
    """Raises `NotChecked` unless they hold the name `needed`."""
    looks = looks_in(evidence)
    if not looks[needed]:
        raise NotChecked(
            "no backward pass of PyTorch was probed"
            if needed is Probe.NODES
            else "no update of a PyTorch optimizer was probed"
        )
    return looks
