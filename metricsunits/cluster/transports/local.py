"""Slaves on this machine: fresh interpreters, each holding one end of a socket pair.

A pair has no address, so there is nothing for another user to connect to.
"""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from metricsunits.cluster.transports.base import Connection, Transport
from metricsunits.cluster.transports.pair import PairStream
from metricsunits.cluster.transports.reactor import Network
from metricsunits.errors import RunError

_EXIT_SECONDS = 10.0
_BOOTSTRAP = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); "
    "from metricsunits.cluster.transports.local_slave import main; main()"
)
_FROZEN = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


class _Process(PairStream):
    def __init__(self, network: Network, threads: int) -> None:
        ours, theirs = socket.socketpair()
        log_level = logging.getLogger("metricsunits").getEffectiveLevel()
        path = json.dumps(list(map(str, sys.path)))
        arguments = map(str, (theirs.fileno(), os.getpid(), log_level, path))
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Or each slave's BLAS would start a thread for every core.
                env={"OMP_NUM_THREADS": str(threads), **os.environ},
                # Ctrl-C reaches the master alone, which then collects the slaves' rows.
                start_new_session=True,
            )
            super().__init__(f"the slave process {self.process.pid}", network, network.events.put)
            self.dismissed = False
            self._watched = psutil.Process(self.process.pid)
            self.attach(ours)

    def status(self) -> str:
        try:
            return self._watched.status()
        except psutil.Error:
            return psutil.STATUS_ZOMBIE

    def close(self, *, orderly: bool) -> None:
        self.dismissed = True
        super().close(orderly=orderly)
        if not orderly:
            self.reap()

    def reap(self, patience: float = 0.0) -> None:
        """End the process and its children, after waiting a little for it to exit."""
        deadline = time.monotonic() + patience
        while self.process.returncode is None:
            if self.status() == psutil.STATUS_ZOMBIE or time.monotonic() >= deadline:
                # Before the wait, while the number cannot yet be another process group's.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait()
            else:
                time.sleep(0.005)


class LocalSlaves(Transport):
    def __init__(self, count: int) -> None:
        self._count = count
        self._processes: list[_Process] = []
        self._network: Network | None = None

    def start(self) -> int:
        self._network = Network()
        self.events = self._network.events
        self.poll(replace=True)
        return self._count

    def poll(self, *, replace: bool) -> None:
        for slave in self._processes:
            status = slave.status()
            if status == psutil.STATUS_ZOMBIE:
                slave.reap()  # Its children too, which might hold the socket open.
            elif status not in _FROZEN:
                slave.heard = True  # Also in a call that holds the GIL, and so holds up the heartbeats.
        self._processes = [
            each for each in self._processes if not each.dismissed or each.process.returncode is None
        ]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        assert self._network is not None
        missing = self._count - sum(not slave.dismissed for slave in self._processes)
        for _ in range(missing if replace else 0):
            try:
                self._processes.append(_Process(self._network, max(1, cores // self._count)))
            except OSError as error:
                raise RunError(f"cannot start a slave process: {error.strerror}") from None

    def explain(self, connection: Connection, reason: str) -> str:
        assert isinstance(connection, _Process)
        connection.reap(patience=0.5)
        code = connection.process.returncode
        if code >= 0:
            return f"it exited with status {code}"
        return f"it was ended by signal {-code} ({signal.strsignal(-code)})"

    def close(self) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        try:
            if self._network:
                self._network.close()
            for slave in self._processes:
                slave.reap(deadline - time.monotonic() if slave.dismissed else 0.0)
        finally:
            for slave in self._processes:
                slave.reap()
