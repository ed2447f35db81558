"""Reading gradients: when the user asks, else as the optimizers step, or with none at the end of the step."""

from collections.abc import Callable, Sequence, Set
from operator import attrgetter
from typing import Any, NamedTuple

from metricsunits.kernels.forms import Unmeasurable
from metricsunits.kernels.meter import Measured
from metricsunits.recording.arrays import ArrayRecorder, Name
from metricsunits.recording.recording import Recording
from metricsunits.store.gaps import Gap, Reason

_GRADIENT = attrgetter("grad")


class _Early(NamedTuple):
    """Gradients that were read before it was known whether a loss scaler would skip their update."""

    step: int
    names: tuple[Name, ...]
    results: list[Measured]
    gaps: list[Gap]
    is_unscaled: bool


class GradientGroup:
    """Parameters whose gradients are read together, at most once a step."""

    def __init__(self, recording: Recording, gradient_of: Callable[[Any], Any]) -> None:
        self._gradient_of = gradient_of
        self._recorder = ArrayRecorder(recording, recording.outbox("gradients"))
        self.last_step: int | None = None
        self._early: _Early | None = None
        self.assign({}, plain=True)

    def assign(self, parameters: dict[Name, Any], plain: bool) -> None:
        self.names, self._tensors, self._plain = tuple(parameters), list(parameters.values()), plain

    def read_early(self, step: int, is_unscaled: bool) -> None:
        """The rows wait for `read` or `settle`. A later call in the same step replaces them."""
        if step != self.last_step and self._tensors:
            self._early = early = _Early(step, self.names, [], [], is_unscaled)
            gradients = self._gradients(early.gaps.append)
            self._recorder.measure(
                step, self.names, gradients, on_host=self._plain, deliver=early.results.append
            )

    def hold(self, step: int) -> None:
        """`read_early`, unless that was called."""
        if not (self._early and self._early.step == step):
            self.read_early(step, is_unscaled=False)

    def read(self, step: int, scale: Any = None, loss_scale: Any = None, unless: Any = None) -> None:
        """The gradients are now multiplied by `scale`. Until a scaler unscaled them, it was `loss_scale`."""
        if self._early and self._early.step == step:
            self.settle(loss_scale, unless)
        elif step != self.last_step and self._tensors:
            self.last_step = step
            gradients = self._gradients(self._report)
            self._recorder.measure(
                step, self.names, gradients, on_host=self._plain, scale=scale, unless=unless
            )

    def read_known(self, step: int) -> bool:
        """A quicker `read`, for gradients that are not scaled and have the forms of the last. Whether it was done."""
        gradients, before = tuple(map(_GRADIENT, self._tensors)), self.last_step
        self.last_step = step  # First, so that not even Ctrl-C can have them recorded twice.
        if step != before and self._recorder.measure_known(step, self.names, gradients):
            return True
        self.last_step = before
        return False

    def settle(self, loss_scale: Any, unless: Any) -> None:
        """Record the gradients that were read early."""
        early, self._early = self._early, None
        if early is None:
            return
        self.last_step = early.step
        for gap in early.gaps:
            self._report(gap)

        def queue(here: list[Any]) -> None:
            for measured in early.results:
                self._recorder.queue(early.step, early.names, measured, *here)

        self._recorder.recording.transfer.in_turn([None if early.is_unscaled else loss_scale, unless], queue)

    def _report(self, gap: Gap) -> None:
        self._recorder.recording.guard.report(gap, "unreadable gradients")

    def _gradients(self, on_gap: Callable[[Gap], None]) -> Sequence[Any]:
        if self._plain:
            return tuple(map(_GRADIENT, self._tensors))
        gradients = [None] * len(self._tensors)
        for at, tensor in enumerate(self._tensors):
            try:
                gradients[at] = self._gradient_of(tensor)
            except Unmeasurable as why:
                name = ".".join(self.names[at])
                on_gap(Gap(name, Reason.UNSEEN, f"{name} {why}", "arrays"))
        return gradients


class Gradients:
    """The parameters, in a group for each set of optimizers that some are in."""

    def __init__(self, recording: Recording, gradient_of: Callable[[Any], Any]) -> None:
        """`gradient_of` gives this rank's part of a parameter's gradient, or raises `Unmeasurable`."""
        self._recording, self._gradient_of = recording, gradient_of
        self._groups: dict[frozenset[int], GradientGroup] = {}
        self._has_early = False  # Whether some may be waiting for `settle`.

    def assign(self, parameters: dict[Name, Any], members: dict[int, set[int]], plain: bool) -> None:
        """`members` holds the ids of each optimizer's parameters."""
        last_read = {name: group.last_step or 0 for group in self._groups.values() for name in group.names}
        sorted_out: dict[frozenset[int], dict[Name, Any]] = {}
        for name, tensor in parameters.items():
            owners = frozenset(key for key, own in members.items() if id(tensor) in own)
            sorted_out.setdefault(owners, {})[name] = tensor
        ordered = sorted(sorted_out, key=lambda owners: not owners)
        self._groups = {
            owners: self._groups.get(owners) or GradientGroup(self._recording, self._gradient_of)
            for owners in ordered
        }
        for owners, group in self._groups.items():
            group.assign(sorted_out[owners], plain)
            group.last_step = max(last_read.get(name, 0) for name in group.names)

    def read(
        self, step: int, key: int | None = None, scale: Any = None, loss_scale: Any = None, unless: Any = None
    ) -> None:
        """Those of the optimizer `key`, and those that are in none."""
        for owners, group in self._groups.items():
            if key in owners or not owners:
                self._recording.guard.call(
                    "gradients",
                    "arrays",
                    group.read,
                    step,
                    scale if owners else loss_scale,
                    loss_scale,
                    unless,
                )

    def only_group(self, step: int) -> GradientGroup | None:
        """If there is just one, and it was read in `step`."""
        groups = list(self._groups.values())
        return groups[0] if len(groups) == 1 and groups[0].last_step == step else None

    def hold(self, step: int, key: int) -> None:
        """Measure now what `read` is to record for the optimizer `key`."""
        self._has_early = True
        for owners, group in self._groups.items():
            if key in owners or not owners:
                self._recording.guard.call("gradients", "arrays", group.hold, step)

    def read_early(self, step: int, is_unscaled: Callable[[int], bool], unfinished: Set[int]) -> None:
        """All but those of the `unfinished` optimizers. `is_unscaled` tells of an id whether a scaler has unscaled."""
        self._has_early = True
        for owners, group in self._groups.items():
            if owners.isdisjoint(unfinished):
                self._recording.guard.call(
                    "gradients", "arrays", group.read_early, step, any(map(is_unscaled, owners))
                )

    def settle(self, loss_scale: Any, skipped: bool) -> None:
        """At the end of a step: those that were read early, and whose optimizer did not step.

        If another one did, they are left over from an earlier update, or made by a loss that is not theirs.
        """
        if not self._has_early:
            return
        self._has_early = False
        others_stepped = any(group.last_step == self._recording.step for group in self._groups.values())
        for group in self._groups.values():
            group.settle(loss_scale, skipped or others_stepped)
