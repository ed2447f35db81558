"""A private Twisted reactor on its own thread, and the connections that one master or slave has on it.

The global reactor is never installed: it cannot restart, and it belongs to the user.
"""

import functools
import os
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from twisted.internet.threads import blockingCallFromThread
from twisted.python import threadable

from metricsunits.cluster.transports.base import Inbox

_DRAIN_SECONDS = 1.0
_starting = threading.Lock()


@functools.cache
def _reactor_of(pid: int) -> Any:
    """One for the life of a process, because a reactor can neither start again nor close its descriptors."""
    if sys.platform == "linux":
        from twisted.internet.epollreactor import EPollReactor as Reactor
    else:
        from twisted.internet.selectreactor import SelectReactor as Reactor
    reactor: Any = Reactor()
    # A reactor that starts claims to be the program's one I/O thread, but the user may run their own.
    reactor.callWhenRunning(setattr, threadable, "ioThread", threadable.ioThread)
    run = functools.partial(reactor.run, installSignalHandlers=False)
    threading.Thread(target=run, name="metricsunits-reactor", daemon=True).start()
    return reactor


class Network:
    """Any thread may use it. Its streams live on the reactor's thread, and tell of themselves in `events`."""

    def __init__(self) -> None:
        with _starting:
            self.reactor = _reactor_of(os.getpid())
        self.events: Inbox = queue.SimpleQueue()
        self.streams: set[Any] = set()

    def wait_for(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` on the reactor's thread, and return its result."""
        return blockingCallFromThread(self.reactor, function, *arguments)

    def adopt(self, connected: socket.socket, factory: Any) -> None:
        """Hand a socket over to the reactor."""

        def adopt() -> None:
            with connected:
                connected.setblocking(False)
                self.reactor.adoptStreamConnection(connected.fileno(), connected.family, factory)

        self.wait_for(adopt)

    def close(self) -> None:
        """Give the last words a moment to leave, then drop every connection."""
        deadline, streams = time.monotonic() + _DRAIN_SECONDS, self.wait_for(list, self.streams)
        try:
            for stream in streams:
                stream.ended.wait(deadline - time.monotonic())
        finally:
            self.wait_for(lambda: [stream.transport.abortConnection() for stream in list(self.streams)])
