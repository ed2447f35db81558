"""Which writer is a restart of which, and so which writers count."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import islice

from metricsunits.store.writers import Status, WriterRecord

_CLOCKS_DIFFER_NS = 5 * 10**9  # Between hosts.


def successors(writers: Iterable[WriterRecord]) -> dict[WriterRecord, WriterRecord | None]:
    """For each writer the first later one that took up its work, if any did."""
    attempts: dict[int, dict[str | None, WriterRecord]] = {}
    ordered = sorted(writers, key=lambda writer: writer.attempt or 0)
    for writer in ordered:
        attempts.setdefault(writer.attempt or 0, {}).setdefault(writer.name, writer)
    numbers = list(attempts)
    leaders = {
        number: next((each for each in names.values() if not each.joined), None)
        for number, names in attempts.items()
    }
    found: dict[WriterRecord, WriterRecord | None] = dict.fromkeys(ordered)
    for writer in ordered:
        for number in islice(numbers, bisect_right(numbers, writer.attempt or 0), None):
            later = attempts[number].get(writer.name) or leaders[number]
            if later and _restarts(later, writer, attempts[writer.attempt or 0]):
                found[writer] = later
                break
    return found


def counting(writers: Iterable[WriterRecord]) -> list[WriterRecord]:
    """Those whose ending is the run's."""
    return [
        writer
        for writer, later in successors(writers).items()
        if later is None or not _redoes_end(later, writer)
    ]


def _restarts(later: WriterRecord, earlier: WriterRecord, beside_earlier: Iterable[str | None]) -> bool:
    if _lived_on(earlier, later) or _does_other_work(later, earlier):
        return False
    if later.name == earlier.name:
        return True
    if later.joined or earlier.joined or not (later.id and earlier.id):
        return False
    if later.world_size and earlier.world_size and (earlier.rank or 0) < later.world_size:
        # The launch has such a rank too. It may be yet to start, or may record elsewhere or not at all.
        return later.status is Status.RUNNING and later.name in beside_earlier
    return True


def overlap(one: WriterRecord, other: WriterRecord) -> bool:
    """Whether the two lived at the same time."""
    return _lived_on(*sorted((one, other), key=lambda writer: writer.started_ns or 0))


def _lived_on(earlier: WriterRecord, later: WriterRecord) -> bool:
    if earlier.status is Status.RUNNING:
        return True
    last_sign, doubt = (
        earlier.stopped_ns or earlier.beat_ns,
        0 if earlier.host == later.host else _CLOCKS_DIFFER_NS,
    )
    return bool(last_sign and later.started_ns and last_sign > later.started_ns + doubt)


def _does_other_work(later: WriterRecord, earlier: WriterRecord) -> bool:
    """As an evaluator does that comes after a trainer's end: its scalars are all others, or it recorded nothing."""
    if not earlier.last or later.last is None or later.start_step is None:
        return False
    if later.last:
        return earlier.last.keys().isdisjoint(later.last)
    return later.status is Status.COMPLETE and later.step == later.start_step


def _redoes_end(later: WriterRecord, earlier: WriterRecord) -> bool:
    """An evaluator's turn at a later step does not make up for one that failed."""
    if not earlier.joined or earlier.status is not Status.FAILED or earlier.step is None:
        return True
    return (later.start_step or 0) <= earlier.step + 1


def fell_short(writers: Sequence[WriterRecord]) -> tuple[int, int] | None:
    """Where a run that ended cleanly got to, if an attempt that did not end cleanly had got further."""
    standing = set(counting(writers))
    reached = [
        writer.step or 0 for writer in standing if not writer.joined and writer.status is Status.COMPLETE
    ]
    replaced = [
        each for each in writers if each not in standing and each.start_step is not None and not each.joined
    ]
    further = max(
        (writer.step or 0 for writer in replaced if writer.status is not Status.COMPLETE), default=0
    )
    return (max(reached), further) if reached and max(reached) < further else None


def absent_ranks(writers: Sequence[WriterRecord]) -> tuple[int, int] | None:
    """How many ranks are on record and how many there were, unless those are the same."""
    ranks = [writer for writer in counting(writers) if writer.world_size and not writer.joined]
    present, size = (
        len({writer.name for writer in ranks}),
        max((writer.world_size or 0 for writer in ranks), default=0),
    )
    return (present, size) if present < size else None
