"""What a loop needs to know of a framework, and the registry that finds it by the type of a value.

`Adapter` serves NumPy arrays. `integrations/` has a subclass for each framework.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol

import numpy as np

from metricsunits.errors import UsageError
from metricsunits.kernels.forms import Unmeasurable, check_spread
from metricsunits.loop.cadence import LoopCadence
from metricsunits.loop.selection import Selection
from metricsunits.recording.arrays import Name
from metricsunits.recording.recording import Recording

# By the top-level package of a class: its `Adapter` and its `Loader`. Each is imported when it is first needed.
FRAMEWORKS = {
    "torch": (
        "metricsunits.integrations.torch.adapter:TorchAdapter",
        "metricsunits.integrations.torch.loader:TorchLoader",
    ),
    **dict.fromkeys(
        ("jax", "jaxlib"), ("metricsunits.integrations.jax:JaxAdapter", "metricsunits.loop.loaders:Loader")
    ),
}


def framework_of(value: object) -> str | None:
    packages = (str(base.__module__).partition(".")[0] for base in value.__class__.__mro__)
    return next((package for package in packages if package in FRAMEWORKS), None)


@dataclass(frozen=True, slots=True)
class Watched:
    """What an adapter is told of its run."""

    recording: Recording
    cadence: LoopCadence
    selection: Selection
    activations: bool
    optimizer_state: bool
    refresh: Callable[[], object]  # Takes a new inventory if the target has changed.


class Members(NamedTuple):
    """A mapping within a module, and a path for each of its keys."""

    role: str  # `parameter`, `buffer`, or `branch` for other modules.
    held: Mapping[str, Any]
    paths: list[str]


@dataclass(frozen=True)
class Description:
    """What the table `tensors` says of an array."""

    dtype: str
    shape: tuple[int, ...]  # Of the whole, where this is a shard.
    trainable: bool = False
    placement: str = "local"
    shard: int | None = None
    wrapped: bool = False  # Whether it must go through `local_part` to be measured.


class Routine(Protocol):
    """An adapter's short way through steps that are like the one before."""

    @property
    def steps(self) -> int:
        """How many it has closed."""

    def close(self, step: int) -> bool:
        """Whether it has recorded all of the step's end. If not, it has recorded none of that."""

    def end(self) -> None:
        """To be called before anything takes the long way. Later calls do nothing."""


class Adapter:
    """One framework's part of one run."""

    # While an array's traits stay equal, so does its description.
    traits: Callable[[Any], Any] = attrgetter("dtype", "shape")
    # Those of them that a meter's knowledge of the dtype, shape and device leaves open.
    traits_beyond_form: Callable[[Any], Any] | None = None
    immutable = False  # Whether an update always makes new arrays.

    def __init__(self, watched: Watched) -> None:
        self.watched = watched
        self.optimized: set[int] | None = None  # The ids of the parameters in its optimizers, if it has any.
        self.output_names: list[str] = []

    @classmethod
    def is_module(cls, value: Any) -> bool:
        return False

    def untraced(self, function: Callable[..., None]) -> Callable[..., None]:
        """`function`, kept from the framework's compiler, should a compiled function of the user's call it."""
        return function

    def members(self, path: str, module: Any) -> list[Members]:
        return []

    def class_name(self, module: Any) -> str:
        return type(module).__name__

    def is_parameter(self, value: Any) -> bool:
        return False

    def has_gradient(self, value: Any) -> bool:
        return False

    def survey(self, modules: list[tuple[str, Any]], paths: list[str], values: list[Any]) -> dict[int, Any]:
        """Called as an inventory begins. Returns, by position, values to read in place of some of `values`."""
        return {}

    def describe(self, value: Any) -> Description | None:
        """None for an array that has no shape yet. Raises `Unmeasurable` for what is not to be recorded."""
        if not isinstance(value, np.ndarray | np.generic | int | float):
            raise Unmeasurable(f"is a {type(value).__name__}, not an array or a module")
        array = np.asarray(value)
        check_spread(array)
        return Description(array.dtype.name, array.shape)

    def local_part(self, value: Any) -> Any:
        return value

    def stamp(self, value: Any) -> object:
        """Cheap to take, and different after most changes to the local part of a parameter."""
        return None

    def follow(self, modules: list[tuple[str, Any]], parameters: dict[Name, Any], plain: bool) -> None:
        """Called when an inventory is taken. `parameters` are by the names of their gradients."""

    def hook_into(self, optimizers: Sequence[Any], scaler: Any) -> None:
        raise UsageError(f"watch: optimizer takes a torch optimizer, not a {type(optimizers[0]).__name__}")

    def is_outdated(self, *, first_step: bool = False) -> bool:
        """Whether something that the target itself does not show calls for a new inventory."""
        return False

    def read_gradients(self) -> None:
        """Read this step's gradients now, and not when an optimizer steps."""

    def close_step(self, step: int) -> None:
        pass

    def routine(self, read_weights: Callable[[int], bool]) -> Routine | None:
        """After `close_step`. `read_weights(step)` records them and says so, unless something has changed."""
        return None

    def detach(self) -> None:
        """Remove all hooks."""


def flat_tree(tree: Any) -> Mapping[str, Any] | None:
    """The arrays of a JAX tree by their paths, as they are whenever it is read. None for anything else."""
    if "jax" not in sys.modules:
        return None
    return resolve_name("metricsunits.integrations.jax:leaves_of")(tree)  # type: ignore[no-any-return]


def adapter_class(value: object) -> type[Adapter]:
    framework = framework_of(value)
    return resolve_name(FRAMEWORKS[framework][0]) if framework else Adapter
