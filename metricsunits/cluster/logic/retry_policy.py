"""When lost slaves stop being bad luck, and end the run."""

from metricsunits.errors import RunError

MAX_TRIES = 5


class RetryPolicy:
    """The methods that count a loss, or look at the counts, return the error that ends the run, or None."""

    def __init__(self, expected_slaves: int) -> None:
        self._lost_in: dict[int, list[str]] = {}  # For each unfinished job, what it has cost.
        self._failed_starts = 0
        self._max_failed_starts = MAX_TRIES * max(expected_slaves, 1)

    def slave_started(self) -> None:
        self._failed_starts = 0

    def job_done(self, job: int) -> None:
        self._lost_in.pop(job, None)

    def in_job(self, job: int, what: str) -> RunError | None:
        self._lost_in.setdefault(job, []).append(what)
        return self.worst_job(MAX_TRIES)

    def in_start(self, what: str) -> RunError | None:
        self._failed_starts += 1
        if self._failed_starts < self._max_failed_starts:
            return None
        return RunError(f"{self._failed_starts} slaves were lost while starting; the last was {what}")

    def worst_job(self, at_least: int) -> RunError | None:
        job, lost = max(self._lost_in.items(), key=lambda each: len(each[1]), default=(None, []))
        if len(lost) < at_least:
            return None
        return RunError(
            f"job {job} killed or hung all {len(lost)} slaves that tried it; the last was {lost[-1]}"
        )
