"""Closing a run that its script leaves open."""

import atexit
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress


class AtExit:
    """Calls `close` when the process ends, with the exception that ends it if there is one."""

    def __init__(self, close: Callable[[BaseException | None], None]) -> None:
        self._close = close
        self._earlier_error = id(getattr(sys, "last_value", None))
        atexit.register(self._at_exit)
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, self._at_exit, exitpriority=0)  # Its children leave without calling atexit.
            with suppress(AttributeError, RuntimeError):
                threading._register_atexit(self._close_if_child_failed)  # type: ignore[attr-defined]

    def cancel(self) -> None:
        atexit.unregister(self._at_exit)

    def _close_if_child_failed(self) -> None:
        """In newer Pythons a child's exception is gone before its finalizers run, and only its exit code is left."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_qualname == "BaseProcess._bootstrap" and frame.f_locals.get("exitcode"):
                self._close(SystemExit(frame.f_locals["exitcode"]))

    def _at_exit(self) -> None:
        uncaught = getattr(sys, "last_value", None)
        at_prompt = hasattr(sys, "ps1")  # There an exception ends a line, not the run.
        self._close(
            sys.exception() or (None if at_prompt or id(uncaught) == self._earlier_error else uncaught)
        )
