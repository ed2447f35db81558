"""Telling whoever listens, such as a terminal, how far some long work has got."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

# Called with what is being done, how much of it is done, and how much there is.
listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)


def counted(what: str, items: Sequence[Item]) -> Iterator[Item]:
    tell = listener.get()
    if tell is None:
        yield from items
        return
    try:
        for done, item in enumerate(items):
            tell(what, done, len(items))
            yield item
    finally:
        tell(what, len(items), len(items))
