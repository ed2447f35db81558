"""When lost slaves stop being bad luck, and end the run."""

from collections import Counter

from metricsunits.errors import RunError

MAX_TRIES = 5


class RetryPolicy:
    """The methods that count a loss, or look at the counts, return the error that ends the run, or None."""

    def __init__(self, expected_slaves: int) -> None:
        self._by_job: Counter[int] = Counter()
        self._failed_starts = 0
        self._max_failed_starts = MAX_TRIES * max(expected_slaves, 1)
        self._last: dict[int, str] = {}

    def slave_started(self) -> None:
        self._failed_starts = 0

    def job_done(self, job: int) -> None:
        if self._last.pop(job, None):
            del self._by_job[job]

    def in_job(self, job: int, what: str) -> RunError | None:
        self._by_job[job] += 1
        self._last[job] = what
        return self.worst_job(MAX_TRIES)

    def in_start(self, what: str) -> RunError | None:
        self._failed_starts += 1
        if self._failed_starts < self._max_failed_starts:
            return None
        return RunError(f"{self._failed_starts} slaves were lost while starting; the last was {what}")

    def worst_job(self, at_least: int) -> RunError | None:
        for job, count in self._by_job.most_common(1):
            if count >= at_least:
                return RunError(
                    f"job {job} killed or hung all {count} slaves that tried it; the last was {self._last[job]}"
                )
        return None
