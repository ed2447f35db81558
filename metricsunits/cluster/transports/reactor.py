"""A private Twisted reactor that is turned by whichever thread is free.

The thread that runs the user's code turns it while it waits for an event, because handing each message
from thread to thread would double the cost of a job. While that thread is busy, a deputy takes over, so
heartbeats and large frames keep moving. The global reactor is never installed: it cannot restart, and it
belongs to the user.
"""

import os
import queue
import signal
import socket
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

_T = TypeVar("_T")

_TAKEOVER_SECONDS = 0.05
_DRAIN_SECONDS = 1.0
# Falling asleep and waking cost about as much as a small job. While answers come this quickly, we stay awake.
_BRISK_SECONDS = 0.0004
# A reactor never closes its three descriptors, so each process uses its old ones again.
_spare: defaultdict[int, list[Any]] = defaultdict(list)


def _borrow_reactor() -> Any:
    if sys.platform == "linux":
        from twisted.internet.epollreactor import EPollReactor as Reactor
    else:
        from twisted.internet.selectreactor import SelectReactor as Reactor
    try:
        return _spare[os.getpid()].pop()
    except IndexError:
        return Reactor()


class Pump:
    """An `Inbox` whose `get` also moves bytes. The thread that makes it is its owner, and must close it."""

    def __init__(self) -> None:
        self.reactor = _borrow_reactor()
        self._events: deque[Any] = deque()
        self._calls: deque[Callable[[], object]] = deque()
        self._owner = threading.get_ident()
        self._turn = threading.Lock()
        self._turner: int | None = None
        self._owner_waits = False
        self._visits = 0
        self._brisk = False
        self._closed = threading.Event()
        self._deferred: list[Callable[[], object]] = []
        self._handlers: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    signal.signal(number, self._on_signal)
        self._deputy = threading.Thread(target=self._stand_in, name="metricsunits-wire", daemon=True)
        self._deputy.start()

    def _on_signal(self, number: int, frame: Any) -> None:
        # Twisted would swallow a KeyboardInterrupt and drop a connection, so handlers wait until we have left it.
        if self._owner_waits:
            self._deferred.append(partial(self._handlers[number], number, frame))
            self.reactor.wakeUp()
        else:
            self._handlers[number](number, frame)

    def _rouse(self) -> None:
        if self._turner not in (None, threading.get_ident()):
            self.reactor.wakeUp()

    def put(self, event: Any) -> None:
        self._events.append(event)
        self._rouse()

    def call(self, function: Callable[[], object]) -> None:
        """Have `function` called where it may touch the reactor. Any thread may ask."""
        self._calls.append(function)
        self._rouse()

    def wait_for(self, function: Callable[[], _T]) -> _T:
        outcome: Future[_T] = Future()

        def settle() -> None:
            try:
                outcome.set_result(function())
            except Exception as error:
                outcome.set_exception(error)

        self.call(settle)
        if threading.get_ident() == self._owner:
            self._visit(0.0)
        return outcome.result()

    def adopt(self, connection: socket.socket, factory: Any) -> None:
        """Hand a connected socket over to the reactor."""
        with connection:
            connection.setblocking(False)
            self.wait_for(
                lambda: self.reactor.adoptStreamConnection(connection.fileno(), connection.family, factory)
            )

    def get(self, *, timeout: float | None = None) -> Any:
        self._visit(float("inf") if timeout is None else timeout)
        if not self._events:
            raise queue.Empty
        return self._events.popleft()

    def _visit(self, seconds: float) -> None:
        """As the owner, turn the reactor at least once, and then until there is an event or the time is up."""
        self._owner_waits = True
        try:
            self._rouse()
            with self._turn:
                self._turner = self._owner
                start = time.monotonic()
                deadline = start + seconds
                self._turn_once(0.0 if self._brisk else seconds, self._has_news)
                while self._brisk and not self._has_news() and time.monotonic() - start < _BRISK_SECONDS:
                    os.sched_yield()
                    self.reactor.doIteration(0)
                while not self._events and (left := deadline - time.monotonic()) > 0 and not self._deferred:
                    self._turn_once(left, self._has_news)
                self._brisk = time.monotonic() - start < _BRISK_SECONDS
                self._turner = None
        finally:
            self._visits += 1
            self._owner_waits = False
        if self._deferred:
            self._deferred.pop(0)()
            if not self._events and seconds == float("inf"):
                self._visit(seconds)

    def _has_news(self) -> bool:
        return bool(self._events or self._deferred)

    def _turn_once(self, seconds: float, hurried: Callable[[], bool]) -> None:
        self.reactor.runUntilCurrent()
        while self._calls:
            self._calls.popleft()()
        due = self.reactor.timeout()
        self.reactor.doIteration(0 if hurried() else min(seconds, 1.0 if due is None else due))

    def _stand_in(self) -> None:
        def relieved() -> bool:
            return self._owner_waits or self._closed.is_set()

        seen = -1
        while not self._closed.wait(_TAKEOVER_SECONDS):
            if seen == self._visits and not relieved() and self._turn.acquire(blocking=False):
                try:
                    self._turner = threading.get_ident()
                    while not relieved():
                        self._turn_once(1.0, relieved)
                finally:
                    self._turner = None
                    self._turn.release()
            seen = self._visits

    def close(self) -> None:
        """Give the last words a moment to leave, then drop every connection."""
        self._closed.set()
        self._rouse()
        self._deputy.join()
        reactor, deadline = self.reactor, time.monotonic() + _DRAIN_SECONDS
        try:
            while (self._calls or {*reactor.getReaders(), *reactor.getWriters()} - {reactor.waker}) and (
                time.monotonic() < deadline
            ):
                self._events.clear()
                self._visit(0.002)
        finally:
            for number, handler in self._handlers.items():
                if signal.getsignal(number) == self._on_signal:
                    signal.signal(number, handler)
            reactor.disconnectAll()
            for call in reactor.getDelayedCalls():
                call.cancel()
            _spare[os.getpid()].append(reactor)
