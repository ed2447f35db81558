"""The master's main loop: it feeds a transport's events to the `Master` and carries out the answers.

It runs on the caller's thread, so hooks never run concurrently and a slow hook holds up no heartbeat.
"""

import math
import queue
import time
from collections.abc import Callable
from dataclasses import dataclass

from metricsunits.cluster.logic.master import Master
from metricsunits.cluster.logic.peers import Send
from metricsunits.cluster.snapshot import SnapshotWriter
from metricsunits.cluster.transports.base import Broken, Closed, Connection, Opened, Received, Transport
from metricsunits.errors import RunError
from metricsunits.graph.session import Session

_TICK_SECONDS = 0.1
# However short the interval, snapshots of a large model take no more than this share of the master's time.
_SNAPSHOT_SHARE = 0.1


@dataclass
class Controls:
    """How the command line follows and ends a run."""

    # Called with the jobs done, the jobs in all if known, and the slaves.
    progress: Callable[[int, int | None, int], None] = lambda done, total, slaves: None
    driving: bool = False
    terminating: bool = False

    def terminate(self, *signal_and_frame: object) -> None:
        """A handler for SIGTERM. A master first finishes its hook, so that its snapshot is whole."""
        again, self.terminating = self.terminating, True
        if again or not self.driving:
            raise KeyboardInterrupt


class Driver:
    def __init__(
        self, session: Session, transport: Transport, controls: Controls, snapshots: SnapshotWriter | None
    ) -> None:
        self._session, self._transport, self._controls = session, transport, controls
        self._snapshots = snapshots
        self._events = transport.events
        self._connections: set[Connection] = set()
        self._next_tick = self._next_snapshot = 0.0
        self._between_events = True

    def run(self, master: Master, total_jobs: int | None) -> None:
        """Drive `master` to the end of its run, and raise if that end was not clean."""
        self._master, self._total_jobs = master, total_jobs
        self._controls.driving = self._session.running = True
        try:
            self._snapshot()
            try:
                self._loop()
            except KeyboardInterrupt as interrupt:
                master.consistent &= self._between_events
                self._next_tick = 0.0  # The tick may be the event that was lost.
                self._end(interrupt)
                self._loop()
            self._controls.progress(master.ledger.applied, total_jobs, master.most_slaves)
            if master.error:
                raise master.error
            self._snapshot()
        finally:
            self._controls.driving = self._session.running = False
            self._session.recording.job = None
            for connection in self._connections:
                connection.close(orderly=False)

    def _end(self, error: BaseException, *, dismiss: bool = True) -> None:
        if not self._master.ending:
            self._snapshot()
        self._master.end(error, dismiss=dismiss)
        self._carry_out()

    def _loop(self) -> None:
        while not self._master.finished:
            if self._controls.terminating and not self._master.error:
                self._end(KeyboardInterrupt(), dismiss=self._transport.starts_slaves)
                continue
            now = time.monotonic()
            if now >= self._next_tick:
                # Through the queue, so that a result which came in time is read before its deadline.
                self._next_tick = math.inf
                self._events.put(now)
            self._between_events = True
            try:
                event = self._events.get(timeout=max(0.0, min(self._next_tick - now, _TICK_SECONDS)))
            except queue.Empty:
                continue
            self._between_events = False
            self._handle(event)
            self._carry_out()

    def _handle(self, event: object) -> None:
        match event:
            case Received(connection, message):
                self._master.received(connection, message)
            case Opened(connection):
                self._connections.add(connection)
                self._master.connected(connection, connection.name)
            case Closed(connection, reason) if connection in self._connections:
                self._master.lost(connection, self._transport.explain(connection, reason))
            case Broken(error):
                self._end(error, dismiss=False)
            case float(now):
                self._tick(now)

    def _tick(self, now: float) -> None:
        master = self._master
        self._next_tick = time.monotonic() + _TICK_SECONDS
        try:
            self._transport.poll(replace=not master.ending)
        except RunError as error:
            self._end(error, dismiss=False)
        for connection in self._connections:
            if connection.heard:
                connection.heard = False
                master.heard(connection)
        master.tick(now)
        if not master.ending:
            self._controls.progress(master.ledger.applied, self._total_jobs, len(master.joined()))
            if now >= self._next_snapshot:
                self._snapshot()

    def _snapshot(self) -> None:
        start = time.monotonic()
        if self._snapshots and self._master.consistent:
            self._snapshots.write(self._master.ledger, self._master.joined())
        end, interval = time.monotonic(), self._master.settings.snapshot_interval
        self._next_snapshot = end + max(interval, (end - start) / _SNAPSHOT_SHARE)

    def _carry_out(self) -> None:
        for instruction in self._master.instructions():
            connection = instruction.peer
            if isinstance(instruction, Send):
                if instruction.message.kind == "job":
                    offset_ns = self._session.recording.clock.offset_ns
                    instruction.message.info["clock"] = offset_ns + connection.clock.skew_ns
                connection.send(instruction.message)
            else:
                self._connections.discard(connection)
                connection.close(orderly=instruction.orderly)
