"""The second call of a step: measure all arrays, of any dtypes."""

from typing import Any

from metricsunits.kernels.checksum import BLOCK
from metricsunits.kernels.histogram import BIN, DOUBLE
from metricsunits.kernels.native.records import JOB, LEADS, LINE, ROOM, SOURCE, TASK
from metricsunits.kernels.native.source import cpython
from metricsunits.kernels.native.source.gathering import gather
from metricsunits.kernels.native.source.memory import (
    call_1,
    call_kernel,
    call_parallel,
    fetch_add,
    jitable,
    record_at,
    sched_yield,
    stack_buffer,
    words_at,
)
from metricsunits.kernels.native.source.totals import totals_at
from metricsunits.kernels.statistics import STATISTICS, TOTALS, merge, report

job_at, source_at, statistics_at = record_at(JOB), record_at(SOURCE), record_at(STATISTICS)
bin_at = record_at(BIN)

reserve_counts = stack_buffer(8 * DOUBLE.bins)

TAKEN, DONE, ROOMS_TAKEN = (8 * (JOB.names or ()).index(name) for name in ("taken", "done", "rooms_taken"))
TOTALS_BYTES = TOTALS.itemsize

# Spin for about as long as a task takes before giving way: on a busy machine a yield costs milliseconds.
PATIENCE = 20_000


def lead(own: int, arguments: int, _: int) -> int:
    """A built-in function of a job's address: `measure` as the leading thread, without the GIL."""
    job_address = cpython.to_address(words_at(arguments)[0])
    state = cpython.give_up_the_gil()
    rows = call_1(job_at(job_address, 0).entry, job_address | LEADS)
    cpython.take_the_gil(state)
    return cpython.to_object(rows)  # type: ignore[no-any-return]


def measure(argument: int) -> int:
    """Take tasks until none is left. The leading thread then waits for those in progress, and reports.

    It never waits for a helper that has yet to start, and such a helper touches nothing but the job.
    """
    job_address = argument & ~LEADS
    job = job_at(job_address, 0)
    if argument & LEADS and job.team:
        call_parallel(job.parallel, job.entry, job_address, job.team)
    index = first_task = task = end_of_turn = done = room = 0
    while True:
        if task == end_of_turn:
            task = fetch_add(job_address + TAKEN, job.turn)
            end_of_turn = task + job.turn
        if task >= job.tasks:
            break
        while source_at(job.sources, index).end_task <= task:
            first_task = source_at(job.sources, index).end_task
            index += 1
        source, totals = source_at(job.sources, index), job.totals + task * TOTALS_BYTES
        if source.walk_axes and not room:
            room = job.rooms + ROOM * fetch_add(job_address + ROOMS_TAKEN, 1)
        counts = reserve_counts() if job.bins and not source.silent else 0
        if counts:
            _clear_words(counts, source.bins)
        following = source_at(job.sources, index + 1 if index + 1 < job.count else index)
        _run_task(source, following, (task - first_task) * TASK, totals, counts, room)
        if counts:
            _add_words(counts, source.counts, source.bins)
        task += 1
        done += 1
    fetch_add(job_address + DONE, done)
    if argument & LEADS:
        looks = 0
        while fetch_add(job_address + DONE, 0) < job.tasks:
            looks += 1
            if looks > PATIENCE:
                sched_yield()
        return _report_all(job)
    return 0


@jitable
def _clear_words(address: int, count: int) -> None:
    while count > 0:
        count -= 1
        words_at(address)[count] = 0


@jitable
def _add_words(own: int, shared: int, count: int) -> None:
    """Other threads may be adding to `shared` as well."""
    while count > 0:
        count -= 1
        if words_at(own)[count]:
            fetch_add(shared + 8 * count, words_at(own)[count])


@jitable
def _run_task(source: Any, following: Any, start: int, totals: int, counts: int, room: int) -> None:
    count, offset = TASK if start + TASK < source.size else source.size - start, start * source.itemsize
    if source.walk_axes:
        _run_gathered(source, start, count, totals, counts, room)
        return
    data, copy = source.data + offset, source.copy + offset
    ahead = data + count * source.itemsize, copy + count * source.itemsize
    if start + count == source.size and following.size:
        ahead = following.data, following.copy
    call_kernel(source.kernel, data, count, copy, start, totals, counts, *ahead, LINE)


@jitable
def _run_gathered(source: Any, start: int, count: int, totals: int, counts: int, room: int) -> None:
    """While these elements are measured, those of the next task are prefetched."""
    walk, block_bytes = words_at(source.walk), BLOCK * source.itemsize
    ahead = gather(source, start, count, room)
    # The next rows of a transposed matrix take a line or two from each of its columns.
    is_by_columns = walk[3] == source.itemsize and walk[0] * walk[1] > TASK * source.itemsize
    pitch = walk[1] if is_by_columns else LINE
    copy, line = source.copy + start * source.itemsize, 0
    while count > 0:
        if is_by_columns and (line == 0 or line >= walk[0]):
            ahead, line = ahead + LINE, 0
        size, next_data = BLOCK if count > BLOCK else count, ahead + line * pitch
        call_kernel(
            source.kernel, room, size, copy, start, totals, counts, next_data, copy + block_bytes, pitch
        )
        room, copy, line = room + block_bytes, copy + block_bytes, line + block_bytes // LINE
        start, count = start + BLOCK, count - BLOCK


@jitable
def _report_all(job: Any) -> int:
    """Merge each array's tasks in their order, whichever threads ran them. Returns how many were reported."""
    index = task = reported = 0
    while index < job.count:
        source, out = source_at(job.sources, index), statistics_at(job.statistics, index)
        if source.size == 0 or source.silent:
            out.size = source.silent = 0
        else:
            totals = totals_at(job.totals, task)
            while task + 1 < source.end_task:
                task += 1
                merge(totals, totals_at(job.totals, task))
            report(totals, source.copy != 0, out)
            reported += 1
            job.spoilt += totals.nans + totals.infs > 0
            if job.bins:
                _report_bins(job, source, index)
        task = source.end_task
        index += 1
    return reported


@jitable
def _report_bins(job: Any, source: Any, place: int) -> None:
    """This also clears the source's counts for the next time."""
    counts, index = words_at(source.counts), 0
    while index < source.bins:
        if counts[index]:
            out = bin_at(job.bins, job.filled)
            out.place, out.exponent, out.count = place, source.lowest + index, counts[index]
            counts[index] = 0
            job.filled += 1
        index += 1
