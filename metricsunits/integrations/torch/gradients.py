"""Reading gradients: as the optimizers step, or with none at the end of the step."""

from operator import attrgetter
from typing import Any

from metricsunits.integrations.torch.placement import is_distributed, local_part
from metricsunits.recording.arrays import ArrayRecorder, Name
from metricsunits.recording.recording import Recording
from metricsunits.store.gaps import Gap, Reason

_GRADIENT = attrgetter("grad")


class GradientGroup:
    """Parameters whose gradients are read together, at most once a step."""

    def __init__(self, recording: Recording) -> None:
        self._recorder = ArrayRecorder(recording, recording.outbox("gradients"))
        self.last_step: int | None = None
        self.assign({}, plain=True)

    def assign(self, parameters: dict[Name, Any], plain: bool) -> None:
        self.names, self._tensors, self._plain = tuple(parameters), list(parameters.values()), plain

    def read(self, step: int, scale: Any = None, unless: Any = None) -> None:
        if step == self.last_step or not self._tensors:
            return
        self.last_step = step
        gradients, unreduced = list(map(_GRADIENT, self._tensors)), []
        for at, gradient in enumerate(() if self._plain else gradients):
            gradients[at] = local_part(gradient)
            # A rank's term of a sum would pass for a replica that has drifted.
            if is_distributed(gradient) and gradient.placements != self._tensors[at].placements:
                gradients[at] = None
                unreduced.append(".".join(self.names[at]))
        for name in unreduced:
            message = f"{name} is placed unlike its parameter, so only a collective could read it"
            self._recorder.recording.guard.report(Gap(name, Reason.UNSEEN, message, "arrays"), "unreduced")
        self._recorder.measure(step, self.names, gradients, on_host=self._plain, scale=scale, unless=unless)


class Gradients:
    """The parameters, in a group for each set of optimizers that some are in."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._groups: dict[frozenset[int], GradientGroup] = {}

    def assign(self, parameters: dict[Name, Any], members: dict[int, set[int]], plain: bool) -> None:
        """`members` holds the ids of each optimizer's parameters."""
        last_read = {name: group.last_step or 0 for group in self._groups.values() for name in group.names}
        sorted_out: dict[frozenset[int], dict[Name, Any]] = {}
        for name, tensor in parameters.items():
            owners = frozenset(key for key, own in members.items() if id(tensor) in own)
            sorted_out.setdefault(owners, {})[name] = tensor
        ordered = sorted(sorted_out, key=lambda owners: not owners)
        self._groups = {
            owners: self._groups.get(owners) or GradientGroup(self._recording) for owners in ordered
        }
        for owners, group in self._groups.items():
            group.assign(sorted_out[owners], plain)
            group.last_step = max(last_read.get(name, 0) for name in group.names)

    def read(
        self, step: int, key: int | None = None, scale: Any = None, rest_scale: Any = None, unless: Any = None
    ) -> None:
        """Those of the optimizer `key`, and those that are in none."""
        for owners, group in self._groups.items():
            if key in owners or not owners:
                self._recording.guard.call(
                    "gradients", "arrays", group.read, step, scale if owners else rest_scale, unless
                )
