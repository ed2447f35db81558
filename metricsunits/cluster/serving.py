"""A slave's main loop, on any transport."""

import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from metricsunits.cluster.logic.worker import Worker
from metricsunits.cluster.protocol import Message
from metricsunits.cluster.transports.base import Broken, Closed, Connection, Event, Inbox, Opened, Received

# When the master has ended the run or is gone, a unit that still runs is interrupted after the first of
# these, and the process is ended after the second.
INTERRUPT_SECONDS = 2.0
EXIT_SECONDS = 5.0
_GOODBYE_SECONDS = 10.0


class Serving:
    """Runs a `Worker` on the calling thread, so that the user's code has the main thread of a slave process."""

    def __init__(self, worker: Worker, events: Inbox, *, owns_process: bool) -> None:
        self.worker = worker
        self._owns_process = owns_process
        self._events = events
        self._connection: Connection | None = None
        self._open: set[Connection] = set()
        self._working = False
        self.dismissed = False

    def post(self, event: Event) -> None:
        """Called by the transport's thread."""
        if isinstance(event, Opened):
            self._open.add(event.connection)
        elif isinstance(event, Closed):
            self._open.discard(event.connection)
        elif isinstance(event, Broken) or event.message.kind in ("stop", "refused"):
            first, self.dismissed = not self.dismissed, True
            self.worker.abort()
            if first and self._owns_process and self._working:
                threading.Thread(target=self._force_out, daemon=True).start()
        self._events.put(event)

    def beat(self, connection: Connection) -> None:
        """Called by the transport's thread with each heartbeat."""
        if connection is self._connection and (rows := self.worker.streamed_rows()):
            connection.send(rows)

    def _force_out(self) -> None:
        time.sleep(INTERRUPT_SECONDS)
        if self._working and (main := threading.main_thread().ident):
            signal.pthread_kill(main, signal.SIGINT)
            time.sleep(EXIT_SECONDS)
        if self._working:
            message = "metricsunits: the run is over, but a unit does not return; exiting"
            print(message, file=sys.stderr, flush=True)
            os._exit(1)

    def _answer(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if self._connection:
                self._connection.send(message)

    def serve(self) -> BaseException | None:
        """Work until the run ends, and return why it ended unless it did so cleanly."""
        worker = self.worker
        try:
            while not worker.done:
                with worker.waiting():
                    event = self._events.get()
                self._handle(event)
        except KeyboardInterrupt as interrupt:
            mid_job, self._working = self._working, False
            worker.error = worker.error or interrupt
            self._answer(worker.leave(mid_job=mid_job))
        self._working = False
        # The master hangs up when it has everything.
        deadline = time.monotonic() + _GOODBYE_SECONDS
        with suppress(queue.Empty):
            while self._connection in self._open:
                self._events.get(timeout=max(0.0, deadline - time.monotonic()))
        return worker.error

    def _handle(self, event: Event) -> None:
        if isinstance(event, Opened):
            hello = self.worker.hello(event.connection.token)
            self._connection = event.connection
            self._answer([hello])
        elif isinstance(event, Broken):
            self.worker.error = event.error
            self._answer(self.worker.leave())
        elif isinstance(event, Received):
            ends = event.message.kind in ("stop", "refused")
            if ends or event.connection in self._open:
                self._working = not ends
                self._answer(self.worker.handle(event.message))
                self._working = False
