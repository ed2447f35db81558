"""`SystemMetrics`: what the machine and this process were doing, sampled in the background."""

from __future__ import annotations

import math
import numbers
import os
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from metricsunits.collectors.base import Collector
from metricsunits.errors import UsageError
from metricsunits.recording.system import probes
from metricsunits.recording.system.cgroups import ContainerCpu, ContainerMemory
from metricsunits.recording.system.once_per_host import HostClaims, SampleOutbox
from metricsunits.recording.system.sampler import ROWS, SHORTEST_SECONDS, Sample, Sampler, SamplerThread

if TYPE_CHECKING:
    from metricsunits.graph.workflow import Workflow

# How long the run waits for a probe that may never answer.
_START_PATIENCE_SECONDS = 0.5
_STOP_PATIENCE_SECONDS = 2.0


class SystemMetrics(Collector):
    """Fills the table `system` each `interval` seconds, from `initialize` to `stop`. It needs no link."""

    _outbox: SampleOutbox

    def __init__(
        self,
        workflow: Workflow,
        interval: float = 1.0,
        *,
        name: str | None = None,
        view_group: str | None = None,
    ) -> None:
        if not (isinstance(interval, numbers.Real) and 0 < interval < math.inf):
            raise UsageError(
                f"SystemMetrics: interval must be a positive number of seconds, not {interval!r}"
            )
        super().__init__(workflow, name, view_group)
        self._interval: float = max(float(interval), SHORTEST_SECONDS)
        self._outbox = SampleOutbox()

    def init_unpickled(self) -> None:
        super().init_unpickled()
        self._threads_: list[SamplerThread] = []
        self._claims_ = HostClaims()
        self._pid_: int | None = None  # Of the process that is sampling.

    def _probe_groups(self) -> list[list[probes.Probe]]:
        """A thread each, so that a driver that hangs stalls only the GPUs' rows."""
        import psutil

        session, root = self._node.session, Path("/")
        groups: list[list[probes.Probe]] = [
            [
                probes.OwnProcess(psutil, lambda: session.slave),
                *(probe(psutil) for probe in (probes.Cores, probes.Memory, probes.Disks, probes.Network)),
                ContainerCpu(root),
                ContainerMemory(root),
            ]
        ]
        with suppress(ImportError):
            groups.append([probes.Gpus(import_module("pynvml"))])
        return groups

    def initialize(self, **kwargs: Any) -> bool | None:
        super().initialize(**kwargs)
        if self._pid_ == os.getpid():
            return None
        self._pid_, self._threads_, self._claims_ = os.getpid(), [], HostClaims()
        try:
            self._has_claim(probes.Probe.subject)  # Now, or in a short run each rank would get it in turn.
            for group in self._probe_groups():
                sampler = Sampler(group, os.uname().nodename, self._node.session.now_ns, self.warning)
                thread = SamplerThread(sampler, self._interval, self._keep)
                thread.start()
                self._threads_.append(thread)
            # The baseline should precede the work, or a short run would be measured after its end.
            self._threads_[0].ready.wait(_START_PATIENCE_SECONDS)
        except Exception as error:  # Such as a limit on threads.
            self.warning(f"cannot start sampling ({type(error).__name__}: {error}); the run goes on")
        return None

    def _keep(self, sample: Sample) -> None:
        if self._pid_ is None:  # A hung probe has answered after the end.
            return
        if self._has_claim(sample.subject) and self._outbox.admits(sample, self._node.session.slave):
            self._outbox.queue(ROWS).append(sample)

    def _has_claim(self, subject: str | None) -> bool:
        recorder = self._node.session.recorder
        if not (recorder and self.is_standalone):
            return True
        return self._claims_.holds(recorder.journal.folder, os.uname().nodename, subject)

    def stop(self) -> None:
        if self._pid_ != os.getpid():  # Never started, or a forked child, which has none of the threads.
            return
        deadline = time.monotonic() + _STOP_PATIENCE_SECONDS
        for thread in self._threads_:
            thread.finish.set()
        try:
            for thread in self._threads_:
                thread.join(max(deadline - time.monotonic(), 0))
        finally:
            self._pid_ = None
            self._claims_.release()
        if any(thread.is_alive() for thread in self._threads_):
            self.warning("a probe does not answer, so its last samples are missing")
