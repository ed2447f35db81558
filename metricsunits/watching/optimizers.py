"""Hooks on the optimizers, and the table `updates`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from metricsunits.collectors.base import Collector, plain_value
from metricsunits.errors import UsageError
from metricsunits.watching.guard import Guard
from metricsunits.watching.scalers import Scalers
from metricsunits.watching.transfer import Transfer, is_remote


def optimizers_in(given: Any) -> list[Any]:
    found = list(
        given.values()
        if isinstance(given, Mapping)
        else given
        if isinstance(given, list | tuple)
        else [given]
    )
    for at, each in enumerate(found):
        if not hasattr(each, "_optimizer_step_pre_hooks"):  # A wrapper, as Accelerate's and Lightning's are.
            found[at] = getattr(each, "optimizer", None)
        if not isinstance(found[at], torch.optim.Optimizer):
            raise UsageError(
                f"watch: optimizer takes a torch optimizer or a list of them, not a {type(each).__name__}"
            )
    return list({id(each): each for each in found}.values())


class Optimizers:
    """Calls `on_update(number, scale, rest_scale, unless)` when an optimizer's gradients are final.

    Its own gradients are still multiplied by `scale` and all others by `rest_scale`, where not None; the
    update happens `unless` that is nonzero.
    """

    def __init__(
        self,
        optimizers: list[Any],
        on_update: Callable[[int, Any, Any, Any], None],
        collector: Collector,
        transfer: Transfer,
        guard: Guard,
    ) -> None:
        self._optimizers, self._on_update = optimizers, on_update
        self._collector, self._transfer, self._guard = collector, transfer, guard
        self._scalers = Scalers(optimizers)
        self._overflows: dict[int, Any] = {}  # By id of each optimizer that ran: what a fused one was told.
        self._rates: dict[int, list[Any]] = {}  # A scheduler may have moved on by the end of the step.
        self._sizes: list[int] = []
        self._handles = []
        for number, optimizer in enumerate(optimizers):
            # With a closure, the gradients are made within the step.
            for register, closure in (
                (optimizer.register_step_pre_hook, False),
                (optimizer.register_step_post_hook, True),
            ):
                self._handles.append(register(self._hook(number, closure)))

    def _hook(self, number: int, closure: bool) -> Callable[..., None]:
        update = torch.compiler.disable(partial(self._guard.call, "gradients", self._update, number))

        def hook(optimizer: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
            if callable(arguments[1] if len(arguments) > 1 else named.get("closure")) == closure:
                update()

        return hook

    def _update(self, number: int) -> None:
        optimizer = self._optimizers[number]
        # A fused optimizer unscales for itself, and is called even when it is to do nothing.
        overflow = getattr(optimizer, "found_inf", None)
        self._overflows[id(optimizer)] = overflow
        self._rates[id(optimizer)] = _rates_of(optimizer)
        self._on_update(
            number, getattr(optimizer, "grad_scale", None), self._scalers.calling_scale(), overflow
        )

    def members(self) -> list[set[int]]:
        """The ids of each optimizer's parameters."""
        self._sizes = self._group_sizes()
        return [
            {id(each) for group in one.param_groups for each in group["params"]} for one in self._optimizers
        ]

    def changed(self) -> bool:
        """Whether parameters were added or removed since `members`."""
        return self._group_sizes() != self._sizes

    def _group_sizes(self) -> list[int]:
        return [len(group["params"]) for optimizer in self._optimizers for group in optimizer.param_groups]

    def close_step(self, step: int, record: bool) -> None:
        overflows, rates = self._overflows, self._rates
        self._overflows, self._rates = {}, {}
        withheld, scale = self._scalers.close_step(set(overflows))
        if not record:
            return
        values = [scale, *overflows.values()]
        ran = len(values)
        for optimizer in self._optimizers:
            values += rates.get(id(optimizer)) or _rates_of(optimizer)

        def add(here: list[Any]) -> None:
            here = list(map(plain_value, here))
            self._collector.record(
                "updates",
                step=step,
                stepped=not all(here[1:ran]),
                skipped=withheld or any(here[1:ran]),
                lr=max(map(float, here[ran:]), default=None),
                loss_scale=None if here[0] is None else float(here[0]),
            )

        if self._transfer.waiting or any(map(is_remote, values)):
            self._transfer.when_here(values, add)
        else:
            add(values)

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()


def _rates_of(optimizer: Any) -> list[Any]:
    rates = (group.get("lr") for group in optimizer.param_groups)
    return [
        rate.detach().clone() if isinstance(rate, torch.Tensor) else rate
        for rate in rates
        if rate is not None
    ]
