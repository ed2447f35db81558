"""`Routine`: the short way through the steps of a training in which nothing happens but the usual."""

from collections.abc import Callable
from operator import is_
from time import perf_counter
from typing import Any

from metricsunits.integrations.torch.gradients import GradientGroup
from metricsunits.integrations.torch.groups import can_change_in_place
from metricsunits.integrations.torch.optimizers import Optimizers
from metricsunits.integrations.torch.probes.probes import Probes
from metricsunits.loop.frameworks import Watched


class Routine:
    """One optimizer steps once, with no closure and no loss scaler, on CPU tensors whose forms stay the same.

    On a small model most of a step's cost is Python, and most of that finds out that there is nothing else to do.
    This asks only whether the step is like the last, and records the rows that the long way would. At the first
    doubt it records nothing, and `end` brings the other parts up to date, so that they take over in mid-step.
    """

    def __init__(
        self,
        watched: Watched,
        optimizers: Optimizers,
        gradients: GradientGroup,
        probes: Probes | None,
        read_weights: Callable[[int], bool],
    ) -> None:
        self._recording, self._cadence = watched.recording, watched.cadence
        self._cost, self._waiting = watched.recording.cost, watched.recording.transfer.waiting
        self._optimizers, self._scalers, self._rows = optimizers, optimizers.scalers, optimizers.rows
        self._gradients, self._probes, self._read_weights = gradients, probes, read_weights
        (self._optimizer,) = optimizers
        self._sizes = self._count_members()
        self._settings: list[Any] = []  # Those of all groups, as they were last seen.
        self._lr: float | None = None
        self._began = self._updated = self._closed = watched.recording.step
        self._last: float = self._began + (
            probes.steps_until_due(self._optimizer) if probes else float("inf")
        )
        self._is_over = False
        optimizers.routine = self

    @property
    def steps(self) -> int:
        return self._closed - self._began

    def update(self, optimizer: Any) -> bool:
        """In place of the optimizer's hook. Whether that is dealt with."""
        began, recording = perf_counter(), self._recording
        step = recording.step
        try:
            is_done = (
                optimizer is self._optimizer
                and self._updated == self._closed == step - 1 < self._last
                and self._cadence.every == 1
                and not self._waiting
                and recording.active
                and getattr(optimizer, "found_inf", None) is getattr(optimizer, "grad_scale", None) is None
                and self._sizes == self._count_members()
                and (self._has_same_settings() or self._follow_settings())
                and self._scalers.calling_scale() is None
                and self._gradients.read_known(step)
            )
        except Exception:  # The long way meets it too, and puts it on record.
            return False
        if is_done:
            self._updated = step
        self._cost.seconds += perf_counter() - began
        return is_done

    def _has_same_settings(self) -> bool:
        settings: list[Any] = []
        for group in self._optimizer.param_groups:
            settings += group.values()
        return len(settings) == len(self._settings) and all(map(is_, settings, self._settings))

    def _count_members(self) -> list[int]:
        sizes = []
        for group in self._optimizer.param_groups:
            sizes.append(len(group["params"]))
        return sizes

    def _follow_settings(self) -> bool:
        """As a scheduler changes them."""
        groups = self._optimizer.param_groups
        rates = [group["lr"] for group in groups if group.get("lr") is not None]
        if any(map(can_change_in_place, groups)) or not all(isinstance(each, int | float) for each in rates):
            return False
        self._optimizers.groups.read(self._optimizer)
        self._lr = float(max(rates)) if rates else None
        self._settings = [each for group in groups for each in group.values()]
        return True

    def close(self, step: int) -> bool:
        """In place of the end of the step. Whether that is dealt with."""
        try:
            is_usual = self._updated == step and not self._waiting and self._sizes == self._count_members()
        except Exception:
            return False
        if self._is_over or not is_usual or not self._read_weights(step):
            return False
        self._rows.append(
            {"step": step, "stepped": True, "skipped": False, "lr": self._lr, "loss_scale": None}
        )
        self._closed = step
        if step == self._last:  # The probes must know by the next backward pass.
            self.end()
        return True

    def end(self) -> None:
        if self._is_over:
            return
        self._is_over, self._optimizers.routine = True, None
        for step in range(max(self._updated - 1, self._began + 1), self._updated + 1):
            self._cadence.update(step)
        if self._closed < self._updated == self._recording.step:
            self._optimizers.has_stepped(self._optimizer, [] if self._lr is None else [self._lr])
        if self._probes:
            self._probes.catch_up(self._optimizer, steps=self.steps, updates=self._updated - self._began)
