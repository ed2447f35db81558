"""Twisted moves the frames and the heartbeats, on a private reactor in a thread of its own.

The global reactor is never installed: it cannot restart, and it belongs to the user. Ours lives as long as
the process, because each reactor leaks descriptors.
"""

import functools
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from twisted.internet import protocol
from twisted.python.failure import Failure

from metricsunits.cluster.framing import FrameReader, FramingError, frame
from metricsunits.cluster.links import Closed, Link, Opened, Post, Received
from metricsunits.cluster.protocol import BEAT_SECONDS, Message

_T = TypeVar("_T")
_FIRST_PINGS = 8
_LINGER_SECONDS = 5.0
_starting = threading.Lock()


@functools.cache
def _reactor_of(pid: int) -> Any:
    if sys.platform == "linux":
        from twisted.internet.epollreactor import EPollReactor as Reactor
    else:
        from twisted.internet.selectreactor import SelectReactor as Reactor
    made = Reactor()
    made._registerAsIOThread = False  # That role belongs to the user's own reactor.
    threading.Thread(target=made.run, args=(False,), name="metricsunits-wire", daemon=True).start()
    return made


def reactor() -> Any:
    with _starting:
        return _reactor_of(os.getpid())


def in_reactor(function: Callable[[], _T]) -> _T:
    """Call `function` in the reactor's thread, and wait for it."""
    outcome: Future[_T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    reactor().callFromThread(call)
    return outcome.result()


def adopt(connection: socket.socket, factory: Any) -> None:
    """Hand a connected socket over to the reactor."""
    with connection:
        connection.setblocking(False)
        in_reactor(lambda: reactor().adoptStreamConnection(connection.fileno(), connection.family, factory))


class Wire(protocol.Protocol, Link):
    """One connection, as a Twisted protocol on one side and as a `Link` on the other."""

    transport: Any

    def __init__(self, name: str, post: Post, on_beat: Callable[[Link], None] | None = None) -> None:
        Link.__init__(self, name)
        self.opened = False
        self._post = post
        self._on_beat = on_beat
        self._reactor = reactor()
        self._reader = FrameReader()
        self._reason: str | None = None
        self._timer: Any = None  # The next heartbeat, or once we have hung up, the end of our patience.

    def send(self, message: Message) -> None:
        self._reactor.callFromThread(self._write, frame(message))

    def close(self, *, orderly: bool) -> None:
        self._reactor.callFromThread(self.hang_up, "we hung up", orderly)

    # The rest runs in the reactor's thread.

    def connectionMade(self) -> None:
        self.open()

    def open(self) -> None:
        """Begin to trust the peer."""
        self.opened = True
        self._post(Opened(self))
        self._beat()

    def _write(self, parts: list[bytes]) -> None:
        if self._reason is None:
            self.transport.writeSequence(parts)

    def _ping(self) -> None:
        self._write(frame(Message("ping", {"sent": time.monotonic_ns()})))

    def _set_timer(self, seconds: float = 0.0, action: Callable[[], None] | None = None) -> None:
        # Twisted's LoopingCall would install the global reactor.
        if self._timer and self._timer.active():
            self._timer.cancel()
        self._timer = action and self._reactor.callLater(seconds, action)

    def _beat(self) -> None:
        self._set_timer(BEAT_SECONDS, self._beat)
        self._ping()
        if self._on_beat:
            self._on_beat(self)

    def hang_up(self, reason: str, orderly: bool = False) -> None:
        if self._reason is None:
            self._reason = reason
            if orderly:
                self.transport.loseConnection()
            # A frozen peer would never take what is still buffered for it.
            self._set_timer(_LINGER_SECONDS * orderly, self.transport.abortConnection)

    def dataReceived(self, data: bytes) -> None:
        if not self.opened or self._reason is not None:
            return
        self.heard = True
        try:
            for message in self._reader.feed(data):
                self.deliver(message)
        except FramingError as error:
            self.hang_up(str(error))
        except (KeyError, TypeError):
            self.hang_up("it sent a malformed heartbeat")

    def deliver(self, message: Message) -> None:
        if message.kind == "ping":
            self._write(frame(Message("pong", {"sent": message.info["sent"], "now": time.monotonic_ns()})))
        elif message.kind == "pong":
            self.clock.add(message.info["sent"], message.info["now"], time.monotonic_ns())
            if len(self.clock) < _FIRST_PINGS:
                self._ping()
        else:
            self._post(Received(self, message))

    def connectionLost(self, reason: Failure = protocol.connectionDone) -> None:
        self._reason = self._reason or "the connection closed"
        self._reader = FrameReader()
        self._set_timer()
        if self.opened:
            self._post(Closed(self, self._reason))


class Factory(protocol.Factory):
    noisy = False

    def __init__(self, build: Callable[[Any], Wire]) -> None:
        self._build = build

    def buildProtocol(self, addr: Any) -> Wire:
        return self._build(addr)
