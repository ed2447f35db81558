"""What the master knows of each peer, and what it tells a transport to do with one."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from metricsunits.cluster.protocol import Message, Slave
from metricsunits.store.schemas import SlaveEvent

_NOBODY = Slave("", "", 0)


class Send(NamedTuple):
    peer: Any
    message: Message


class Close(NamedTuple):
    peer: Any
    orderly: bool


class State(Enum):
    CONNECTED = auto()
    BUILDING = auto()
    JOINING = auto()
    IDLE = auto()
    BUSY = auto()


@dataclass
class Peer:
    key: Hashable
    name: str
    state: State = State.CONNECTED
    slave: Slave = _NOBODY
    job: int | None = None
    since: float = 0.0
    silence: float = 0.0
    farewell: tuple[SlaveEvent, str | None] = SlaveEvent.LEFT, None  # How it goes, and why.

    @property
    def joined(self) -> bool:
        """Whether the units have been told of it."""
        return self.state not in (State.CONNECTED, State.BUILDING)
