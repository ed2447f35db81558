"""Which tensors a target holds, checked on each step with no Python per tensor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import attrgetter, is_, itemgetter
from typing import Any, NamedTuple

import numpy as np

from metricsunits.integrations.torch.placement import Placements, is_distributed, local_part
from metricsunits.kernels.native.records import ITEMSIZES
from metricsunits.loop.selection import Selection, spellings, split
from metricsunits.loop.tree import Place, Tree, is_torch
from metricsunits.recording.arrays import Name
from metricsunits.recording.transfer import is_remote

_TENSOR_TRAITS = attrgetter("dtype", "shape", "requires_grad", "is_cpu")
_ARRAY_TRAITS = attrgetter("dtype", "shape")

# A graph's sparse adjacency matrix, made dense, can be larger than the machine's memory.
MOST_SPREAD = 1 << 26


class Parameter(NamedTuple):
    name: Name  # Of its gradient.
    tensor: Any


def too_spread(value: Any) -> str | None:
    """Why a sparse or broadcast value must not be written out in full, or None if it may."""
    if math.prod(value.shape) <= MOST_SPREAD:
        return None
    strides: tuple[int, ...] | None
    if isinstance(value, np.ndarray):
        strides = value.strides
    else:
        strides = value.stride() if str(value.layout) == "torch.strided" else None
    if strides is None or any(n > 1 and not stride for n, stride in zip(value.shape, strides, strict=False)):
        return f"is {'broadcast' if strides else 'sparse'} and stands for over {MOST_SPREAD:,} elements"
    return None


def _picker(positions: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Inventory:
    """The chosen tensors of `target`, for as long as `weights` finds nothing changed.

    It holds on to modules and parameters only: a buffer or an array may be new on each step, and carry a graph.
    """

    def __init__(
        self,
        target: Any,
        selection: Selection,
        placements: Placements,
        optimized: set[int] | None,
        before: Inventory | None,
    ) -> None:
        self.tree = Tree(target)
        self.all_names: list[str] = []  # Whatever a pattern could match.
        self.parameters: list[Parameter] = []
        self.descriptions: dict[Name, dict[str, Any]] = {}  # Rows of the table `tensors`.
        self.refused: dict[str, str] = {}
        self.plain = True  # Whether the fused kernel can take every value as it is.
        self.lazy = False
        self._shards: dict[str, Any] = {}
        self._stand_ins: dict[int, Any] = {}
        self._placements, self._optimized = placements, optimized
        placements.learn(module for _, module in self.tree.modules)
        values = self.tree.values()
        if values is None:
            raise RuntimeError("the target changed while it was being read")
        self._kinds = list(map(type, values))
        self._keep_shards(values, before)
        fixed = [at for at, place in enumerate(self.tree.places) if place.role in ("branch", "parameter")]
        weights: dict[Name, int] = {}
        described = []
        for at, names in self._distinct(values).items():
            place, value = self.tree.places[at], values[at]
            gradients = [f"{name}.grad" for name in names]
            self.all_names += names + gradients * (place.role == "parameter" or is_torch(value, "Tensor"))
            as_weight, as_gradient = selection.takes(names), selection.takes(names + gradients)
            if value is None or not (as_weight or as_gradient) or not self._describe(place, value):
                continue
            described.append(at)
            unit, attr = name = split(place.path)
            if as_weight:
                weights[name] = at
            if self.descriptions[name]["role"] == "parameter":
                fixed.append(at)
                if as_gradient:
                    self.parameters.append(Parameter((unit, f"{attr}.grad"), value))
        self.names = tuple(weights)
        self._pick_weights = _picker(list(weights.values()))
        self._pick_fixed = _picker(sorted(set(fixed)))
        self._pick_tensors = _picker([at for at in described if is_torch(values[at], "Tensor")])
        self._pick_arrays = _picker([at for at in described if isinstance(values[at], np.ndarray)])
        self._fixed = self._pick_fixed(values)
        self._traits = self._traits_of(values)

    def weights(self, *, check: bool = True) -> Sequence[Any] | None:
        """The values of `names`, or None if it takes a new inventory to say."""
        values = self.tree.values()
        if values is None or (check and list(map(type, values)) != self._kinds):
            return None
        for at, shard in self._stand_ins.items():
            values[at] = shard
        if check and not (
            all(map(is_, self._pick_fixed(values), self._fixed)) and self._traits_of(values) == self._traits
        ):
            return None
        return self._pick_weights(values)

    def _traits_of(self, values: list[Any]) -> list[Any]:
        return [
            *map(_TENSOR_TRAITS, self._pick_tensors(values)),
            *map(_ARRAY_TRAITS, self._pick_arrays(values)),
        ]

    def _keep_shards(self, values: list[Any], before: Inventory | None) -> None:
        """After a forward pass alone, FSDP leaves gathered copies in place of the shards that are trained."""
        gathers = any(is_torch(each, "FSDPModule", "torch.distributed.fsdp") for _, each in self.tree.modules)
        for at, place in enumerate(self.tree.places if gathers else ()):
            if is_distributed(values[at]):
                self._shards[place.path] = values[at]
            if (
                before
                and place.path in before._shards
                and _is_gathered(values[at], before._shards[place.path])
            ):
                values[at] = self._stand_ins[at] = self._shards[place.path] = before._shards[place.path]

    def _distinct(self, values: list[Any]) -> dict[int, list[str]]:
        """The place of each value, with all its names. Plain arrays under two keys are two things."""
        found: dict[int, list[str]] = {}
        first: dict[int, int] = {}
        for at, (place, value) in enumerate(zip(self.tree.places, values, strict=True)):
            if place.role != "branch" and (value is not None or place.owner is None):
                can_tie = place.owner is not None or is_torch(value, "Parameter", "torch.nn")
                home = first.setdefault(id(value), at) if can_tie else at
                found.setdefault(home, []).extend(spellings([place.path]))
        return found

    def _describe(self, place: Place, value: Any) -> bool:
        """Enter `value` in `descriptions`, if it can be measured."""
        if is_torch(value, "UninitializedTensorMixin", "torch.nn.parameter"):
            self.lazy = True  # Its class changes when it gets a shape.
            return False
        name, tensor = split(place.path), is_torch(value, "Tensor")
        if isinstance(value, np.generic | int | float):
            value = np.asarray(value)
        if not (tensor or isinstance(value, np.ndarray)):
            self.refused[place.path] = f"is a {type(value).__name__}, not an array or a module"
            return False
        dtype = str(value.dtype).removeprefix("torch.") if tensor else value.dtype.name
        if dtype not in ITEMSIZES or (tensor and value.is_nested):
            self.refused[place.path] = (
                f"has dtype {dtype}" if dtype not in ITEMSIZES else "is a nested tensor"
            )
            return False
        if why := too_spread(local_part(value)):
            self.refused[place.path] = why
            return False
        if name in self.descriptions:
            self.refused[place.path] = f"would be a second {'.'.join(name)}"
            return False
        trainable = tensor and value.requires_grad and value.is_leaf
        learned = place.role == "array" and (trainable or is_torch(value, "Parameter", "torch.nn"))
        placement = self._placements.of(value)
        self.plain &= not (is_distributed(value) or is_remote(value))
        self.descriptions[name] = {
            "role": "parameter" if learned else place.role,
            "dtype": dtype,
            "shape": str(placement.shape or tuple(value.shape)),
            "module": None if place.owner is None else _class_name(place.owner),
            "trainable": trainable,
            "optimized": None if self._optimized is None else id(value) in self._optimized,
            "placement": placement.kind,
            "shard": placement.shard,
        }
        return True


def _is_gathered(value: Any, shard: Any) -> bool:
    if value is shard or not is_torch(value, "Parameter", "torch.nn") or value.shape != shard.shape:
        return False
    return not is_distributed(value) or value.device_mesh.ndim < shard.device_mesh.ndim


def _class_name(module: Any) -> str:
    """FSDP and TorchScript put a class of their own in place of the user's."""
    if is_torch(module, "FSDPModule", "torch.distributed.fsdp"):
        return type(module).__name__.removeprefix("FSDP")
    return str(
        module.original_name
        if is_torch(module, "RecursiveScriptModule", "torch.jit")
        else type(module).__name__
    )
