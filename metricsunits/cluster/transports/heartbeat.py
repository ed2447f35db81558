"""A small process beside a remote slave, which vouches for it while a call holds the GIL.

Such a call stops the slave's heartbeats although the slave is only slow. The slave also beats into a pipe.
When the pipe falls silent and the slave is neither stopped nor gone, this process tells the master so,
over a connection of its own. A thread could not do this, since it would need the GIL too.
"""

import os
import select
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from metricsunits.cluster.protocol import BEAT_SECONDS, Message
from metricsunits.cluster.transports.framing import frame


class HeartbeatProcess:
    """The slave's end."""

    def __init__(self, host: str, port: int, key: Path) -> None:
        theirs, self._pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        command = [sys.executable, "-P", "-m", __name__, host, str(port), str(key), str(os.getpid())]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        # In a group of its own, so that Ctrl-C, which is for the slave, cannot hit it while it starts.
        self._process = subprocess.Popen(command, stdin=theirs, env=environment, process_group=0)
        os.close(theirs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.wait()

    def beat(self, token: str) -> None:
        with suppress(OSError):
            os.write(self._pipe, f"{token}\n".encode())


def _connect(host: str, port: int, key: str) -> socket.socket:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # The key is the identity.
    context.load_cert_chain(key)
    context.load_verify_locations(key)
    return context.wrap_socket(socket.create_connection((host, port), timeout=5))


def _vouch_while_silent(host: str, port: int, key: str, slave: psutil.Process) -> None:
    token = ""
    while os.getppid() == slave.pid:
        if select.select([0], [], [], 2 * BEAT_SECONDS)[0]:
            if not (tokens := os.read(0, 1 << 16).split()):
                return
            token = tokens[-1].decode()
        elif token and _runs(slave):
            with suppress(OSError), _connect(host, port, key) as connection:
                while _runs(slave):
                    connection.sendall(b"".join(frame(Message("vouch", {"token": token}))))
                    if select.select([0], [], [], BEAT_SECONDS)[0]:
                        break
                    connection.recv(1 << 16)  # The master's pings.


def _runs(slave: psutil.Process) -> bool:
    return slave.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, psutil.NoSuchProcess):
        _vouch_while_silent(sys.argv[1], int(sys.argv[2]), sys.argv[3], psutil.Process(int(sys.argv[4])))
