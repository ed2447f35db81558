"""The main function of a slave that `LocalSlaves` starts."""

import ctypes
import logging
import os
import signal
import socket
import sys

from metricsunits.cluster.logic.worker import Worker
from metricsunits.cluster.serving import Serving
from metricsunits.cluster.transports.base import Broken, Closed, Event
from metricsunits.cluster.transports.pair import PairStream
from metricsunits.cluster.transports.reactor import Network
from metricsunits.errors import RunError

_PR_SET_PDEATHSIG = 1


def _log_like_the_master(level: int) -> None:
    log = logging.getLogger("metricsunits")
    log.addHandler(logging.StreamHandler())
    log.setLevel(level)
    log.propagate = False


def main() -> None:
    descriptor, master, level = map(int, sys.argv[1:])
    del sys.argv[1:]
    if sys.platform == "linux":
        # The closed socket tells of a killed master too, but a frozen or GIL-holding slave would not see it.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != master:
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)  # It is inherited as ignored under nohup.
    _log_like_the_master(level)
    network = Network()
    serving = Serving(Worker(), network.events, owns_process=True)

    def post(event: Event) -> None:
        serving.post(event)
        if isinstance(event, Closed):
            serving.post(Broken(RunError("the master is gone")))

    PairStream("the master", network, post, serving.beat).attach(socket.socket(fileno=descriptor))
    serving.serve()  # The master reports any error.
