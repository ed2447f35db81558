"""What collectors and the cluster may ask of a unit.

These are functions, so that they take no name from the user's attributes and add none to the public interface.
"""

from typing import Any

from metricsunits.graph.job_queue import JobQueue
from metricsunits.graph.rounds import Rounds
from metricsunits.graph.session import Session
from metricsunits.graph.unit import Unit
from metricsunits.store.rows import Outbox


def session_of(unit: Unit) -> Session:
    return unit._node.session


def sources_of(unit: Unit) -> list[Unit]:
    """The units that it is linked from."""
    return [unit._node.session.units[index] for index in unit._node.sources]


def is_initialized(unit: Unit) -> bool:
    return unit._node.initialized


def is_stopped(unit: Unit) -> bool:
    return unit._node.stopped


def outbox_of(unit: Unit) -> Outbox | None:
    return unit._outbox


def saved_state(unit: Unit) -> dict[str, Any]:
    return unit._snapshot()


def returns_only_rows(unit: Unit) -> bool:
    return unit._returns_only_rows()


def count_jobs(queue: JobQueue) -> int | None:
    """Known where the queue hands out its items in the usual way."""
    usual = type(queue).generate_data_for_slave in (
        JobQueue.generate_data_for_slave,
        Rounds.generate_data_for_slave,
    )
    return queue._jobs() if usual else None


def rounds_in(session: Session) -> Rounds | None:
    return next((unit for unit in session.units if isinstance(unit, Rounds)), None)


def place_in_round(rounds: Rounds, slave: Any) -> int:
    """That of the item whose result is being applied."""
    return rounds._outstanding.get(slave.id, rounds._applying)


def rounds_ended(rounds: Rounds) -> int:
    return rounds._ended


def is_round_applied(rounds: Rounds) -> bool:
    return rounds._is_round_applied()


def begin_next_round(rounds: Rounds) -> None:
    rounds._begin_next_round()
