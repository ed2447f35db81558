"""Which rank of a launch writes the results pickle: the last one out, and only that one."""

import time
from collections.abc import Callable
from contextlib import suppress

from metricsunits.recording.writer import Writer
from metricsunits.store.journal.layout import STOP
from metricsunits.store.journal.seats import Other, others_in

# When a rank fails, its launcher kills the others as soon as it has exited. So it waits this long for those that
# fail with it, and then for the one that is writing.
_PATIENCE_SECONDS, _WRITING_PATIENCE_SECONDS = 1.5, 30.0


def _wait_until(is_so: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_so() and time.monotonic() < deadline:
        time.sleep(0.02)


def write_pickle_if_last(writer: Writer, *, failed: bool) -> None:
    """After this rank's stop record. A rank that has failed writes it for the others too, unless they stop as well.

    Whoever makes the empty folder `pickled-N` writes it for the N ranks that have stopped.
    """
    journal = writer.journal
    ranks = [
        each
        for each in others_in(journal.folder)
        if each.attempt == journal.attempt and not each.start.get("joined")
    ]

    def are_gone() -> bool:
        return not any(map(Other.seems_alive, ranks))

    def stopped() -> int:
        return sum((each.path / STOP).exists() for each in ranks)

    _wait_until(are_gone, _PATIENCE_SECONDS * failed)
    if not ranks or not ((is_last := are_gone()) or failed):
        return
    before = stopped()
    claim = ranks[0].path / (f"pickled-{before}" if is_last else "pickled-early")
    try:
        claim.mkdir()
    except FileExistsError:
        _wait_until((claim / "done").exists, _WRITING_PATIENCE_SECONDS * failed)
        return
    except OSError:  # As on a full disk, where the pickle says so.
        pass
    writer.write_pickle()
    if stopped() > before and are_gone():  # This one may have replaced that of the last rank.
        writer.write_pickle()
    with suppress(OSError):
        (claim / "done").mkdir()
