"""Real processes of the real program, and a relay whose connections a test can cut."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

import metricsunits as mu
from metricsunits.cluster.transports.keys import write_key
from metricsunits.query.attempts import current

WORKFLOW = Path(__file__).with_name("workflows.py")


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Program(subprocess.Popen):
    def __init__(self, arguments, log, env):
        self.log = log
        command = [sys.executable, "-m", "metricsunits", *map(str, arguments)]
        with log.open("w") as file:
            super().__init__(command, stdout=file, stderr=file, env={**os.environ, **env})

    @property
    def text(self):
        return self.log.read_text()

    def says(self, pattern):
        until(lambda: re.search(pattern, self.text) or self.poll() is not None)
        match = re.search(pattern, self.text)
        assert match, self.text
        return match

    def ends(self, code):
        assert self.wait(120) == code, self.text
        return self.text


class Cluster:
    def __init__(self, folder):
        self.folder, self.programs = folder, []
        write_key(folder / "key")

    def start(self, *arguments, env=None):
        self.programs.append(Program(arguments, self.folder / f"log-{len(self.programs)}", env or {}))
        return self.programs[-1]

    def run(self, *options, command="run", **params):
        settings = [f"--set={name}={json.dumps(value)}" for name, value in params.items()]
        return self.start(command, WORKFLOW, "--out", "run", *options, *settings)

    def master(self, *options, port=0, **params):
        master = self.run(
            "--listen", f"127.0.0.1:{port}", "--key", "key", *options, command="master", **params
        )
        self.port = int(master.says(r"listening on 127.0.0.1:(\d+)")[1])
        return master

    def slave(self, *options, port=None, key="key", env=None):
        address = f"127.0.0.1:{port or self.port}"
        return self.start("slave", WORKFLOW, "--master", address, "--key", key, *options, env=env)

    def working(self):
        """For each process that has begun a job, its latest item."""
        found = {int(path.name[6:]): path.read_text() for path in self.folder.glob("began-*")}
        return {pid: int(item) for pid, item in found.items() if item}

    def reaches(self, item):
        until(lambda: max(self.working().values(), default=-1) >= item)

    def check_exactly_once(self, jobs):
        assert sorted(json.loads((self.folder / "applied.json").read_text())) == list(range(jobs))
        for source in ("run", "run/results.pickle"):
            results = mu.load(self.folder / source)
            assert results.complete
            one_attempt = len(results.meta["writers"]) == 1
            rows = (results.table("work") if one_attempt else current(results, "work")).to_pylist()
            expected = {(item, item, part): 1 for item in range(jobs) for part in ("begun", "ended")}
            assert Counter((row["job"], row["item"], row["part"]) for row in rows) == expected
        return results

    def end_all(self):
        for program in self.programs:
            program.kill()
            program.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Relay:
    """Passes connections on to a port, until it is told to cut them or to swallow their bytes."""

    def __init__(self, target):
        self._target, self._pairs, self._swallowing = target, [], set()
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._server.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._target))
                self._pairs.append((near, far))
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._network, args=ends, daemon=True).start()

    def _network(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if source not in self._swallowing:
                    sink.sendall(data)
        if source not in self._swallowing:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def swallow(self):
        self._swallowing |= {end for pair in self._pairs for end in pair}

    def cut(self):
        for pair in list(self._pairs):
            for end in pair:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def close(self):
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        self.cut()
