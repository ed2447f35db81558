"""Reading gradients: as the optimizers step, or with none at the end of the step."""

from collections import defaultdict
from operator import attrgetter
from typing import Any

from metricsunits.errors import UsageError
from metricsunits.integrations.torch.placement import is_distributed, local_part
from metricsunits.recording.arrays import ArrayRecorder, Name
from metricsunits.recording.recording import Recording

_GRADIENT = attrgetter("grad")


class GradientGroup:
    """Parameters whose gradients are read together, at most once a step."""

    def __init__(self, recording: Recording) -> None:
        self._recorder = ArrayRecorder(recording, recording.outbox("gradients"))
        self._last_step: int | None = None
        self.assign({}, plain=True)

    def assign(self, parameters: dict[Name, Any], plain: bool) -> None:
        self._names, self._tensors, self._plain = tuple(parameters), list(parameters.values()), plain

    def read(self, step: int, scale: Any = None, unless: Any = None) -> None:
        if step == self._last_step or not self._tensors:
            return
        self._last_step = step
        gradients, unreduced = list(map(_GRADIENT, self._tensors)), None
        for at, gradient in enumerate(() if self._plain else gradients):
            gradients[at] = local_part(gradient)
            # A rank's term of a sum would pass for a replica that has drifted.
            if is_distributed(gradient) and gradient.placements != self._tensors[at].placements:
                gradients[at], unreduced = None, unreduced or ".".join(self._names[at])
        self._recorder.measure(step, self._names, gradients, on_host=self._plain, scale=scale, unless=unless)
        if unreduced:
            raise UsageError(
                f"{unreduced} is placed unlike its parameter, so only a collective could read it"
            )


class Gradients:
    """A group for each optimizer, by its number, and `rest` for the parameters that are in none."""

    def __init__(self, recording: Recording) -> None:
        self.of_optimizer: dict[int, GradientGroup] = defaultdict(lambda: GradientGroup(recording))
        self.rest = GradientGroup(recording)

    def assign(self, parameters: dict[Name, Any], members: list[set[int]], plain: bool) -> None:
        """`members` holds the ids of each optimizer's parameters. One in several goes with the first."""
        left = dict(parameters)
        for number, identities in enumerate(members):
            own = [name for name, tensor in left.items() if id(tensor) in identities]
            self.of_optimizer[number].assign({name: left.pop(name) for name in own}, plain)
        self.rest.assign(left, plain)
