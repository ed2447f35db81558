"""`TorchAdapter`: modules and tensors as `watch` sees them, and the hooks of one training."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch

from metricsunits.integrations.torch.activations import Activations
from metricsunits.integrations.torch.gradients import Gradients
from metricsunits.integrations.torch.optimizer_state import OptimizerState
from metricsunits.integrations.torch.optimizers import Optimizers
from metricsunits.integrations.torch.placement import Placements, is_distributed
from metricsunits.integrations.torch.probes.probes import Probes
from metricsunits.integrations.torch.routine import Routine
from metricsunits.integrations.torch.sharding.fsdp import is_fsdp2
from metricsunits.integrations.torch.stamps import stamp_of
from metricsunits.kernels.forms import Unmeasurable, check_spread
from metricsunits.loop.frameworks import Adapter, Description, Members, Watched
from metricsunits.recording.arrays import Name
from metricsunits.recording.naming import child_path, join
from metricsunits.store.gaps import Gap, Reason

_TRAITS = attrgetter("dtype", "shape", "requires_grad", "is_cpu")


class TorchAdapter(Adapter):
    traits: Callable[[Any], Any] = _TRAITS
    traits_beyond_form = attrgetter("requires_grad")

    def __init__(self, watched: Watched) -> None:
        super().__init__(watched)
        self._placements = Placements()
        self._gradients = Gradients(watched.recording, self._placements.gradient_of)
        self._activations = Activations(watched.recording, self._due)
        self._optimizers: Optimizers | None = None
        self._probes = Probes(watched.recording) if watched.recording.probes else None
        self._state = OptimizerState(watched.recording, watched.selection, self.describe, self._placements)
        self._parameters: set[int] = set()  # The ids of those whose gradients are recorded.
        self._has_begun = False  # Whether an inventory was ever taken.
        self._is_whole = False  # Whether there is an inventory, and no parameter in it is lazy.

    @classmethod
    def is_module(cls, value: Any) -> bool:
        return isinstance(value, torch.nn.Module)

    def untraced(self, function: Callable[..., None]) -> Callable[..., None]:
        return torch.compiler.disable(function)  # type: ignore[no-any-return]

    def members(self, path: str, module: Any) -> list[Members]:
        """The module's own dicts: `named_parameters` would walk the whole model on each step."""
        parameters, buffers, children = (
            self._placements.parameters_of(module),
            module._buffers,
            module._modules,
        )
        return [
            Members("parameter", parameters, [join(path, key) for key, _ in parameters.items()]),
            Members("buffer", buffers, [join(path, key) for key, _ in buffers.items()]),
            Members("branch", children, [child_path(path, module, key) for key, _ in children.items()]),
        ]

    def class_name(self, module: Any) -> str:
        """FSDP and TorchScript put a class of their own in place of the user's."""
        if isinstance(module, torch.jit.RecursiveScriptModule):
            return str(module.original_name)
        return type(module).__name__.removeprefix("FSDP" * is_fsdp2(module))

    def is_parameter(self, value: Any) -> bool:
        return isinstance(value, torch.nn.Parameter)

    def has_gradient(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def survey(self, modules: list[tuple[str, Any]], paths: list[str], values: list[Any]) -> dict[int, Any]:
        self._is_whole = True
        stand_ins = self._placements.survey(
            [module for _, module in modules], paths, values, list(self._optimizers or ())
        )
        self.traits = self._traits_of_pieces if self._placements.pieces else _TRAITS
        for engine in self._placements.engines:
            if engine.inner is not None and engine not in (self._optimizers or ()):
                self._follow_engine(engine)
        if self._optimizers:
            self.optimized = set[int]().union(*self._optimizers.survey().values())
        if self.watched.optimizer_state:
            self._state.survey(paths, [stand_ins.get(at, value) for at, value in enumerate(values)])
        return stand_ins

    def _traits_of_pieces(self, value: Any) -> Any:
        piece = self._placements.pieces.get(id(value))
        return piece.traits() if piece else _TRAITS(value)

    def _follow_engine(self, engine: Any) -> None:
        """Also if no optimizer was given: an engine has cleared its gradients by the end of the step."""
        optimizers = self._optimizers or self._hook_into((), None)
        optimizers.take_on_engine(engine, self._before_update)
        if self._has_begun and engine.has_updated:
            message = "deepspeed.initialize came after watch, so the engine's first gradients were not read"
            self.watched.recording.guard.report(Gap("gradients", Reason.UNSEEN, message, "arrays"))

    def describe(self, value: Any) -> Description | None:
        if not isinstance(value, torch.Tensor):
            return super().describe(value)
        if isinstance(value, torch.nn.parameter.UninitializedTensorMixin):
            self._is_whole = False  # Its class changes when it gets a shape.
            return None
        if value.is_nested:
            raise Unmeasurable("is a nested tensor")
        check_spread(part := self._placements.weight_of(value))
        kind, shard, shape = self._placements.of(value)
        piece = self._placements.pieces.get(id(value))
        leaf = piece.leaf if piece else value
        dtype, trainable = str(part.dtype).removeprefix("torch."), leaf.requires_grad and leaf.is_leaf
        wrapped = bool(piece) or is_distributed(value)
        return Description(
            dtype, tuple(value.shape) if shape is None else shape, trainable, kind, shard, wrapped
        )

    def local_part(self, value: Any) -> Any:
        return self._placements.weight_of(value)

    def stamp(self, value: Any) -> object:
        return stamp_of(value)

    def follow(self, modules: list[tuple[str, Any]], parameters: dict[Name, Any], plain: bool) -> None:
        self._gradients.assign(parameters, self._optimizers.members if self._optimizers else {}, plain)
        self._parameters, self._has_begun = set(map(id, parameters.values())), True
        if self._probes:
            # The flat parameters of FSDP 1 are in pieces with no engine.
            is_flat = bool(self._placements.pieces) and not self._placements.engines
            is_gathered = is_flat or any(is_fsdp2(module) for _, module in modules)
            self._probes.follow(modules, parameters, is_gathered=is_gathered)
        if self.watched.activations:
            self.output_names = self._activations.attach(modules, self.watched.selection)

    def hook_into(self, optimizers: Sequence[Any], scaler: Any) -> None:
        self._hook_into(optimizers, scaler)

    def _hook_into(self, optimizers: Sequence[Any], scaler: Any) -> Optimizers:
        recording = self.watched.recording
        if self._probes:
            self._probes.expects_updates = True
        self._optimizers = Optimizers(
            optimizers, scaler, self._on_update, self._is_watched, recording, self._due, self._placements
        )
        return self._optimizers

    def is_outdated(self, *, first_step: bool = False) -> bool:
        if first_step:  # The model may have been wrapped after `watch`.
            return self._placements.find_wrappers()
        return self._optimizers is not None and self._optimizers.changed()

    def _due(self) -> int | None:
        """The step in progress, or None if that is not to be recorded."""
        recording = self.watched.recording
        return recording.step if self.watched.cadence.records(recording.step) and recording.active else None

    def _is_watched(self, parameter: Any) -> bool:
        return id(parameter) in self._parameters

    def _step_of_update(self) -> int | None:
        """Gradients are final now. Gives the step, unless it is not to be recorded."""
        self.watched.cadence.update(self.watched.recording.step)
        step = self._due()
        if step is not None and (not self._is_whole or self.watched.cadence.every > 1 or self.is_outdated()):
            self.watched.refresh()
        return step

    def _before_update(self, key: int) -> None:
        if (step := self._step_of_update()) is not None:
            self._gradients.hold(step, key)

    def _on_update(self, optimizer: Any, scale: Any, loss_scale: Any, unless: Any) -> None:
        # An engine clears the gradients itself, and FSDP 1 keeps them out of sight during a pass.
        if self._probes and not self._placements.engines and not self._placements.pieces:
            self._probes.on_update(optimizer)
        if (step := self._step_of_update()) is not None:
            self._gradients.read(step, id(optimizer), scale, loss_scale, unless)

    def read_gradients(self) -> None:
        if (step := self._step_of_update()) is not None:
            optimizers = self._optimizers
            unfinished = {id(each) for each in self._placements.engines if not each.has_plain_gradients}
            self._gradients.read_early(
                step, lambda key: bool(optimizers and optimizers.scalers.has_unscaled(key)), unfinished
            )

    def close_step(self, step: int) -> None:
        guard, record = self.watched.recording.guard, self.watched.cadence.records(step)
        if self._probes:
            self._probes.close_step()
        if self._optimizers:
            guard.call(
                "updates", "updates", self._optimizers.close_step, step, record, self._gradients.settle
            )
            if record and self.watched.optimizer_state:
                guard.call("the optimizer's state", "arrays", self._state.read, step, self._optimizers)
        elif record:
            self._gradients.read(step)

    def routine(self, read_weights: Callable[[int], bool]) -> Routine | None:
        optimizers, placements = self._optimizers, self._placements
        if not (optimizers and optimizers.is_simple and self._is_whole):
            return None
        if placements.engines or placements.pieces or self.watched.optimizer_state:
            return None
        if not (gradients := self._gradients.only_group(self.watched.recording.step)):
            return None
        return Routine(self.watched, optimizers, gradients, self._probes, read_weights)

    def detach(self) -> None:
        if self._probes:
            self._probes.detach()
        self._activations.attach([], self.watched.selection)
        if self._optimizers:
            self._optimizers.detach()
        # The parts refer back to this object, so they would keep the model until a collection.
        del self._optimizers, self._gradients, self._placements, self._state
