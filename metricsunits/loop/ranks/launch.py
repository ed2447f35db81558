"""How the ranks of one launch agree on a folder and an attempt, through the file system alone."""

from __future__ import annotations

import hashlib
import os
import secrets
import shutil
import socket
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import psutil

from metricsunits.errors import UsageError
from metricsunits.loop.ranks.launchers import RUN_ID, Rank, rank_of_this_process
from metricsunits.store.journal.seats import Other, Wish

_CLAIM = ".launch"

# Ranks run the same script, so the n-th watch of one belongs with the n-th of each other.
_watches: Counter[Path | None] = Counter()


@dataclass(frozen=True)
class Launch:
    """This process's place among those that were started together."""

    rank: Rank
    node: str | None  # Under torchrun: which agent of the job,
    agent: str | None  # and what tells this start of its workers from any other.
    launcher: int  # Its process id.
    began: float  # No rank of this launch was watched before.
    one_host: bool

    @classmethod
    def of_this_process(cls) -> Launch | None:
        env = os.environ
        if (rank := rank_of_this_process()) is None:
            return None
        launcher = _launcher()
        node = agent = None
        if RUN_ID in env:
            node = f"{socket.gethostname()} {env.get('GROUP_RANK')}"
            agent = f"{launcher.pid} {env.get('TORCHELASTIC_RESTART_COUNT')}"
        one_host = RUN_ID in env and env.get("LOCAL_WORLD_SIZE") == str(rank.world_size)
        return cls(rank, node, agent, launcher.pid, launcher.create_time(), one_host)

    @property
    def job(self) -> str:
        """A digest, since no variable's value is to be stored."""
        return hashlib.sha256(self.rank.job.encode(errors="backslashreplace")).hexdigest()[:12]

    def default_folder(self) -> Path:
        """`runs/<date-time>`, the same for all ranks that share a disk."""
        _watches[None] += 1
        runs = Path("runs")
        try:
            runs.mkdir(exist_ok=True)
            if self.one_host:
                moment, owner = self.began, f"{self.node} {self.launcher}"
            else:
                moment = self._agreed_moment(runs)
                owner = f"{self.job} {moment!r}"
            owner += f" {_watches[None]}"
            stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(moment))
            folders = (runs / (stamp if number == 1 else f"{stamp}-{number}") for number in count(1))
            return next(folder for folder in folders if _first_claim(folder, owner) == owner)
        except OSError as error:
            raise UsageError(f"cannot create a run folder in {runs}: {error.strerror}") from error

    def _agreed_moment(self, runs: Path) -> float:
        """When the first rank came by. Launchers on several hosts have no start time in common."""
        since = 0 if self.rank.is_unique else self.began if self.agent else psutil.Process().create_time()
        now = repr(max(time.time(), since))
        claims = (_first_claim(runs / f"{_CLAIM}-{self.job}-{number}", now) for number in count())
        return next(float(claim) for claim in claims if claim and float(claim) >= since)

    def seat_in(self, folder: Path) -> tuple[Wish, dict[str, Any]]:
        """A wish for the attempt that the other ranks chose or will choose, and what they need in our start record."""
        _watches[folder.resolve()] += 1
        mine = {"job": self.job, "watch": _watches[folder.resolve()], "node": self.node, "agent": self.agent}
        facts = {"rank": self.rank.number, "world_size": self.rank.world_size, "launch": mine}
        return Wish(self.rank.name, is_peer=lambda other: self._is_peer(other, mine)), facts

    def _is_peer(self, other: Other, mine: dict[str, Any]) -> bool:
        theirs = other.start.get("launch") or {}
        if (theirs.get("job"), theirs.get("watch")) != (self.job, mine["watch"]):
            return False
        if self.node and theirs.get("node") == self.node:
            return bool(theirs.get("agent") == self.agent)
        return (
            self.rank.is_unique or other.start.get("started_ns", 0) / 1e9 >= self.began or other.seems_alive()
        )


def _launcher() -> psutil.Process:
    """The parent process, or under torchrun the agent, even behind a wrapper script."""
    process = psutil.Process()
    with suppress(psutil.Error):
        for process in psutil.Process().parents():
            if RUN_ID not in process.environ():
                break
    return process


def _first_claim(folder: Path, claim: str) -> str | None:
    """Create `folder` with `claim` in it, unless it exists. Returns the claim that stands, if it has one."""
    if not folder.exists():
        draft = folder.with_name(f".{secrets.token_hex(8)}.tmp")
        draft.mkdir()
        try:
            (draft / _CLAIM).write_text(claim)
            draft.rename(folder)  # Atomic, and refused once another's folder is there.
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)
            if not folder.exists():
                raise
    try:
        return (folder / _CLAIM).read_text()
    except (FileNotFoundError, NotADirectoryError):
        return None
