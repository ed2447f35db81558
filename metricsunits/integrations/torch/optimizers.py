"""Hooks on the optimizers, and the table `updates`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from metricsunits.errors import UsageError
from metricsunits.integrations.torch.scalers import Scalers
from metricsunits.recording.recording import Recording
from metricsunits.store.rows import Layout


def _unwrapped(given: Any) -> Any:
    """Accelerate's and Lightning's wrappers have no hooks of their own."""
    optimizer = given if hasattr(given, "_optimizer_step_pre_hooks") else getattr(given, "optimizer", None)
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise UsageError(
            f"watch: optimizer takes a torch optimizer or a list of them, not a {type(given).__name__}"
        )
    return optimizer


class Optimizers:
    """Calls `on_update(number, scale, rest_scale, unless)` when an optimizer's gradients are final.

    Its own gradients are still multiplied by `scale` and all others by `rest_scale`, where not None; the
    update happens `unless` that is nonzero.
    """

    def __init__(
        self, given: Sequence[Any], on_update: Callable[[int, Any, Any, Any], None], recording: Recording
    ) -> None:
        self._optimizers = optimizers = list({id(each): each for each in map(_unwrapped, given)}.values())
        self._on_update, self._transfer, self._guard = on_update, recording.transfer, recording.guard
        self.members: list[set[int]] = []  # The ids of each optimizer's parameters.
        self._scalers = Scalers(optimizers)
        self._overflows: dict[int, Any] = {}  # By id of each optimizer that ran: what a fused one was told.
        self._rates: dict[int, list[Any]] = {}  # A scheduler may have moved on by the end of the step.
        self._sizes: list[int] = []
        self._rows = recording.outbox("facts").queue(Layout("updates"))
        self._before = [one.register_step_pre_hook(self._hook(at)) for at, one in enumerate(optimizers)]
        self._after: dict[int, Any] = {}

    def _hook(self, number: int) -> Callable[..., None]:
        """With a closure, gradients are made within the step. Only then is there a hook after it too."""
        call = self._guard.call

        def after(optimizer: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
            if _has_closure(arguments, named):
                call("gradients", self._update, number)

        def before(optimizer: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
            if not _has_closure(arguments, named):
                call("gradients", self._update, number)
            elif number not in self._after:
                self._after[number] = optimizer.register_step_post_hook(torch.compiler.disable(after))

        return torch.compiler.disable(before)

    def _update(self, number: int) -> None:
        optimizer = self._optimizers[number]
        # A fused optimizer unscales for itself, and is called even when it is to do nothing.
        overflow = getattr(optimizer, "found_inf", None)
        self._overflows[id(optimizer)] = overflow
        self._rates[id(optimizer)] = _rates_of(optimizer)
        self._on_update(
            number, getattr(optimizer, "grad_scale", None), self._scalers.calling_scale(), overflow
        )

    def survey(self) -> list[set[int]]:
        self._sizes = self._group_sizes()
        self.members = [
            {id(each) for group in one.param_groups for each in group["params"]} for one in self._optimizers
        ]
        return self.members

    def changed(self) -> bool:
        """Whether parameters were added or removed since `survey`."""
        return self._group_sizes() != self._sizes

    def _group_sizes(self) -> list[int]:
        return [len(group["params"]) for optimizer in self._optimizers for group in optimizer.param_groups]

    def close_step(self, step: int, record: bool) -> None:
        overflows, rates = self._overflows, self._rates
        self._overflows, self._rates = {}, {}
        withheld, scale = self._scalers.close_step(overflows.keys())
        if not record:
            return
        values = [scale, *overflows.values()]
        for optimizer in self._optimizers:
            values += rates.get(id(optimizer)) or _rates_of(optimizer)
        self._transfer.with_numbers(values, self._add_row, step, withheld, len(overflows))

    def _add_row(self, step: int, withheld: bool, ran: int, numbers: list[Any]) -> None:
        scale, overflows, rates = numbers[0], numbers[1 : ran + 1], numbers[ran + 1 :]
        row = {"step": step, "stepped": not all(overflows), "skipped": withheld or any(overflows)}
        lr = float(max(rates)) if rates else None
        self._rows.append({**row, "lr": lr, "loss_scale": None if scale is None else float(scale)})

    def detach(self) -> None:
        for handle in (*self._before, *self._after.values()):
            handle.remove()


def _has_closure(arguments: tuple[Any, ...], named: dict[str, Any]) -> bool:
    return callable(arguments[1] if len(arguments) > 1 else named.get("closure"))


def _rates_of(optimizer: Any) -> list[Any]:
    rates = []
    for group in optimizer.param_groups:
        if (rate := group.get("lr")) is not None:
            rates.append(rate.detach().clone() if hasattr(rate, "detach") else rate)
    return rates
