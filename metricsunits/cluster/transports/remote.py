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
from metricsunits.cluster.shipping.source import Recipe
from metricsunits.cluster.transports.base import Broken, Closed, Event, Link, Received
from metricsunits.cluster.transports.heartbeat import Pulse
from metricsunits.cluster.transports.keys import Key
from metricsunits.cluster.transports.reactor import Pump
from metricsunits.cluster.transports.tls import SecureWire, parse_address, secure_factory
from metricsunits.errors import RunError, UsageError

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 2.0


class _Connection(SecureWire):
    """One connection to the master, which hangs up when the master falls silent."""

    def __init__(self, pump: Pump, serving: Serving, pulse: Pulse) -> None:
        super().__init__("the master", pump, self._pass_on, self._watch)
        self.token = secrets.token_hex(8)
        self.ended = threading.Event()
        self.refusal: str | None = None
        self.why = "the handshake broke off"
        self._serving, self._pulse = serving, pulse
        self._timeout = Settings().heartbeat_timeout
        self._silence = 0.0

    def factory(self, key: Key) -> object:
        return secure_factory(self._pump, key, lambda _: self, client=True)

    def _pass_on(self, event: Event) -> None:
        if isinstance(event, Received) and event.message.kind == "welcome":
            self._timeout = event.message.info["timeout"]
            _log.info("joined as %s", event.message.info["id"])
        self._serving.post(event)
        if isinstance(event, Closed):
            self.why = event.reason
            self.ended.set()

    def _watch(self, link: Link) -> None:
        # Counted in beats, so that time in which this process stood still is not held against the master.
        self._silence = 0.0 if self.heard else self._silence + BEAT_SECONDS
        self.heard = False
        if self._silence > self._timeout:
            self.hang_up(f"no heartbeat for {self._timeout:g} s")
        self._pulse.beat(self.token)
        self._serving.beat(link)

    def unverified(self, refusal: str | None) -> None:
        self.refusal = refusal
        self.ended.set()


def _keep_connected(
    pump: Pump, serving: Serving, pulse: Pulse, address: str, key: Key, patience: float
) -> None:
    """Runs beside the jobs, so that a slave in a long job still learns that its master is gone for good."""
    deadline, pause = time.monotonic() + patience, 0.05
    while not (serving.dismissed or serving.worker.done):
        connection = _Connection(pump, serving, pulse)
        try:
            connected = socket.create_connection(parse_address(address), _CONNECT_SECONDS)
            pump.adopt(connected, connection.factory(key))
            connection.ended.wait()
        except (OSError, UnicodeError) as error:
            connection.why = getattr(error, "strerror", None) or str(error)
        if connection.refusal:
            serving.post(Broken(Refused(f"cannot join the master at {address}: {connection.refusal}")))
        elif connection.opened:
            deadline, pause = time.monotonic() + patience, 0.05
            if not (serving.dismissed or serving.worker.done):
                _log.warning("lost the master (%s); trying to reach it for %g s", connection.why, patience)
        elif time.monotonic() >= deadline:
            serving.post(Broken(RunError(f"no master at {address} for {patience:g} s: {connection.why}")))
        time.sleep(pause)
        pause = max(0.0, min(2 * pause, _LONGEST_PAUSE_SECONDS, deadline - time.monotonic()))


def serve_master(file: Path, address: str, key_file: Path, patience: float) -> None:
    """Work for the master at `address` until its run ends. Raises unless that run ended cleanly."""
    if not patience > 0:
        raise UsageError(f"the patience must be a positive number of seconds, not {patience}")
    key, worker = Key(key_file), Worker(Recipe.of(file))
    with Pulse(*parse_address(address), key.path) as pulse, closing(Pump()) as pump:
        serving = Serving(worker, pump, owns_process=True)
        _log.info("looking for the master at %s", address)
        arguments = (pump, serving, pulse, address, key, patience)
        threading.Thread(target=_keep_connected, args=arguments, daemon=True).start()
        error = serving.serve(lambda link: getattr(link, "token", ""))
    if error:
        raise error
