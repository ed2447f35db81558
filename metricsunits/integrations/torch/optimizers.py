"""Hooks on the optimizers, and the table `updates`."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, Protocol

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from metricsunits.errors import UsageError
from metricsunits.integrations.torch.groups import Groups
from metricsunits.integrations.torch.placement import Placements
from metricsunits.integrations.torch.scalers import Scalers, scale_of
from metricsunits.integrations.torch.sharding.deepspeed import Engine
from metricsunits.recording.recording import Recording
from metricsunits.recording.tripwire import Update
from metricsunits.store.rows import Layout
from metricsunits.store.schemas import GROUPS


def _unwrapped(given: Any, meet: Callable[[Any], None]) -> Any:
    """The wrappers of Accelerate, DeepSpeed, Lightning and Fabric have no hooks of their own."""
    meet(optimizer := getattr(given, "__dict__", {}).get("engine", given))
    while "_optimizer_step_pre_hooks" not in getattr(optimizer, "__dict__", ()):
        if (inner := getattr(optimizer, "optimizer", optimizer)) is optimizer:
            break
        optimizer = inner
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise UsageError(
            f"watch: optimizer takes a torch optimizer or a list of them, not a {type(given).__name__}"
        )
    return optimizer


class _Routine(Protocol):
    def update(self, optimizer: Any) -> bool: ...
    def end(self) -> None: ...


class Optimizers:
    """Calls `on_update(optimizer, scale, loss_scale, unless)` when the gradients of that optimizer are final.

    Its own gradients are still multiplied by `scale` and all others by `loss_scale`, where not None; the
    update happens `unless` that is nonzero. An optimizer that was not given is taken on when it first steps, if
    `is_watched` says so of one of its parameters. It replaces those that share a parameter with it and lie idle.
    """

    def __init__(
        self,
        given: Sequence[Any],
        scaler: Any,
        on_update: Callable[[Any, Any, Any, Any], None],
        is_watched: Callable[[Any], bool],
        recording: Recording,
        due: Callable[[], int | None],
        placements: Placements,
    ) -> None:
        optimizers = [_unwrapped(each, placements.meet) for each in given]
        self._originals_of = placements.originals_of
        self._engine_scale: Any = None  # The loss scale of an engine's update in this step.
        self._on_update, self._is_watched = on_update, is_watched
        self._recording, self._transfer, self._guard = recording, recording.transfer, recording.guard
        self.members: dict[int, set[int]] = {}  # By each optimizer's id, those of its parameters.
        self._optimizers: dict[int, Any] = {}
        self._handles: dict[int, list[Any]] = {}
        # Weak, so that the state of one that the training has dropped is freed.
        self._strangers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._replaced: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.scalers = Scalers(scaler, self._optimizers.keys(), self._strangers)
        self.groups = Groups(recording, due)
        self._overflows: dict[int, Any] = {}  # By id of each optimizer that ran: what a fused one was told.
        self._rates: dict[int, list[Any]] = {}  # A scheduler may have moved on by the end of the step.
        self._last_to_step: dict[int, list[Any]] = {}
        self._sizes: list[int] = []
        self.routine: _Routine | None = None  # It is offered each update first.
        self.rows = recording.outbox("facts").queue(Layout("updates"))
        for optimizer in optimizers:
            self._take_on(optimizer)
        self._on_any_step = register_optimizer_step_pre_hook(self._hook_for_any())

    def _take_on(self, optimizer: Any) -> None:
        """With a closure, gradients are made within the step, and the update may then overwrite them."""
        call, key = self._guard.call, id(optimizer)
        is_read = True

        def read(optimizer: Any, *_: object) -> None:
            nonlocal is_read
            if not is_read:
                is_read = True
                call("gradients", "arrays", self._update, optimizer)

        read_later = torch.compiler.disable(read)

        def before(optimizer: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
            nonlocal is_read
            if routine := self.routine:
                if len(arguments) == 1 and not named and routine.update(optimizer):
                    is_read = True
                    return None
                routine.end()
            is_read = False
            call("an optimizer's settings", GROUPS, self.groups.read, optimizer)
            closure = arguments[1] if len(arguments) > 1 else named.get("closure")
            if not callable(closure):
                return read(optimizer)
            if len(handles) == 1:
                handles.append(optimizer.register_step_post_hook(read_later))
            if isinstance(
                optimizer, torch.optim.LBFGS
            ):  # It calls its closure many times, and the last counts.
                return None
            closure = _Followed(closure, partial(read_later, optimizer))
            if len(arguments) > 1:
                return (arguments[0], closure, *arguments[2:]), named
            return arguments, named | {"closure": closure}

        if key not in self._optimizers:
            handles = [optimizer.register_step_pre_hook(torch.compiler.disable(before))]
            self._optimizers[key], self._handles[key] = optimizer, handles

    def take_on_engine(self, engine: Engine, before_update: Callable[[int], None]) -> None:
        """In place of the optimizer within it. `before_update` is called while the gradients can still be read."""
        call, key = self._guard.call, id(engine)

        def before() -> None:
            scaler = engine.scaler
            self._engine_scale = scale_of(scaler) if scaler else engine.loss_scale
            self._rates[key] = _rates_of(engine)
            call("an optimizer's settings", GROUPS, self.groups.read, engine)
            before_update(key)

        def after() -> None:
            scaler, scale = engine.scaler, self._engine_scale
            self._overflows[key] = skipped = engine.was_skipped or (bool(scaler) and scale_of(scaler) < scale)
            # Under a loss scale an overflow is routine. Without one, those gradients are what went wrong.
            self._on_update(engine, scale, scale, None if scale is None else skipped)

        if id(engine.inner) in self._optimizers:
            self._let_go(id(engine.inner))
        self._strangers[id(engine.inner)] = engine.inner
        listeners = (partial(call, "gradients", "arrays", each) for each in (before, after))
        self._optimizers[key], self._handles[key] = engine, [engine.around_updates(*listeners)]

    def _parameters_of(self, optimizer: Any) -> Iterator[Any]:
        members = (each for group in optimizer.param_groups for each in group["params"])
        return chain.from_iterable(map(self._originals_of, members))

    def _hook_for_any(self) -> Callable[..., None]:
        """It runs before an optimizer's own hooks, so one that it adds still sees this step."""

        def before(optimizer: Any, arguments: object, named: object) -> None:
            if not torch.compiler.is_compiling() and id(optimizer) not in self._optimizers:
                self._guard.call("a new optimizer", "arrays", self._meet, optimizer)

        return before

    def _meet(self, optimizer: Any) -> None:
        key = id(optimizer)
        if key in self._strangers:
            return
        if not any(map(self._is_watched, self._parameters_of(optimizer))):
            self._strangers[key] = optimizer
            return
        if self.routine:
            self.routine.end()
        own = set(map(id, self._parameters_of(optimizer)))
        # If a replaced optimizer steps again, both are in use, so from then on neither replaces the other.
        for other in [] if key in self._replaced else list(self._optimizers.values()):
            is_idle = id(other) not in self._overflows and id(other) not in self._replaced
            if is_idle and not own.isdisjoint(map(id, self._parameters_of(other))):
                self._replaced[id(other)] = other
                self._let_go(id(other))
        self._take_on(optimizer)

    def _let_go(self, key: int) -> None:
        del self._optimizers[key]
        for handle in self._handles.pop(key):
            handle.remove()

    def _update(self, optimizer: Any) -> None:
        # A fused optimizer unscales for itself, and is called even when it is to do nothing.
        overflow = getattr(optimizer, "found_inf", None)
        self._overflows[id(optimizer)] = overflow
        self._rates[id(optimizer)] = _rates_of(optimizer)
        self._on_update(
            optimizer, getattr(optimizer, "grad_scale", None), self.scalers.calling_scale(), overflow
        )

    def has_stepped(self, optimizer: Any, rates: list[float]) -> None:
        """In this step, and with no loss scaler."""
        self._overflows[id(optimizer)], self._rates[id(optimizer)] = None, rates

    @property
    def is_simple(self) -> bool:
        """Whether there is one optimizer, and no loss scaler."""
        return len(self._optimizers) == 1 and not self.scalers.knows_any

    def survey(self) -> dict[int, set[int]]:
        self._sizes = self._group_sizes()
        self.members = {key: set(map(id, self._parameters_of(one))) for key, one in self._optimizers.items()}
        return self.members

    def changed(self) -> bool:
        """Whether optimizers or parameters were added or removed since `survey`."""
        return self._group_sizes() != self._sizes

    def _group_sizes(self) -> list[int]:
        sizes: list[int] = []
        for key, one in self._optimizers.items():
            for group in one.param_groups:
                sizes += key, len(group["params"])
        return sizes

    def __iter__(self) -> Iterator[Any]:
        return iter(self._optimizers.values())

    def close_step(self, step: int, record: bool, settle: Callable[[Any, bool], None]) -> None:
        """`settle` is told the step's loss scale, and whether a scaler kept an optimizer from stepping."""
        overflows, rates = self._overflows, self._rates
        self._overflows, self._rates = {}, {}
        self._last_to_step = rates or self._last_to_step
        withheld, scale = self.scalers.close_step(overflows.keys())
        if self._engine_scale is not None:
            scale, self._engine_scale = self._engine_scale, None
        settle(scale, withheld)
        if not record:
            return
        if not rates:  # The rates in force, of those that are in use.
            in_use = self._last_to_step.keys() & self._optimizers.keys() or self._optimizers
            rates = {key: _rates_of(self._optimizers[key]) for key in in_use}
            for key in in_use:
                self.groups.read(self._optimizers[key])
        values = [scale, *overflows.values()]
        for each in rates.values():
            values += each
        self._transfer.with_numbers(values, self._add_row, step, withheld, len(overflows))

    def _add_row(self, step: int, withheld: bool, ran: int, numbers: list[Any]) -> None:
        scale, overflows, rates = numbers[0], numbers[1 : ran + 1], numbers[ran + 1 :]
        stepped, skipped = not all(overflows), bool(withheld or any(overflows))
        lr, scale = float(max(rates)) if rates else None, None if scale is None else float(scale)
        self.rows.append(
            {"step": step, "stepped": stepped, "skipped": skipped, "lr": lr, "loss_scale": scale}
        )
        if tripwire := self._recording.tripwire:
            tripwire.has_optimizer = True
            if scale is not None:
                tripwire.scaled_update = Update(step, stepped, skipped)

    def detach(self) -> None:
        self._on_any_step.remove()
        for key in list(self._optimizers):
            self._let_go(key)


class _Followed:
    """Stands in for a closure, and calls `then` after it."""

    def __init__(self, closure: Callable[..., Any], then: Callable[[], None]) -> None:
        self.__closure, self.__then = closure, then

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        loss = self.__closure(*arguments, **named)
        self.__then()
        return loss

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__closure, name)


def _rates_of(optimizer: Any) -> list[Any]:
    rates = []
    for group in optimizer.param_groups:
        if (rate := group.get("lr")) is not None:
            rates.append(rate.detach().clone() if hasattr(rate, "detach") else rate)
    return rates
