"""Finding the training's `GradScaler`, and telling from its state which steps it skipped.

A skipped step never reaches the optimizer, so from there it looks just like gradient accumulation.
"""

import sys
import weakref
from collections.abc import Container, Set
from types import FrameType
from typing import Any

from torch.amp.grad_scaler import GradScaler, OptState

from metricsunits.errors import UsageError
from metricsunits.integrations.torch.placement import instances_of

_STEP = GradScaler.step.__code__
# How many wrappers, such as a scheduler's, may lie between a scaler and our hook.
_FRAMES = 9
# At least so many are our own. Python makes an object of each frame that is looked at.
_OWN_FRAMES = 4


def scale_of(scaler: Any) -> Any:
    """Unlike `get_scale`, this does not wait for a device."""
    return scaler._init_scale if scaler._scale is None else scaler._scale.clone()


def scale_still_in(scaler: Any, optimizer: Any) -> Any:
    """What the optimizer's gradients are multiplied by now, or None."""
    if not (isinstance(scaler, GradScaler) and scaler.is_enabled()):
        return None
    while (inner := getattr(optimizer, "optimizer", optimizer)) is not optimizer:
        optimizer = inner
    state = scaler._per_optimizer_states.get(id(optimizer))
    return None if state and state["stage"] is not OptState.READY else scale_of(scaler)


class _Known:
    """A scaler at the end of the last step. `update()` replaces its states, so the old ones tell the story."""

    def __init__(self, scaler: Any) -> None:
        self.ours = False
        self.remember(scaler)

    def remember(self, scaler: Any) -> None:
        self.states, self.scale = scaler._per_optimizer_states, scale_of(scaler)
        self.counted = _stepped(self.states)

    def advance(self, scaler: Any) -> tuple[set[int], Any]:
        """The ids of the optimizers that it was asked to step since the last call, and the scale in force."""
        used, scale = _stepped(self.states) - self.counted, self.scale
        updated = self.states is not scaler._per_optimizer_states
        self.remember(scaler)
        if not updated:
            return used, self.scale
        # If the scaler was not used in this step, that `update()` belongs to the previous step, which was already
        # closed.
        return (used, scale) if used else (self.counted, self.scale)


def _stepped(states: dict[int, Any]) -> set[int]:
    return {identity for identity, state in states.items() if state["stage"] is OptState.STEPPED}


class Scalers:
    def __init__(self, given: Any, optimizers: Set[int], strangers: Container[int]) -> None:
        """Unless one is `given`, scalers are looked for among the live objects.

        The others are live views of the ids of the watched optimizers, and of those known to step other parameters.
        """
        if given is not None and not isinstance(given, GradScaler):
            raise UsageError(f"watch: scaler takes a torch GradScaler, not a {type(given).__name__}")
        self._given = given
        self._strangers = strangers
        self._identities = optimizers
        self._known: weakref.WeakKeyDictionary[Any, _Known] = weakref.WeakKeyDictionary()
        for scaler in self._find_new():
            self._known[scaler].ours = scaler is given
        self._has_been_asked = False
        self._may_search = True  # Once, for a scaler made after `watch`, and again whenever ours is gone.

    def _find_new(self) -> list[Any]:
        found = instances_of(GradScaler) if self._given is None else [self._given]
        new = [each for each in found if each.is_enabled() and each not in self._known]
        self._known.update({scaler: _Known(scaler) for scaler in new})
        return new

    @property
    def knows_any(self) -> bool:
        return bool(self._known)

    def has_unscaled(self, optimizer: int) -> bool:
        """Whether `unscale_` was called for the optimizer with this id, since the last `update`."""
        if not self._has_been_asked:  # One that was made after `watch` has not stepped yet.
            self._has_been_asked = True
            self._find_new()
        states = (scaler._per_optimizer_states.get(optimizer) for scaler in list(self._known))
        return any(state and state["stage"] is not OptState.READY for state in states)

    def calling_scale(self) -> Any:
        """From an optimizer's hook: the scale of the scaler that is stepping it, or None."""
        frame: FrameType | None = sys._getframe(_OWN_FRAMES)
        left = _FRAMES
        while frame and left:
            if frame.f_code is _STEP and (scaler := frame.f_locals["self"]).is_enabled():
                known = self._known.get(scaler) or self._known.setdefault(scaler, _Known(scaler))
                known.scale = scale_of(scaler)
                return known.scale
            frame, left = frame.f_back, left - 1
        return None

    def close_step(self, called: Set[int]) -> tuple[bool, Any]:
        """Whether an optimizer was kept from stepping, given the ids of those that ran, and the step's scale."""
        skipped, scale = False, None
        for scaler, known in list(self._known.items()) if self._known else ():
            used, in_force = known.advance(scaler)
            # A new optimizer cannot be noticed while the scaler skips its steps.
            newcomers = (
                {each for each in used if each not in self._strangers} if known.ours and not called else set()
            )
            used = (used & self._identities) | newcomers
            known.ours |= bool(used)
            skipped |= not used <= called
            scale = in_force if used or (known.ours and scale is None) else scale
        if scale is not None:
            self._may_search = True
        elif self._may_search and not called:
            self._may_search = False
            for scaler in self._find_new():
                if self._known[scaler].counted & self._identities or scaler.get_scale() < scaler._init_scale:
                    skipped, scale, self._known[scaler].ours = True, scaler._init_scale, True
        return skipped, scale
