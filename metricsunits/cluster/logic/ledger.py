"""The numbers of jobs and slaves: what a snapshot must keep so that a resumed run goes on counting."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Ledger:
    """A lost job's number is used again, so the applied jobs are 0, 1, 2, ... with each number once."""

    issued: int = 0
    applied: int = 0
    slaves_joined: int = 0
    returned: list[int] = field(default_factory=list)

    def next_job(self) -> int:
        return self.returned[0] if self.returned else self.issued

    def issue(self) -> None:
        """`next_job()` went to a slave."""
        if self.returned:
            heapq.heappop(self.returned)
        else:
            self.issued += 1

    def take_back(self, job: int) -> None:
        heapq.heappush(self.returned, job)

    def new_slave_id(self) -> str:
        self.slaves_joined += 1
        return f"slave{self.slaves_joined}"

    def keep_clear_of(self, ids: Iterable[str | None]) -> None:
        """Give out none of `ids`, which the rows of an earlier attempt have."""
        numbers = (each.removeprefix("slave") for each in ids if each)
        self.slaves_joined = max([self.slaves_joined, *map(int, filter(str.isdecimal, numbers))])
