"""The folder in which `compact` keeps the rows of all the writers that there were."""

from dataclasses import dataclass, field
from pathlib import Path

from metricsunits.store.gaps import Reason
from metricsunits.store.journal.layout import JOURNAL
from metricsunits.store.journal.states import State
from metricsunits.store.segments.reading import Segment

PREFIX, INDEX = "compacted-", "index.json"


def compactions_in(folder: Path) -> list[Path]:
    """The last has the rows of the others, which a kill may have left."""
    return sorted((folder / JOURNAL).glob(f"{PREFIX}[0-9]*"))


@dataclass(eq=False)
class Compaction:
    state: State  # Of the folder: the rows that it should have, and its damage.
    writers: set[str] | None  # Their ids. None if the index is lost.
    segments: list[Segment] = field(default_factory=list)

    @classmethod
    def at(cls, path: Path) -> "Compaction":
        state = State(path)
        if (index := state.read(INDEX)) is None:
            state.note(INDEX, Reason.MISSING, "is missing")
        if not index:
            return cls(state, None)
        state.rows, state.sizes = index["rows"], index["files"]
        return cls(state, set(index["writers"]))

    def covers(self, writer: State) -> bool:
        if self.writers is None:
            return not any(writer.path.glob("[0-9]*"))
        return writer.record["id"] in self.writers
