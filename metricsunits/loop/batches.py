"""A loader's batches, with a span for each wait and each load."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, nullcontext, suppress
from functools import partial
from time import monotonic_ns
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from metricsunits.integrations.torch import workers
from metricsunits.integrations.torch.workers import Load

if TYPE_CHECKING:
    from metricsunits.collectors.timeline import Timeline

Batch = TypeVar("Batch")


class Batches(Generic[Batch]):
    """Stands in for `loader`: each `for` is a new epoch, and `len` and `next` work."""

    def __init__(self, loader: Iterable[Batch], timeline: Timeline, recording: Callable[[], bool]) -> None:
        self._loader = loader
        # An epoch must not refer to this object: in a cycle, its workers would outlive the loop.
        self._epoch = partial(_epoch, loader, timeline, recording)
        self._begun: Iterator[Batch] | None = None

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __next__(self) -> Batch:
        self._begun = self._begun or self._epoch()
        return next(self._begun)

    def __iter__(self) -> Iterator[Batch]:
        epoch, self._begun = self._begun or self._epoch(), None
        return epoch


def _epoch(loader: Iterable[Any], timeline: Timeline, recording: Callable[[], bool]) -> Iterator[Any]:
    def on_load(load: Load) -> None:
        if recording():
            add_load(timeline, "load", load, timeline._step)

    with closing(timed_loads(loader, on_load)) as source, suppress(StopIteration):
        while True:
            yield _wait_for(source, timeline) if recording() else next(source)


def _wait_for(source: Iterator[Batch], timeline: Timeline) -> Batch:
    wait = timeline._open("wait", "wait", "main")
    try:
        return next(source)
    except StopIteration:
        wait.kind = "cleanup"  # Ending an epoch is no wait for a batch, should the row have to stay.
        wait.discard()
        raise
    finally:
        wait.close()


def add_load(timeline: Timeline, name: str, load: Load, step: int | None) -> None:
    offset = timeline._node.session.clock_offset_ns
    timeline._add(name, "load", load.lane, load.start_ns + offset, load.end_ns + offset, step)


def timed_loads(loader: Iterable[Any], listener: Callable[[Load], None]) -> Generator[Any, None, None]:
    """One epoch of `loader`. `listener` hears of each load by the time that its batch is yielded."""
    remote = workers.has_workers(loader)
    # A stand-in for a DataLoader may have workers that cannot be timed; a wait for those is no load.
    local = not (workers.is_data_loader(loader) and getattr(loader, "num_workers", False))
    with workers.listening(loader, listener) if remote else nullcontext():
        try:
            # A subclass whose __iter__ is a generator starts its workers only with the first batch.
            with workers.starting_timed(loader) if remote else nullcontext():
                start = monotonic_ns()
                source = iter(loader)
                if local and workers.time_in_process(source, listener):
                    local = False
                held = [next(source)]
            number = 0
            while True:
                if local:
                    listener(Load(-1, number, None, start, monotonic_ns()))
                yield held.pop()  # The batch is the caller's alone, to free when it likes.
                start, number = monotonic_ns(), number + 1
                held.append(next(source))
        except StopIteration:
            return
