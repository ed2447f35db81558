"""Runs that their script has left behind, as when a notebook's cell is run again."""

import weakref
from contextlib import suppress

from metricsunits.loop.recorded import RecordedLoop

_open: dict[weakref.ref[object], RecordedLoop] = {}
# Those whose `Run` is gone. A collection may happen on any thread, so there they are only noted.
abandoned: list[weakref.ref[object]] = []


def open_in_place_of_any(run: object, new: RecordedLoop) -> None:
    """Open `new` for as long as `run` lives.

    In `run = watch(...)` the earlier run is dropped only once the call has returned. If that may be the case
    of one in the same folder, `new` takes its seat later, so as to restart it and not to join it.
    """
    close_abandoned()
    earlier = [loop for loop in list(_open.values()) if loop.is_open and not loop.in_with]
    for loop in earlier:
        if (
            loop.recording.closed_step != loop.start_step
            and loop.wish.name == new.wish.name
            and loop.target.is_same_as(new.target)
        ):
            loop.close(left_open=True)
    if not any(
        loop.is_open and (loop.folder, loop.wish.name) == (new.folder, new.wish.name) for loop in earlier
    ):
        new.take_seat()
    new.open()
    _open[weakref.ref(run, _note)] = new


def _note(run: weakref.ref[object]) -> None:
    if loop := _open.get(run):
        loop.recording.is_abandoned = True
    abandoned.append(run)


def close_abandoned() -> None:
    with suppress(IndexError):
        while True:
            if loop := _open.pop(abandoned.pop(), None):
                loop.close(left_open=True)
