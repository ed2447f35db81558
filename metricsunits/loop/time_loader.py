"""`time_loader`: would this loader keep up with a model of that speed?"""

from __future__ import annotations

import copy
import math
import numbers
import random
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

from metricsunits.collectors.base import plain_value
from metricsunits.collectors.timeline import Timeline
from metricsunits.errors import UsageError
from metricsunits.graph.workflow import Workflow
from metricsunits.integrations.torch import workers
from metricsunits.integrations.torch.workers import Load
from metricsunits.loop.arguments import check_iterable, whole_number
from metricsunits.loop.batches import add_load, timed_loads

if TYPE_CHECKING:
    from metricsunits.query.results import Results

_END = object()


def time_loader(loader: Iterable[Any], n_batches: int, model_time: float = 0.2) -> Results:
    """Take up to `n_batches` from `loader`, sleeping `model_time` seconds after each in place of a model.

    The result's `spans` hold the loads, on a lane per worker, and the steps and waits on lane `model`.
    """
    check_iterable("time_loader", loader)
    n_batches = whole_number("time_loader: n_batches", n_batches, least=1)
    if not (isinstance(model_time, numbers.Real) and 0 <= float(model_time) < math.inf):
        raise UsageError(f"time_loader: model_time must be 0 or more seconds, not {model_time!r}")
    timeline = Timeline(Workflow(name="time_loader"))
    session = timeline._node.session
    loader = _with_own_workers(loader)
    loads: list[Load] = []
    turns: list[tuple[int, int, int]] = []  # When the model asked, got its batch and was done.
    stamped: list[tuple[int, str, Load]] = []
    began = time.time()
    with _random_streams_kept(loader), closing(timed_loads(loader, loads.append)) as batches:
        asked = session.now_ns()
        while len(turns) < n_batches and (batch := next(batches, _END)) is not _END:
            got = session.now_ns()
            stamped += [(len(turns), *each) for each in _own_stamps(batch, began, session.clock_offset_ns)]
            time.sleep(max(float(model_time) - (session.now_ns() - got) / 1e9, 0))
            turns.append((asked, got, session.now_ns()))
            asked = turns[-1][-1]
    if getattr(loader, "in_order", True):  # Workers take turns, whichever of them finishes first.
        loads.sort(key=lambda load: (load.number, load.worker))
    single = workers.is_data_loader(loader) and getattr(loader, "batch_sampler", None) is None
    for number, (asked, got, done) in enumerate(turns):
        load = loads[number] if number < len(loads) else None
        label = f"sample {(load and load.key) or number}" if single else f"batch {number}"
        if load and not stamped:
            add_load(timeline, label, load, number)
        timeline._add("wait", "wait", "model", asked, got, number)
        timeline._add(label, "step", "model", got, done, number)
    for number, label, load in stamped:
        add_load(timeline, label, load, number)
    session.finish()
    return session.results()


def _with_own_workers(loader: Any) -> Any:
    """Persistent workers carry their random streams from epoch to epoch, so the user's are left alone."""
    if workers.has_workers(loader) and loader.persistent_workers:
        loader = copy.copy(loader)
        loader._iterator = None
    return loader


@contextmanager
def _random_streams_kept(loader: Any) -> Iterator[None]:
    """Put back the generators that a loader draws from, so that a training after it gets the same batches."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            restore.callback(numpy.random.set_state, numpy.random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            inner = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
            owners = loader, getattr(loader, "sampler", None), inner
            for generator in (torch.default_generator, *(getattr(one, "generator", None) for one in owners)):
                if isinstance(generator, torch.Generator):
                    restore.callback(generator.set_state, generator.get_state())
        yield


def _own_stamps(batch: Any, began: float, clock_offset_ns: int) -> list[tuple[str, Load]]:
    """The loads of samples that time themselves, as (label, worker, start, end) in epoch seconds.

    Times that lie within this very call are what tells them from any other four values.
    """
    if not isinstance(batch, list | tuple) or not batch:
        return []
    readings: list[Iterable[Any]] = [[batch], batch]  # One sample, or a list of them.
    if len(batch) == 4 and all(_is_column(column) for column in batch):
        readings.append(zip(*batch, strict=False))
    now = time.time()
    for samples in readings:
        found = []
        for sample in samples:
            if not (isinstance(sample, list | tuple) and len(sample) == 4):
                break
            label, worker, start, end = map(plain_value, sample)
            timed = type(start) is float and type(end) is float and began <= start <= end <= now
            if not (timed and type(worker) is int and worker >= -1):
                break
            times = (round(seconds * 1e9) - clock_offset_ns for seconds in (start, end))
            found.append((str(label), Load(worker, 0, None, *times)))
        else:
            if found:
                return found
    return []


def _is_column(values: Any) -> bool:
    return isinstance(values, Sequence) or getattr(values, "ndim", None) == 1
