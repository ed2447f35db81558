"""What master and slave say to each other, and the settings that they share.

slave   hello            ready            result (no job)         result ...        bye
master          welcome          job (no number)          job ...          stop

The job without a number is the exchange on joining. Either side may answer `refused` before it. A slave
may send `rows` or `failed` at any time after `ready`, and an unasked `bye` when it leaves.
"""

import math
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from metricsunits._version import __version__
from metricsunits.errors import UsageError

PROTOCOL = 1
MAX_BODY_BYTES = 1 << 30
BEAT_SECONDS = 0.5


def versions() -> dict[str, Any]:
    """Payloads are pickles that name our modules, so the release must agree as well as the messages."""
    return {"protocol": PROTOCOL, "release": __version__}


def mismatch(slave: dict[str, Any], master: dict[str, Any]) -> str | None:
    """Why two sides with these `versions` cannot work together, if they cannot."""
    for key, verb in (("protocol", "speaks protocol version"), ("release", "runs release")):
        theirs, ours = slave.get(key, "unknown"), master.get(key, "unknown")
        if theirs != ours:
            advice = "install the same release of metricsunits on both"
            return f"the slave {verb} {theirs!s:.40} and the master {ours!s:.40}; {advice}"
    return None


class Message(NamedTuple):
    """`info` travels as JSON, so that any two releases understand each other's refusal. `body` is a pickle."""

    kind: str
    info: dict[str, Any]
    body: Any = b""


@dataclass(frozen=True)
class Slave:
    """What the hooks are told of a slave. Each joining gets a new `id`, also that of a slave that was lost."""

    id: str
    host: str
    pid: int


@dataclass(frozen=True)
class Settings:
    """All in seconds."""

    job_timeout: float | None = None
    heartbeat_timeout: float = 15.0
    snapshot_interval: float = 10.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if not (isinstance(value, int | float) and 0 < value < math.inf):
                raise UsageError(
                    f"the {field.name.replace('_', ' ')} must be a positive number, not {value!r}"
                )
        if self.heartbeat_timeout < 4 * BEAT_SECONDS:
            raise UsageError(f"the heartbeat timeout must be at least {4 * BEAT_SECONDS:g} seconds")
