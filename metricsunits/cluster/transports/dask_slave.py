"""What runs on a Dask worker: the slave's loop in a thread, and the calls through which the master reaches it.

The calls are coroutines, so Dask runs them on the worker's event loop and they answer during a long job.
"""

import asyncio
import logging
import queue
import threading
import time
from contextlib import suppress
from typing import Any

from metricsunits.cluster.logic.worker import Worker
from metricsunits.cluster.protocol import BEAT_SECONDS, Message
from metricsunits.cluster.serving import Serving
from metricsunits.cluster.transports.base import Broken, Closed, Connection, Opened, Received
from metricsunits.errors import RunError

# A slave that no master has called for this long stops its units and frees its memory.
ABANDONED_SECONDS = 60.0


class _Mailbox(Connection):
    """Holds the slave's messages until the master fetches them."""

    def __init__(self, name: str, slave: "_Slave") -> None:
        super().__init__(name)
        self.slave = slave
        self.waiting: asyncio.Queue[Message] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()

    def send(self, message: Message) -> None:
        with suppress(RuntimeError):  # The worker has shut down.
            self._loop.call_soon_threadsafe(self.waiting.put_nowait, message)

    def close(self, *, orderly: bool) -> None:
        if _mailboxes.pop(self.name, None):
            self.slave.serving.post(Closed(self, "the master hung up"))


class _Slave:
    """One run's slave on one worker. It outlives a mailbox, as a remote slave outlives a connection."""

    def __init__(self, key: tuple[str, str], timeout: float) -> None:
        self.serving = Serving(Worker(), queue.SimpleQueue(), owns_process=False)
        self.mailbox: _Mailbox | None = None
        self.silence = 0.0
        self._key = key
        self._thread = threading.Thread(target=self.serving.serve, name="metricsunits-slave", daemon=True)
        self._thread.start()
        self._watcher = asyncio.create_task(self._watch(max(ABANDONED_SECONDS, timeout)))

    async def _watch(self, patience: float) -> None:
        try:
            while self.silence < patience and (self._thread.is_alive() or self._has_mailbox()):
                await asyncio.sleep(BEAT_SECONDS)
                self.silence += BEAT_SECONDS
                if self.mailbox and self._has_mailbox():
                    self.serving.beat(self.mailbox)
        finally:
            del _slaves[self._key]
            self.dismiss()

    def _has_mailbox(self) -> bool:
        return self.mailbox is not None and self.mailbox.name in _mailboxes

    def dismiss(self) -> None:
        if self.mailbox:
            self.mailbox.close(orderly=False)
        self.serving.post(Broken(RunError("the master is gone")))


_slaves: dict[tuple[str, str], _Slave] = {}
_mailboxes: dict[str, _Mailbox] = {}


def _is_not_our_call(record: logging.LogRecord) -> bool:
    """A worker logs each function that a client runs on it, and ours come several times a second."""
    ours = [(each.__name__,) for each in (open_mailbox, read_clock, deliver, fetch, end_run)]
    return "out-of-band" not in str(record.msg) or record.args not in ours


async def open_mailbox(run: str, name: str, timeout: float, dask_worker: Any) -> None:
    logging.getLogger("distributed.worker").addFilter(_is_not_our_call)
    key = (run, dask_worker.address)
    if key not in _slaves:
        _slaves[key] = _Slave(key, timeout)
    slave = _slaves[key]
    if slave.mailbox:
        slave.mailbox.close(orderly=False)
    slave.mailbox = _mailboxes[name] = _Mailbox(name, slave)
    slave.serving.post(Opened(slave.mailbox))


async def read_clock() -> int:
    return time.monotonic_ns()


async def deliver(name: str, messages: list[tuple[Any, ...]]) -> None:
    mailbox = _mailboxes[name]
    for message in messages:
        mailbox.slave.serving.post(Received(mailbox, Message(*message)))


async def fetch(name: str) -> list[tuple[Any, ...]]:
    """The slave's messages, after waiting up to a heartbeat for the first."""
    mailbox = _mailboxes[name]
    mailbox.slave.silence = 0.0
    messages = []
    with suppress(TimeoutError):
        async with asyncio.timeout(BEAT_SECONDS):
            messages.append(await mailbox.waiting.get())
    while not mailbox.waiting.empty():
        messages.append(mailbox.waiting.get_nowait())
    return [tuple(message) for message in messages]


async def end_run(run: str, dask_worker: Any) -> None:
    if slave := _slaves.get((run, dask_worker.address)):
        slave.dismiss()
