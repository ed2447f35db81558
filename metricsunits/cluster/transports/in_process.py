"""One slave on the master's own thread, for a workflow with `Rounds` that is run with no slaves."""

import queue
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from metricsunits.cluster.logic.worker import Worker
from metricsunits.cluster.protocol import Message
from metricsunits.cluster.shipping.codec import Codec
from metricsunits.cluster.transports.base import Connection, Opened, Received, Transport


class _Turns(Connection):
    """Also the master's inbox: whenever the master would wait, the slave takes its turn."""

    def __init__(self, worker: Worker) -> None:
        super().__init__("the slave in this process")
        self._worker = worker
        self._for_slave: deque[Message] = deque()
        self._for_master: deque[Any] = deque([Opened(self), Received(self, worker.hello(""))])

    def send(self, message: Message) -> None:
        self._for_slave.append(message)

    def close(self, *, orderly: bool) -> None:
        self._for_slave.clear()

    def put(self, event: Any) -> None:
        self._for_master.append(event)

    def answer(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.put(Received(self, message))

    def get(self, timeout: float) -> Any:
        try:
            while self._for_slave and not (self._for_master or self._worker.done):
                self.answer(self._worker.handle(self._for_slave.popleft()))
        except KeyboardInterrupt:
            self.answer(self._worker.leave(mid_job=True))
            raise
        if not self._for_master:
            time.sleep(timeout)
            raise queue.Empty
        return self._for_master.popleft()


class InProcess(Transport):
    """The slave has a workflow of its own and gets pickled payloads, so that the hooks do what they do elsewhere."""

    def __init__(self, slaves_own: Codec) -> None:
        self.worker = Worker()
        self._codec = slaves_own

    def start(self) -> int:
        self.worker.adopt(self._codec)
        self._turns = _Turns(self.worker)
        self.events: Any = self._turns
        return 1

    def poll(self, *, replace: bool) -> None:
        self._turns.heard = True
        self._turns.answer(filter(None, [self.worker.streamed_rows()]))

    def close(self) -> None:
        deque(self.worker.leave(), maxlen=0)  # Its units stop, if they have not yet.
