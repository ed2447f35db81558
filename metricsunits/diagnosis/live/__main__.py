"""The process that checks a loop's run. Its standard input is a socket, and its argument the loop's process id."""

import gc
import os
import socket
import sys
import threading
import time
from functools import cache

from metricsunits.diagnosis.live.causes import Published
from metricsunits.diagnosis.live.messages import Answer, Inbox, Occasion, Request, packed
from metricsunits.diagnosis.live.monitor import Monitor
from metricsunits.errors import first_line
from metricsunits.store.journal.reading import read_states
from metricsunits.store.writers import Status, WriterRecord

# How long to wait for the rows of a step: those of the loop that asks, and those of the other ranks.
_OWN_SECONDS, _OTHERS_SECONDS = 5.0, 1.0


def _end_with(parent: int) -> None:
    """The socket does not tell of a kill, as the loop's forked workers may hold it open."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)


def _await_rows(request: Request) -> None:
    """A NaN may have begun on another rank, whose rows reach the disk a little later."""

    def lags(writer: WriterRecord, waited: float) -> bool:
        if writer.id == request.writer["id"]:
            return (writer.clock_ns or 0) < request.clock_ns and waited < _OWN_SECONDS
        is_rank = writer.status is Status.RUNNING and not writer.joined
        return is_rank and (writer.step or 0) < request.step and waited < _OTHERS_SECONDS

    began = time.monotonic()
    while any(
        lags(WriterRecord.of(each.record), time.monotonic() - began) for each in read_states(request.folder)
    ):
        time.sleep(0.02)


def _monitor_for(request: Request) -> Monitor:
    """Only the first rank reads the rows of all, or the work would grow with the square of their number."""
    writer = WriterRecord.of(request.writer)
    only = writer.name if writer.rank or writer.joined else None
    return Monitor(request.folder, only=only, resumed_after=writer.start_step or 0)


def _findings(monitor: Monitor, request: Request) -> list[Published]:
    monitor.move_to(request.folder)
    if request.occasion is Occasion.ROUTINE:
        return monitor.check(request.step)
    if request.occasion is Occasion.END:
        return monitor.check_at_end()
    _await_rows(request)
    return monitor.check_at_once(request.step)


def _tidy_up() -> None:
    """Cycles hold a check's rows, and too few objects are made to prompt Python to look for them."""
    gc.collect()
    _pass_over_libraries()


@cache
def _pass_over_libraries() -> None:
    """The first check has loaded them all. Walking their objects would take a fifth of each later one."""
    gc.freeze()


def main() -> None:
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    connection, inbox, monitor = socket.socket(fileno=0), Inbox(), None
    while data := connection.recv(1 << 16):
        for request in inbox.feed(data):
            monitor = monitor or _monitor_for(request)
            try:
                answer = packed(Answer(_findings(monitor, request)))
            except Exception as error:  # The loop logs it, and the next check may well succeed.
                answer = packed(Answer([], first_line(error)))
            connection.sendall(answer)
            _tidy_up()


if __name__ == "__main__":
    main()
