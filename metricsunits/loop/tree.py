"""Walking a target once, so that later steps can read it without walking."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from metricsunits.graph.array import Array

# Where torch.compile, FSDP and activation checkpointing keep the module that they wrap.
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PREFIXES = tuple(f"{name}." for name in ("module", *_WRAPPED))


def is_torch(value: object, kind: str, module: str = "torch") -> bool:
    """`isinstance` for a class of PyTorch, which is not imported for the asking."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def is_module(value: object) -> bool:
    return is_torch(value, "Module", "torch.nn")


class Place(NamedTuple):
    """Something that holds one value on each step."""

    path: str
    owner: Any  # The module whose parameter or buffer this is, or None in a mapping.
    role: str  # `parameter`, `buffer`, `array`, or `branch` for a module or a mapping.


class Tree:
    """The places of `target` as they are now. `values()` reads all of them, in the order of `places`."""

    def __init__(self, target: Any) -> None:
        self.modules: list[tuple[str, Any]] = []  # Wrappers too, under the path of what they wrap.
        self._seen: set[int] = set()
        self._views: list[Iterable[Any]] = []
        self._empty: list[Mapping[Any, Any]] = []
        self._mappings: list[tuple[Any, list[Any]]] = []
        self._in_views: list[Place] = []
        self._in_mappings: list[Place] = []
        self._visit("", target)
        self.places = self._in_views + self._in_mappings

    def values(self) -> list[Any] | None:
        """What the places hold, or None if some have come or gone."""
        values = list(chain.from_iterable(self._views))
        if len(values) != len(self._in_views) or any(self._empty):
            return None
        for mapping, keys in self._mappings:
            if list(mapping.keys()) != keys:
                return None
            held = list(mapping.values())
            if any(issubclass(kind, Array) for kind in set(map(type, held))):
                held = [each.mem if isinstance(each, Array) else each for each in held]
            values += held
        return values

    def _visit(self, path: str, value: Any) -> None:
        if id(value) in self._seen and not is_module(value):
            return
        if is_module(value):
            self._visit_module(path, value)
        elif isinstance(value, Mapping):
            self._seen.add(id(value))
            items = list(value.items())
            paths = _bare_keys([str(key) for key, _ in items])
            roles = [
                "branch" if is_module(each) or isinstance(each, Mapping) else "array" for _, each in items
            ]
            places = [Place(_join(path, key), None, role) for key, role in zip(paths, roles, strict=True)]
            self._hold(value, places, live=False)
            for place, (_, each) in zip(places, items, strict=True):
                self._visit(place.path, each)

    def _visit_module(self, path: str, module: Any) -> None:
        if id(module) in self._seen:  # It contains itself. One that is merely shared gets all its names.
            return
        self._seen.add(id(module))
        self.modules.append((path, module))
        children = [(_child_path(path, module, key), child) for key, child in module._modules.items()]
        for role, held in (("parameter", module._parameters), ("buffer", module._buffers)):
            places = [Place(_join(path, key), module, role) for key, _ in held.items()]
            self._hold(held, places, live=isinstance(held, dict))
        places = [Place(child_path, module, "branch") for child_path, _ in children]
        self._hold(module._modules, places, live=isinstance(module._modules, dict))
        for child_path, child in children:
            self._visit(child_path, child)
        self._seen.remove(id(module))

    def _hold(self, mapping: Any, places: list[Place], *, live: bool) -> None:
        """A module's dicts are read through live views, since they are many and most are empty."""
        if not live:
            self._mappings.append((mapping, list(mapping.keys())))
            self._in_mappings += places
        elif places:
            self._views.append(mapping.values())
            self._in_views += places
        else:
            self._empty.append(mapping)


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _child_path(path: str, parent: Any, key: str) -> str:
    """A wrapper adds nothing to the names. A `module` with siblings is a layer that the user so named."""
    if key in _WRAPPED:
        return path
    if key == "module" and len(parent._modules) == 1 and (child := parent._modules[key]) is not None:
        own, inner = (
            {name for name, _ in chain(m._parameters.items(), m._buffers.items())} for m in (parent, child)
        )
        if not own & inner:
            return path
    return _join(path, key)


def _bare_keys(keys: list[str]) -> list[str]:
    """The keys of a wrapped model's `named_parameters()` or `state_dict()`, less the wrappers' prefixes."""
    for prefix in _PREFIXES:
        if keys and all(key.startswith(prefix) for key in keys):
            return _bare_keys([key.removeprefix(prefix) for key in keys])
    return keys
