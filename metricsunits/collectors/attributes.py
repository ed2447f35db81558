"""The base of collectors that read other units' attributes."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from operator import itemgetter
from sys import intern
from typing import Any, TypeAlias

from metricsunits.collectors.base import Collector
from metricsunits.errors import GraphError, UsageError
from metricsunits.graph.inspection import is_initialized, session_of
from metricsunits.graph.unit import Unit
from metricsunits.graph.workflow import Workflow

Attributes: TypeAlias = Mapping[Any, str | Iterable[str]]


def value_at(owner: Any, attr: str, default: Any = None) -> Any:
    """An attribute, or one of an attribute, as in `model.weight`."""
    if "." not in attr or hasattr(owner, attr):
        return getattr(owner, attr, default)
    first, _, rest = attr.partition(".")
    inner = getattr(owner, first, default)
    return inner if inner is None or inner is default else value_at(inner, rest, default)


class Reader:
    """Reads many attributes, step after step. One that is missing reads as None."""

    def __init__(self, watched: Iterable[tuple[Any, str]]) -> None:
        self._groups: list[tuple[Any, list[str], Callable[[Any], Any] | None]] = []
        for _, pairs in groupby(watched, lambda pair: id(pair[0])):
            owners, names = zip(*pairs, strict=True)
            attrs = [intern(str(name)) for name in names]
            is_quick = len(attrs) > 1 and _are_plain(type(owners[0]), attrs)
            self._groups.append((owners[0], attrs, itemgetter(*attrs) if is_quick else None))

    def read(self) -> tuple[Any, ...]:
        values: list[Any] = []
        for owner, attrs, pick in self._groups:
            if pick:
                try:
                    values += pick(owner.__dict__)
                    continue
                except KeyError:  # It is missing, or has become a link.
                    pass
            for attr in attrs:
                values.append(value_at(owner, attr) if "." in attr else getattr(owner, attr, None))
        return tuple(values)


def _are_plain(kind: Any, attrs: list[str]) -> bool:
    """Whether an instance's `__dict__` has the last word on them. Reading that is four times as fast as `getattr`."""
    is_usual = kind.__getattribute__ is object.__getattribute__ and not any("." in each for each in attrs)
    return is_usual and all(vars(base).keys().isdisjoint(attrs) for base in kind.__mro__)


class AttributeCollector(Collector):
    """Keeps `_watched`, the `(unit, attr)` pairs to read, and finds a misspelt one at `initialize`."""

    _has_read_ = False

    def __init__(
        self,
        workflow: Workflow,
        attributes: Attributes | None,
        name: str | None,
        view_group: str | None,
        on: str,
    ) -> None:
        if not isinstance(attributes, Mapping | None):
            raise UsageError(f"{type(self).__name__} takes {{unit: [attr, ...]}}, not {attributes!r}")
        self._watched: list[tuple[Unit, str]] = []
        self._checks_at_once = False
        super().__init__(workflow, name, view_group, on=on)
        for unit, attrs in (attributes or {}).items():
            for attr in attrs if isinstance(attrs, Iterable) and not isinstance(attrs, str) else [attrs]:
                self.register(unit, attr)

    def register(self, unit: Unit, attr: str) -> None:
        """Read `unit.attr` from now on. If it is read already, forget what was seen of it."""
        if not isinstance(unit, Unit) or not isinstance(attr, str):
            raise UsageError(
                f"{self.name}: expected a unit and an attribute's name, not {unit!r} and {attr!r}"
            )
        if self._checks_at_once:
            self._check(unit, attr)
        if (unit, attr) not in self._watched:
            self._watched.append((unit, attr))
        self._changed(unit, attr)

    def unregister(self, unit: Unit, attr: str) -> None:
        """Stop reading `unit.attr`. Its rows stay."""
        if (unit, attr) not in self._watched:
            raise UsageError(f"{self.name}: {getattr(unit, 'name', unit)}.{attr} is not registered")
        self._watched.remove((unit, attr))
        self._changed(unit, attr)

    def _changed(self, unit: Unit, attr: str) -> None:
        """`unit.attr` was registered or unregistered."""

    def _check(self, unit: Unit, attr: str) -> None:
        if value_at(unit, attr, NotImplemented) is NotImplemented:
            close = difflib.get_close_matches(attr, [name for name in dir(unit) if name[0] != "_"], 1)
            hint = f"did you mean {close[0]!r}?" if close else "if it comes later, set it to None until then"
            raise GraphError(f"{self.name}: unit {unit.name!r} has no attribute {attr!r}; {hint}")

    def _lacks(self) -> list[str]:
        # A unit may create the attribute in its own initialize(), so that comes first.
        waiting = dict.fromkeys(
            unit.name
            for unit, _ in self._watched
            if not is_initialized(unit)
            and session_of(unit) is session_of(self)
            and not isinstance(unit, Workflow | AttributeCollector)
        )
        return super()._lacks() + [f"waits for {name!r}" for name in waiting]

    def _as_cost(self, read: Callable[..., None], *arguments: Any) -> None:
        """Its time counts as a cost of recording. That of the first call, which may load kernels, is our start."""
        cost = self._recording.cost
        spent, began = cost.seconds, cost.start()
        try:
            read(*arguments)
        finally:
            cost.stop(began)
        if not self._has_read_:
            self._has_read_ = True
            cost.move_to_start(cost.seconds - spent)

    def initialize(self, **kwargs: Any) -> bool | None:
        for unit, attr in self._watched:
            self._check(unit, attr)
        self._checks_at_once = True
        return None
