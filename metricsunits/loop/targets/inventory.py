"""Which arrays a target holds, checked on each step with no Python per array."""

from collections.abc import Callable, Sequence
from itertools import chain
from operator import is_, itemgetter
from typing import Any

from metricsunits.kernels.forms import ITEMSIZES, Unmeasurable, blamed_on
from metricsunits.loop.frameworks import Adapter, Watched, adapter_class
from metricsunits.loop.selection import spellings
from metricsunits.loop.targets.tree import Place, Tree, Unreadable
from metricsunits.recording.arrays import Name, gap_of
from metricsunits.recording.naming import split
from metricsunits.store.gaps import Gap


def _picker(positions: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _traits_of(values: list[Any], readers: list[tuple[Any, Any]]) -> list[Any]:
    found: list[Any] = []
    try:
        for traits, pick in readers:
            found += map(traits, pick(values))
    except Exception:  # A new inventory finds out whose fault it is.
        return [object()]
    return found


class Adapters(dict[type[Adapter], Adapter]):
    """The adapters of one run. Each is made when a value of its framework is first seen."""

    def __init__(self, watched: Watched) -> None:
        self.watched = watched

    def of(self, value: Any) -> Adapter:
        kind = adapter_class(value)
        return self.get(kind) or self.setdefault(kind, kind(self.watched))


class Inventory:
    """The chosen arrays of `target`, for as long as `weights` finds nothing changed.

    It holds on to modules and parameters only: a buffer or an array may be new on each step, and carry a graph.
    """

    def __init__(self, target: Any, adapters: Adapters) -> None:
        self.tree = Tree(target, adapters.of)
        self.all_names: list[str] = []  # Whatever a pattern could match.
        self.parameters: dict[Name, Any] = {}  # By the names of their gradients.
        self.descriptions: dict[Name, dict[str, Any]] = {}  # Rows of the table `tensors`.
        self.aliases: dict[Name, Name] = {}  # The further names of tied weights, each with the recorded one.
        self.refused: list[Gap] = []
        self.empty: set[Name] = set()  # Those with no elements.
        self.plain = True  # Whether every value is on the host, and can be measured as it is.
        self._adapters, selection = adapters, adapters.watched.selection

        values = self.tree.values()
        if values is None:
            raise RuntimeError("the target changed while it was being read")
        self._kinds = list(map(type, values))
        self._stand_ins: dict[int, Any] = {}
        for adapter in adapters.values():
            self._stand_ins |= adapter.survey(
                self.tree.modules, [each.path for each in self.tree.places], values
            )
        values = [self._stand_ins.get(at, value) for at, value in enumerate(values)]
        fixed = [at for at, place in enumerate(self.tree.places) if place.role in ("branch", "parameter")]
        weights: dict[Name, int] = {}
        described: dict[Adapter, list[int]] = {}
        for at, paths in self._distinct(values).items():
            names = spellings(paths)
            place, value, adapter = self.tree.places[at], values[at], adapters.of(values[at])
            gradients = [f"{name}.grad" for name in names]
            self.all_names += names + gradients * (place.role == "parameter" or adapter.has_gradient(value))
            as_weight, as_gradient = selection.takes(names), selection.takes(names + gradients)
            if value is None or not (as_weight or as_gradient) or not self._describe(place, value):
                continue
            if hasattr(value, "dtype"):  # A Python number has no traits but its type.
                described.setdefault(adapter, []).append(at)
            unit, attr = name = split(place.path)
            if paths[1:]:
                self.aliases |= dict.fromkeys(map(split, paths[1:]), name)
                self.descriptions[name]["aliases"] = ", ".join(paths[1:])
                self.aliases.pop(name, None)
            if as_weight:
                weights[name] = at
            if self.descriptions[name]["role"] == "parameter":
                fixed.append(at)
                if as_gradient:
                    self.parameters[unit, f"{attr}.grad"] = value
        self.names = tuple(weights)
        self._pick_weights = _picker(list(weights.values()))
        self._pick_fixed = _picker(sorted(set(fixed)))
        self._pick_described = [(adapter.traits, _picker(places)) for adapter, places in described.items()]
        self._fixed, self._traits = self._pick_fixed(values), _traits_of(values, self._pick_described)
        self._pick_beyond_form = self._pick_described
        if set(weights.values()).issuperset(chain.from_iterable(described.values())):
            self._pick_beyond_form = [
                (each.traits_beyond_form, _picker(places))
                for each, places in described.items()
                if each.traits_beyond_form
            ]
        self._beyond_form = _traits_of(values, self._pick_beyond_form)

    def weights(self, *, check: bool = True) -> Sequence[Any] | None:
        """The values of `names`, or None if it takes a new inventory to say."""
        values = self.tree.values()
        if values is None or (check and list(map(type, values)) != self._kinds):
            return None
        for at, stand_in in self._stand_ins.items():
            values[at] = stand_in
        if check and not (
            all(map(is_, self._pick_fixed(values), self._fixed))
            and _traits_of(values, self._pick_described) == self._traits
        ):
            return None
        weights = self._pick_weights(values)
        for adapter in () if self.plain else self._adapters.values():
            weights = list(map(adapter.local_part, weights))
        return weights

    def weights_of_any_form(self) -> tuple[Any, ...] | None:
        """A quicker `weights` for a `plain` inventory. The caller must check their dtypes, shapes and devices."""
        values = self.tree.values()
        if (
            values is None
            or self._stand_ins
            or [*map(type, values)] != self._kinds
            or not all(map(is_, self._pick_fixed(values), self._fixed))
            or _traits_of(values, self._pick_beyond_form) != self._beyond_form
        ):
            return None
        return tuple(self._pick_weights(values))

    def _distinct(self, values: list[Any]) -> dict[int, list[str]]:
        """The place of each value, with all its paths. Plain arrays under two keys are two things."""
        found: dict[int, list[str]] = {}
        first: dict[int, int] = {}
        for at, (place, value) in enumerate(zip(self.tree.places, values, strict=True)):
            if place.role != "branch" and (value is not None or place.owner is None):
                can_tie = place.owner is not None or self._adapters.of(value).is_parameter(value)
                home = first.setdefault(id(value), at) if can_tie else at
                found.setdefault(home, []).append(place.path)
        return found

    def _describe(self, place: Place, value: Any) -> bool:
        """Enter `value` in `descriptions`, if it can be measured."""
        name, adapter = split(place.path), self._adapters.of(value)
        try:
            if type(value) is Unreadable:
                raise Unmeasurable(f"cannot be read ({value.why})")
            if (found := adapter.describe(value)) is None:
                return False
            if hasattr(value, "dtype"):
                adapter.traits(value)  # They are read at each step.
            if found.dtype not in ITEMSIZES:
                raise Unmeasurable(f"has dtype {found.dtype}")
            if name in self.descriptions:
                raise Unmeasurable(f"would be a second {'.'.join(name)}")
        except Exception as error:
            self.refused.append(gap_of(place.path, blamed_on(0, error)))
            return False
        self.empty |= {name} if 0 in found.shape else set()
        learned = place.role == "array" and (found.trainable or adapter.is_parameter(value))
        optimized = [each.optimized for each in self._adapters.values() if each.optimized is not None]
        self.plain &= not (found.wrapped or adapter.watched.recording.transfer.backends.on_device(value))
        self.descriptions[name] = {
            "role": "parameter" if learned else place.role,
            "dtype": found.dtype,
            "shape": str(found.shape),
            "module": None if place.owner is None else self._adapters.of(place.owner).class_name(place.owner),
            "trainable": found.trainable,
            "optimized": any(id(value) in each for each in optimized) if optimized else None,
            "placement": found.placement,
            "shard": found.shard,
        }
        return True
