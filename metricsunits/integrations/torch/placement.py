"""Whether other ranks hold the same tensor, another part of it, or one of their own."""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from metricsunits.loop.tree import is_torch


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


def is_distributed(value: object) -> bool:
    return is_torch(value, "DTensor", "torch.distributed.tensor._api") or is_torch(
        value, "DTensor", "torch.distributed._tensor.api"
    )


def local_part(value: Any) -> Any:
    """This rank's part of a DTensor. Most of its own methods may call a collective."""
    return value._local_tensor if is_distributed(value) else value


def _world_size() -> int:
    distributed = sys.modules.get("torch.distributed")
    running = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if distributed and running else 0


class Placements:
    def __init__(self) -> None:
        self._wrappers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._by_id: dict[int, Placement] = {}

    def find_wrappers(self) -> bool:
        """Look for DistributedDataParallel around the target, as users often pass the bare model. True if new."""
        known = len(self._wrappers)
        if _world_size():
            self._wrappers.update(instances_of(sys.modules["torch"].nn.parallel.DistributedDataParallel))
        return len(self._wrappers) != known

    def learn(self, modules: Iterable[Any]) -> None:
        self._by_id = {}
        for module in (*self._wrappers, *modules):
            if is_torch(module, "DistributedDataParallel", "torch.nn.parallel"):
                self._learn_replicas(module)
            elif is_torch(module, "FullyShardedDataParallel", "torch.distributed.fsdp") and module._handle:
                self._learn_flat_shards(module)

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
