"""What the records of one writer say: who it is, how far it got, and whether it has ended."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from metricsunits.errors import FormatError
from metricsunits.store.gaps import Gap, Reason
from metricsunits.store.journal import presence
from metricsunits.store.journal.layout import FORMAT, HEARTBEAT, MANIFEST, START, STOP
from metricsunits.store.journal.records import Damaged, read_record
from metricsunits.store.writers import Status


@dataclass
class State:
    path: Path
    record: dict[str, Any] = field(default_factory=dict)  # Its entry in `meta["writers"]`.
    info: dict[str, Any] | None = None
    gaps: list[Gap] = field(default_factory=list)  # Those that it told of.
    damage: list[Gap] = field(default_factory=list)  # Those that the reader found.
    sizes: dict[str, int] = field(default_factory=dict)  # What each file must have at least,
    rows: dict[str, int] = field(default_factory=dict)  # and the rows in that.

    def read(self, name: str, *, has_checksum: bool = True) -> dict[str, Any] | None:
        """A damaged record reads as empty."""
        try:
            return read_record(self.path / name, has_checksum=has_checksum)
        except Damaged as how:
            self.note(name, Reason.DAMAGED, str(how))
            return {}

    def note(self, name: str, reason: Reason, how: str, table: str | None = None, rows: int = 1) -> None:
        self.damage.append(Gap(f"{self.path.name}/{name}", reason, f"{self.path / name} {how}", table, rows))


def read_heartbeat(path: Path) -> dict[str, Any] | None:
    """It is overwritten in place, so a read may meet a write."""
    for pause in (0.005, 0.05):
        try:
            return read_record(path / HEARTBEAT)
        except Damaged:
            time.sleep(pause)
    return read_record(path / HEARTBEAT)


def read_state(path: Path) -> State | None:
    """None for a writer that is only now starting, or was killed just then."""
    state = State(path)
    has_rows = any(path.glob("[0-9]*"))  # Asked first: a writer has its start record before it has rows.
    start = state.read(START)
    if start is None and not has_rows:
        return None
    is_old = bool(start and start.get("version") == 1)
    manifest = None if is_old else state.read(MANIFEST)
    state.info = (manifest or {}).pop("info", None)
    for name, found in {START: start, MANIFEST: manifest}.items():
        if found is None and not is_old:
            state.note(name, Reason.MISSING, "is missing")
    start = start or manifest or {}
    if (
        start.get("format") != FORMAT
        or not isinstance(start.get("id"), str)
        or not isinstance(start.get("attempt"), int)
    ):
        if not (state.damage and (path / MANIFEST).exists()):
            raise FormatError(
                state.damage[0].message if state.damage else f"{path / START} is not a journal record"
            )
        attempt, _, name = path.name.partition("-")
        start = {"id": str(path.resolve()), "attempt": int(attempt), "name": name, "version": 2}
    _add_ending(state, start, is_old)
    return state


def _add_ending(state: State, start: dict[str, Any], is_old: bool) -> None:
    stop, latest, alive = state.read(STOP, has_checksum=not is_old), None, False
    if stop is None:
        # A writer stops and then exits. Looking again in the opposite order, we never take that for a kill.
        latest, alive = _signs_of_life(state, start)
        stop = state.read(STOP, has_checksum=not is_old)
    if stop is None:
        latest = {
            **(latest or {}),
            "status": None,
            **({} if is_old else {"alive": alive and latest is not None}),
        }
    else:
        latest = stop or {"status": Status.INTERRUPTED.value, "ending_unknown": True}
    sizes, state.rows = latest.pop("files", {}), latest.pop("rows", {})
    if isinstance(sizes, dict):
        state.sizes = {name: size for name, size in sizes.items() if isinstance(size, int)}
    state.gaps = list(map(Gap.of, latest.pop("gaps", [])))
    if is_old and (lost := latest.get("rows_not_written")) and isinstance(lost, int):
        state.gaps.append(Gap("rows", Reason.NOT_WRITTEN, "rows could not be written", None, lost))
    state.record = {"status": None, **start, **latest}


def _signs_of_life(state: State, start: dict[str, Any]) -> tuple[dict[str, Any] | None, bool]:
    """Its heartbeat, and whether it lives."""
    alive = presence.lives_here(start)
    try:
        latest = read_heartbeat(state.path)
    except Damaged as how:
        state.note(HEARTBEAT, Reason.DAMAGED, str(how))
        latest = {}
    if alive is None:
        alive = bool(latest and presence.beats(latest, state.path / HEARTBEAT))
    return latest, alive
