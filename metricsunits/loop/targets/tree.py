"""Walking a target once, so that later steps can read it without walking."""

from collections.abc import Callable, Iterable, Mapping
from operator import is_
from typing import Any, NamedTuple

from metricsunits.errors import first_line
from metricsunits.kernels.forms import is_tensor
from metricsunits.loop.frameworks import Adapter
from metricsunits.recording.naming import bare_keys, join


class Place(NamedTuple):
    """Something that holds one value on each step."""

    path: str
    owner: Any  # The module whose parameter or buffer this is, or None in a mapping.
    role: str  # `parameter`, `buffer`, `array`, or `branch` for a module or a mapping.


class Tree:
    """The places of `target` as they are now. `values()` reads all of them, in the order of `places`."""

    def __init__(self, target: Any, adapter_for: Callable[[Any], Adapter]) -> None:
        self._adapter_for = adapter_for
        self.modules: list[tuple[str, Any]] = []  # Wrappers too, under the path of what they wrap.
        self._seen: set[int] = set()
        self._views: list[Iterable[Any]] = []
        self._empty: list[Mapping[Any, Any]] = []
        self._mappings: list[tuple[Any, list[Any]]] = []
        self._in_views: list[Place] = []
        self._in_mappings: list[Place] = []
        self._paths: dict[int, str] = {}  # By a parameter's id.
        self._by_parameter: list[tuple[str, Any]] = []
        self._visit("", target)
        for path, mapping in self._by_parameter:
            self._visit_mapping(path, mapping, self._names_of(list(mapping)))
        self.places = self._in_views + self._in_mappings

    def values(self) -> list[Any] | None:
        """What the places hold, or None if some have come or gone."""
        values: list[Any] = []
        for view in self._views:
            values += view
        if len(values) != len(self._in_views) or any(self._empty):
            return None
        for mapping, keys in self._mappings:
            if not _are_same(list(mapping.keys()), keys):
                return None
            held = _values_of(mapping)
            if any(hasattr(kind, "map_read") for kind in set(map(type, held))):
                held = [each.mem if hasattr(each, "map_read") else each for each in held]
            values += held
        return values

    def _visit(self, path: str, value: Any) -> None:
        if id(value) in self._seen:  # It contains itself. A module that is merely shared gets all its names.
            return
        if self._is_module(value):
            self._visit_module(path, value)
        elif isinstance(value, Mapping) and any(map(is_tensor, value.keys())):
            self._by_parameter.append((path, value))  # An optimizer's state. Its modules may come later.
        elif isinstance(value, Mapping):
            self._visit_mapping(path, value, bare_keys(list(map(str, value.keys()))))

    def _visit_mapping(self, path: str, mapping: Any, keys: list[str]) -> None:
        self._seen.add(id(mapping))
        values = _values_of(mapping)
        places = [
            Place(
                join(path, key),
                None,
                "branch" if self._is_module(each) or isinstance(each, Mapping) else "array",
            )
            for key, each in zip(keys, values, strict=True)
        ]
        self._hold(mapping, places, live=False)
        for place, each in zip(places, values, strict=True):
            self._visit(place.path, each)

    def _names_of(self, parameters: list[Any]) -> list[str]:
        """As their modules name them, and with the modules' own keys unless all are in the first module."""
        paths = [self._paths.get(id(each), str(at)) for at, each in enumerate(parameters)]
        outermost = self.modules[0][0] + "." if self.modules else ""
        return (
            [path.removeprefix(outermost) for path in paths]
            if all(path.startswith(outermost) for path in paths)
            else paths
        )

    def _is_module(self, value: Any) -> bool:
        return self._adapter_for(value).is_module(value)

    def _visit_module(self, path: str, module: Any) -> None:
        self._seen.add(id(module))
        self.modules.append((path, module))
        for role, held, paths in self._adapter_for(module).members(path, module):
            self._hold(held, [Place(each, module, role) for each in paths], live=isinstance(held, dict))
            if role == "parameter":
                for parameter_path, parameter in zip(paths, held.values(), strict=True):
                    self._paths.setdefault(id(parameter), parameter_path)
            for child_path, child in zip(paths, held.values(), strict=True) if role == "branch" else ():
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


class Unreadable(NamedTuple):
    """In place of a value that its mapping would not give."""

    why: str


def _are_same(keys: list[Any], known: list[Any]) -> bool:
    if known and is_tensor(known[0]):  # `==` would compare their elements.
        return len(keys) == len(known) and all(map(is_, keys, known))
    return keys == known


def _values_of(mapping: Any) -> list[Any]:
    def value_of(key: Any) -> Any:
        try:
            return mapping[key]
        except Exception as error:
            return Unreadable(first_line(error))

    try:
        return list(mapping.values())
    except Exception:
        return list(map(value_of, list(mapping.keys())))
