"""A slave that finds its master over TCP, and finds it again."""

import logging
import secrets
import socket
import threading
import time
from contextlib import closing
from pathlib import Path

from metricsunits.cluster.logic.worker import Refused, Worker
from metricsunits.cluster.protocol import BEAT_SECONDS, Settings
from metricsunits.cluster.serving import Serving
from metricsunits.cluster.shipping.source import WorkflowSource
from metricsunits.cluster.transports.base import Broken, Connection, Event, Received
from metricsunits.cluster.transports.heartbeat import HeartbeatProcess
from metricsunits.cluster.transports.keys import Key
from metricsunits.cluster.transports.reactor import Network
from metricsunits.cluster.transports.tls import SecureStream, parse_address, refusal_in, secure_factory
from metricsunits.errors import RunError, UsageError

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 2.0


class _MasterStream(SecureStream):
    """One connection to the master, which hangs up when the master falls silent."""

    def __init__(self, network: Network, serving: Serving, heartbeat: HeartbeatProcess) -> None:
        super().__init__("the master", network, self._pass_on, self._watch)
        self.token = secrets.token_hex(8)
        self.refusal: str | None = None
        self._serving, self._heartbeat = serving, heartbeat
        self._timeout = Settings().heartbeat_timeout
        self._silence = 0.0

    def factory(self, key: Key) -> object:
        return secure_factory(self._network, key, lambda _: self, client=True)

    def _pass_on(self, event: Event) -> None:
        if isinstance(event, Received) and event.message.kind == "welcome":
            self._timeout = event.message.info["timeout"]
            _log.info("joined as %s", event.message.info["id"])
        self._serving.post(event)

    def _watch(self, connection: Connection) -> None:
        # Counted in beats, so that time in which this process stood still is not held against the master.
        self._silence = 0.0 if self.heard else self._silence + BEAT_SECONDS
        self.heard = False
        if self._silence > self._timeout:
            self.hang_up(f"no heartbeat for {self._timeout:g} s")
        self._heartbeat.beat(self.token)
        self._serving.beat(connection)

    def never_opened(self, error: object) -> None:
        self.refusal = refusal_in(error)


def _keep_connected(
    network: Network, serving: Serving, heartbeat: HeartbeatProcess, address: str, key: Key, patience: float
) -> None:
    """Runs beside the jobs, so that a slave in a long job still learns that its master is gone for good."""
    deadline, pause = time.monotonic() + patience, 0.05
    while not (serving.dismissed or serving.worker.done):
        stream, why = _MasterStream(network, serving, heartbeat), "the handshake broke off"
        try:
            connected = socket.create_connection(parse_address(address), _CONNECT_SECONDS)
            network.adopt(connected, stream.factory(key))
            stream.ended.wait()
        except (OSError, UnicodeError) as error:
            why = getattr(error, "strerror", None) or str(error)
        if stream.refusal:
            serving.post(Broken(Refused(f"cannot join the master at {address}: {stream.refusal}")))
        elif stream.opened:
            deadline, pause = time.monotonic() + patience, 0.05
            if not (serving.dismissed or serving.worker.done):
                _log.warning("lost the master (%s); trying to reach it for %g s", stream.reason, patience)
        elif time.monotonic() >= deadline:
            serving.post(Broken(RunError(f"no master at {address} for {patience:g} s: {why}")))
        time.sleep(pause)
        pause = max(0.0, min(2 * pause, _LONGEST_PAUSE_SECONDS, deadline - time.monotonic()))


def serve_master(file: Path, address: str, key_file: Path, patience: float) -> None:
    """Work for the master at `address` until its run ends. Raises unless that run ended cleanly."""
    if not patience > 0:
        raise UsageError(f"the patience must be a positive number of seconds, not {patience}")
    key, worker = Key(key_file), Worker(WorkflowSource.of(file))
    with HeartbeatProcess(*parse_address(address), key.path) as heartbeat, closing(Network()) as network:
        serving = Serving(worker, network.events, owns_process=True)
        _log.info("looking for the master at %s", address)
        arguments = (network, serving, heartbeat, address, key, patience)
        threading.Thread(target=_keep_connected, args=arguments, daemon=True).start()
        error = serving.serve()
    if error:
        raise error
