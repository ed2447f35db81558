"""Describing a workflow's units, links and gates."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from metricsunits.graph.gates import Bool, flags_in, spelt
from metricsunits.graph.unit import Unit
from metricsunits.outline import Box, Outline

_GATES = {"gate_block": "blocked", "gate_skip": "skipped", "ignores_gate": "any signal fires it"}


def _members(workflow: Any) -> Iterator[Unit]:
    for unit in workflow._ordered():
        yield unit
        if hasattr(unit, "_ordered"):
            yield from _members(unit)


def outline_of(workflow: Any) -> Outline:
    """A nested workflow leads to its start point, and its end point to whatever follows it."""
    units = list(_members(workflow))
    places = {unit._node.index: place for place, unit in enumerate(units)}
    names: dict[int, str] = {}
    for unit in (workflow, *units):
        own = {
            id(value): f"{unit.name}.{name}" for name, value in vars(unit).items() if isinstance(value, Bool)
        }
        names = own | names
    # One that no unit holds gets a number, if it is shared or part of an expression.
    every = [gate for unit in units for gate in unit._node.gates.values()]
    uses = Counter(id(flag) for gate in every for flag in flags_in(gate))
    alone = {id(gate) for gate in every if uses[id(gate)] == 1}
    unnamed = [key for key in uses if key not in names and key not in alone]
    names |= {key: f"flag {number}" for number, key in enumerate(unnamed, 1)}
    boxes, links = [], []
    for place, unit in enumerate(units):
        gates = ((_GATES[name], spelt(gate, names)) for name, gate in unit._node.gates.items())
        notes = [
            effect if when == "true" else f"{effect} if {when}" for effect, when in gates if when != "false"
        ]
        boxes.append(Box(unit.name, type(unit).__name__, notes + ["on the master"] * unit._is_on_master))
        nested: Any = unit if hasattr(unit, "_ordered") else None
        links += [(place, places[nested.start_point._node.index])] if nested else []
        source = places[nested.end_point._node.index] if nested else place
        links += [(source, places[target]) for target in unit._node.targets]
    return Outline(workflow.name, boxes, links)
