"""The progress bar of a run with slaves."""

import time
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from metricsunits.views.text import console
from metricsunits.words import count

_LOG_SECONDS = 30.0
_BAR_CELLS = 30


class JobProgress:
    """A live bar on a terminal. In a log, a line now and then, and one at the end."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        columns = (BarColumn(_BAR_CELLS), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
        self._bar = Progress(*columns, console=self._console, auto_refresh=False, redirect_stdout=False)
        self._task = self._bar.add_task("", total=None)
        self._line = ""
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __call__(self, done: int, total: int | None, slaves: int) -> None:
        jobs = f"{done:,}" if total is None else f"{done:,}/{total:,}"
        self._line = f"{jobs} jobs, {count(slaves, 'slave')}"
        if self._console.is_terminal:
            self._bar.update(self._task, completed=done, total=total, description=self._line)
            self._bar.start()
            self._bar.refresh()
            return
        if total:
            filled = _BAR_CELLS * min(done, total) // total
            self._line = f"[{'#' * filled:.<{_BAR_CELLS}}] {self._line}"
        if time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            self._console.print(self._line)

    def __exit__(self, *error: object) -> None:
        if self._line:
            self._bar.stop() if self._console.is_terminal else self._console.print(self._line)
