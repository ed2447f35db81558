"""Hearing of each backward pass, before it frees its graph.

PyTorch has no hook for that, so while a run listens, `torch.autograd.backward` is a function that calls the real one.
Hooks on modules would do harm that this does not: they travel with copies and pickles of the model, switch off
fused fast paths, and make `torch.compile` compile again.
"""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

# It is given the loss, and may return what to call after the pass. Neither may raise.
Listener = Callable[[Any], Callable[[], None] | None]

_SEQUENCES = tuple, list
_lock = threading.Lock()
_listeners: tuple[Listener, ...] = ()
_stand_in: Any = None
_real: Any = None


@torch.compiler.disable
def _announce(tensors: Any) -> list[Callable[[], None]]:
    loss = tensors[0] if isinstance(tensors, _SEQUENCES) and tensors else tensors
    # Activation checkpointing may start a pass within another.
    if type(loss) is not torch.Tensor or torch._C._current_graph_task_id() >= 0:
        return []
    afterwards = []
    for listener in _listeners:
        if then := listener(loss):
            afterwards.append(torch.compiler.disable(then))
    return afterwards


def _around(real: Any) -> Any:
    @wraps(real)
    def backward(tensors: Any, *arguments: Any, **named: Any) -> Any:
        afterwards = _announce(tensors)
        result = real(tensors, *arguments, **named)
        for then in afterwards:
            then()
        return result

    # Only this frame is kept from the compiler. What the pass calls is compiled as it would be without us.
    return torch.compiler.disable(backward, recursive=False)


def listen(listener: Listener) -> None:
    global _listeners, _stand_in, _real
    with _lock:
        _listeners += (listener,)
        if _stand_in is None:
            _real = torch.autograd.backward
            torch.autograd.backward = _stand_in = _around(_real)


def stop_listening(listener: Listener) -> None:
    """If another library has wrapped ours meanwhile, ours stays, idle."""
    global _listeners, _stand_in
    with _lock:
        _listeners = tuple(each for each in _listeners if each != listener)
        if not _listeners and torch.autograd.backward is _stand_in:
            torch.autograd.backward, _stand_in = _real, None
