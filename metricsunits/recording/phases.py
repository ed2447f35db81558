"""Which thread is in a phase, such as validation, that is no part of the training step."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident


class Phases:
    def __init__(self) -> None:
        self.stepping_thread = get_ident()
        self._names: dict[int, str] = {}

    def current(self) -> str | None:
        """This thread's phase, or else the loop's: while that is in one, nothing trains."""
        if not self._names:
            return None
        return self._names.get(get_ident(), self._names.get(self.stepping_thread))

    @contextmanager
    def entered(self, name: str) -> Iterator[bool]:
        """Gives whether the block holds up the loop, and is not within another that does."""
        thread = get_ident()
        outer, self._names[thread] = self._names.get(thread), name
        try:
            yield outer is None and thread == self.stepping_thread
        finally:
            if outer is None:
                self._names.pop(thread, None)
            else:
                self._names[thread] = outer
