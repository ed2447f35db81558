"""`JobQueue`: one item per job, taken back when a slave is lost."""

import heapq
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from metricsunits.errors import NoMoreJobs, UsageError
from metricsunits.graph.gates import Bool
from metricsunits.graph.unit import Unit
from metricsunits.graph.workflow import Workflow

MAX_LISTED_ITEMS = 10_000_000


class JobQueue(Unit):
    """Hands out `items`, one per job, as `item`. Standalone, each run takes the next.

    `done` is true after the last item and, on a slave, after the job's item. On the master, `item` is that
    of the job whose hooks are being called.
    """

    def __init__(
        self, workflow: Workflow, items: Iterable[Any], name: str | None = None, view_group: str | None = None
    ) -> None:
        if not isinstance(items, range):
            items = list(islice(items, MAX_LISTED_ITEMS + 1))
            if len(items) > MAX_LISTED_ITEMS:
                raise UsageError(
                    f"a JobQueue holds at most {MAX_LISTED_ITEMS:,} items, unless they are a range"
                )
        super().__init__(workflow, name, view_group)
        self.item: Any = None
        self.done = Bool()
        self._items: Sequence[Any] = items
        self._next = 0
        self._returned: list[int] = []
        self._outstanding: dict[str, int] = {}
        self._given = False  # `is_slave` is false where the hooks are called by hand.

    def _jobs(self) -> int:
        return len(self._items)

    def _take(self) -> int:
        if self._returned:
            return heapq.heappop(self._returned)
        if self._next >= len(self._items):
            raise NoMoreJobs
        self._next += 1
        return self._next - 1

    def run(self) -> None:
        if self._given or self.is_slave:
            self.done <<= True
            return
        self.done <<= self._next + 1 >= len(self._items)
        self.item = self._items[self._take()]

    def generate_data_for_slave(self, slave: Any) -> Any:
        self._outstanding[slave.id] = self._take()
        self.item = self._items[self._outstanding[slave.id]]
        return (self.item,)  # Wrapped, because an item may be None.

    def apply_data_from_master(self, data: Any) -> None:
        (self.item,) = data
        self._given = True
        self.done <<= False

    def generate_data_for_master(self) -> Any:
        return True

    def apply_data_from_slave(self, data: Any, slave: Any) -> None:
        self.item = self._items[self._outstanding.pop(slave.id)]
        self.done <<= self._next == len(self._items) and not (self._returned or self._outstanding)

    def drop_slave(self, slave: Any) -> None:
        if slave.id in self._outstanding:
            heapq.heappush(self._returned, self._outstanding.pop(slave.id))
