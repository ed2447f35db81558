"""The register of cases, and what a diagnosis must say of each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Case:
    """`plant` changes a `Training`. For a fault it returns `expect(...)`, and for a healthy run nothing."""

    plant: Callable[[Any], dict[str, Any] | None]
    ranks: int = 1
    models: tuple[str, ...] = ("mlp", "cnn", "transformer")
    optimizers: tuple[str, ...] = ("sgd", "adam")
    variants: int = 3  # How many combinations of model and optimizer one seed runs.
    quick: bool = False  # In the subset that the tests run.
    fatal: bool = False  # It kills its processes, so it comes last.
    name: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.plant.__name__)


CASES: list[Case] = []


def case(**settings: Any) -> Callable[[Any], Any]:
    def register(plant: Any) -> Any:
        CASES.append(Case(plant, **settings))
        return plant

    return register


def expect(rule: str, *, step: int | None = None, within: int = 0, **place: Any) -> dict[str, Any]:
    """The rule, and its place: keys of the finding or of its figures, each with a value or a list of them."""
    steps = {} if step is None else {"step": list(range(step - (within > 0) * 3, step + within + 1))}
    return {"rule": rule, **steps, **place}


def is_right(finding: dict[str, Any], expected: dict[str, Any]) -> bool:
    facts = finding["figures"] | finding
    return all(
        facts.get(key) in (value if isinstance(value, list) else [value]) for key, value in expected.items()
    )
