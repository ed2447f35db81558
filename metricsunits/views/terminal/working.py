"""A line on the terminal that shows how far long work has got. It is gone before anything else is printed."""

import sys
import time

from metricsunits.views.text import printable

_PATIENCE_SECONDS, _REDRAW_SECONDS = 1.0, 0.1
_CELLS = 20


class WorkingLine:
    """A listener for `progress`. Work within other work is named after that, whose share the bar shows."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._under_way: dict[str, float] = {}
        self._is_drawn = False

    def __call__(self, what: str, done: int, total: int) -> None:
        if done < total:
            self._under_way[what] = done / total
        else:
            self._under_way.pop(what, None)
        if not self._under_way and self._is_drawn:
            self._draw("")
        elif self._under_way and time.monotonic() >= self._due:
            self._due = time.monotonic() + _REDRAW_SECONDS
            share = next(iter(self._under_way.values()))
            stages = printable(": ".join(self._under_way))[:48]
            self._draw(f"[{'#' * int(share * _CELLS):.<{_CELLS}}] {share:4.0%} {stages}")

    def _draw(self, text: str) -> None:
        self._is_drawn = bool(text)
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
