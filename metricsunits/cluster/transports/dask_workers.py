"""Dask's workers as slaves, reached with `Client.run` over Dask's own connections.

Jobs are not Dask tasks: Dask would rerun a task elsewhere by its own rules, and wait for ever for one that is
pinned to a dead worker. Here the master alone decides what is lost and what is done again.
"""

import asyncio
import logging
import queue
import time
import uuid
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from metricsunits.cluster.protocol import BEAT_SECONDS, Message, Settings
from metricsunits.cluster.transports import dask_slave
from metricsunits.cluster.transports.base import Broken, Closed, Connection, Opened, Post, Received, Transport
from metricsunits.errors import RunError, UsageError, describe, first_line, import_extra

_log = logging.getLogger(__name__)

_CLOCK_SECONDS = 5.0
_FAREWELL_SECONDS = 3.0


class _WorkerConnection(Connection):
    def __init__(self, client: Any, address: str, run: str, timeout: float, post: Post) -> None:
        super().__init__(f"the Dask worker {address}")
        self._client, self._address = client, address
        self._mailbox = uuid.uuid4().hex
        self._loop = asyncio.get_running_loop()
        self._outgoing: asyncio.Queue[Message | None] = asyncio.Queue()
        self._ended = asyncio.Event()
        self.task = asyncio.create_task(self._carry(run, timeout, post))

    def send(self, message: Message) -> None:
        self._loop.call_soon_threadsafe(self._outgoing.put_nowait, message)

    def close(self, *, orderly: bool) -> None:
        with suppress(RuntimeError):  # The client's loop has closed.
            self._loop.call_soon_threadsafe(
                (lambda: self._outgoing.put_nowait(None)) if orderly else self._ended.set
            )

    async def _call(self, function: Any, *arguments: Any) -> Any:
        answer = (await self._client.run(function, *arguments, workers=[self._address]))[self._address]
        self.heard = True
        return answer

    async def _read_clock(self) -> None:
        sent = time.monotonic_ns()
        self.clock.add(sent, await self._call(dask_slave.read_clock), time.monotonic_ns())

    async def _keep_sending(self) -> None:
        while message := await self._outgoing.get():
            await self._call(dask_slave.deliver, self._mailbox, [tuple(message)])

    async def _keep_fetching(self, run: str, timeout: float, post: Post) -> None:
        await self._call(dask_slave.open_mailbox, run, self._mailbox, timeout)
        for _ in range(5):
            await self._read_clock()
        self.opened, clock_read = True, time.monotonic()
        post(Opened(self))
        while True:
            for message in await self._call(dask_slave.fetch, self._mailbox):
                post(Received(self, Message(*message)))
            if time.monotonic() - clock_read > _CLOCK_SECONDS:
                await self._read_clock()
                clock_read = time.monotonic()

    async def _carry(self, run: str, timeout: float, post: Post) -> None:
        """Move messages both ways until either end gives up."""
        work = (self._keep_sending(), self._keep_fetching(run, timeout, post), self._ended.wait())
        tasks = [asyncio.create_task(each) for each in work]
        reason = "it left the cluster"
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for error in filter(None, [task.exception() for task in done]):
                reason = first_line(error)
                if isinstance(error, ImportError):
                    post(Broken(RunError(f"{self.name} needs metricsunits installed: {reason}")))
        finally:
            for task in tasks:
                task.cancel()
            if self.opened:
                post(Closed(self, reason))


class DaskWorkers(Transport):
    def __init__(self, client_or_address: Any, settings: Settings) -> None:
        distributed = import_extra("distributed", "dask")
        self._run = uuid.uuid4().hex
        self._timeout = settings.heartbeat_timeout
        self._watching: Future[None] | None = None
        self._owns_client = not isinstance(client_or_address, distributed.Client)
        self._client = client_or_address
        if self._owns_client:
            try:
                self._client = distributed.Client(client_or_address, set_as_default=False, timeout=15)
            except Exception as error:
                cause = str(error).partition("\n")[0]
                raise UsageError(f"cannot reach a Dask scheduler at {client_or_address}: {cause}") from error
        if self._client.status != "running" or self._client.asynchronous:
            raise UsageError("dask= takes an open Client made without asynchronous=True, or an address")

    def start(self) -> int:
        self.events = queue.SimpleQueue()
        workers = len(self._client.nthreads())
        if not workers:
            _log.info("waiting for Dask workers")
        self._watching = asyncio.run_coroutine_threadsafe(self._watch(), self._client.loop.asyncio_loop)
        return workers

    def poll(self, *, replace: bool) -> None:
        if self._client.status == "closed":
            raise RunError("the Dask client was closed, or lost its scheduler")

    async def _watch(self) -> None:
        """Keep one connection to each worker that the scheduler knows."""
        carried: dict[str, _WorkerConnection] = {}
        connect = partial(_WorkerConnection, run=self._run, timeout=self._timeout, post=self.events.put)
        try:
            while True:
                addresses = await self._client.nthreads()
                carried = {address: each for address, each in carried.items() if not each.task.done()}
                for address in carried.keys() - addresses.keys():
                    carried[address].close(orderly=False)
                for address in addresses.keys() - carried.keys():
                    carried[address] = connect(self._client, address)
                await asyncio.sleep(BEAT_SECONDS)
        except Exception as error:
            self.events.put(Broken(RunError(f"lost the Dask scheduler: {describe(error)}")))
        finally:
            for connection in carried.values():
                connection.task.cancel()

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()
            # A worker that does not answer ends its slave by itself, later.
            with suppress(Exception):
                self._client.sync(self._dismiss_all, callback_timeout=_FAREWELL_SECONDS)
        if self._owns_client:
            self._client.close()

    async def _dismiss_all(self) -> None:
        await self._client.run(dask_slave.end_run, self._run, on_error="ignore")
