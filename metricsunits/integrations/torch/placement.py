"""Whether other ranks hold the same tensor, another part of it, or one of their own."""

from __future__ import annotations

import gc
import sys
import weakref
from typing import Any, NamedTuple

import torch


class Placement(NamedTuple):
    kind: str = "local"
    shard: int | None = None
    shape: tuple[int, ...] | None = None  # Of the whole tensor, where the tensor itself does not know it.


def instances_of(base: type) -> list[Any]:
    """The live objects of a class that the user has no way to hand us. This reads the whole heap."""
    classes = [base]
    for known in classes:
        classes += known.__subclasses__()
    return [each for each in gc.get_referrers(*classes) if type(each) in classes]


def _is_a(value: object, module: str, kind: str) -> bool:
    """`isinstance` for a class of `torch.distributed`, which is slow to import and so is not imported for this."""
    return isinstance(value, getattr(sys.modules.get(f"torch.distributed.{module}"), kind, ()))


def is_distributed(value: object) -> bool:
    return _is_a(value, "tensor", "DTensor") or _is_a(value, "_tensor.api", "DTensor")


def is_fsdp2(module: object) -> bool:
    return _is_a(module, "fsdp", "FSDPModule")


def local_part(value: Any) -> Any:
    """This rank's part of a DTensor. Most of its own methods may call a collective."""
    return value._local_tensor if is_distributed(value) else value


def _world_size() -> int:
    running = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() if running else 0


def _is_gathered(value: Any, shard: Any) -> bool:
    if value is shard or not isinstance(value, torch.nn.Parameter) or value.shape != shard.shape:
        return False
    return not is_distributed(value) or value.device_mesh.ndim < shard.device_mesh.ndim


class Placements:
    def __init__(self) -> None:
        self._wrappers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._by_id: dict[int, Placement] = {}
        self._shards: dict[str, Any] = {}
        self.find_wrappers()

    def find_wrappers(self) -> bool:
        """Look for DistributedDataParallel around the target, as users often pass the bare model. True if new."""
        known = len(self._wrappers)
        if _world_size():
            self._wrappers.update(instances_of(torch.nn.parallel.DistributedDataParallel))
        return len(self._wrappers) != known

    def survey(self, modules: list[Any], paths: list[str], values: list[Any]) -> dict[int, Any]:
        """Returns, by position, the shards in whose place FSDP left gathered copies after a forward pass alone."""
        self._by_id = {}
        for module in (*self._wrappers, *modules):
            if isinstance(module, torch.nn.parallel.DistributedDataParallel):
                self._learn_replicas(module)
            elif _is_a(module, "fsdp", "FullyShardedDataParallel") and module._handle:
                self._learn_flat_shards(module)
        before, self._shards, stand_ins = self._shards, {}, {}
        for at, path in enumerate(paths if any(map(is_fsdp2, modules)) else ()):
            if path in before and _is_gathered(values[at], before[path]):
                stand_ins[at] = self._shards[path] = before[path]
            elif is_distributed(values[at]):
                self._shards[path] = values[at]
        return stand_ins

    def _learn_replicas(self, wrapper: Any) -> None:
        # Buffers stay local: each forward pass takes them apart. So do the ranks of different groups.
        if hasattr(wrapper, "parameters_to_ignore") and wrapper.process_group.size() >= _world_size():
            for name, parameter in wrapper.module.named_parameters():
                if name not in wrapper.parameters_to_ignore:
                    self._by_id[id(parameter)] = Placement("replicated")

    def _learn_flat_shards(self, wrapper: Any) -> None:
        handle = wrapper._handle
        flat = handle.flat_param
        shapes = [(flat, flat._unpadded_unsharded_size), *zip(flat._params or (), flat._shapes, strict=False)]
        kind, shard = ("sharded", handle.rank) if handle.uses_sharded_strategy else ("replicated", None)
        self._by_id |= {id(parameter): Placement(kind, shard, tuple(shape)) for parameter, shape in shapes}

    def of(self, value: Any) -> Placement:
        if not is_distributed(value):
            return self._by_id.get(id(value), Placement())
        mesh = value.device_mesh
        coordinate = mesh.get_coordinate()
        if coordinate is None or any(each.is_partial() for each in value.placements):
            return Placement()
        cuts = [axis for axis, each in enumerate(value.placements) if not each.is_replicate()]
        shard = 0
        for axis in cuts:
            shard = shard * mesh.size(axis) + coordinate[axis]
        return Placement("sharded", shard) if cuts else Placement("replicated")
