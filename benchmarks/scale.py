"""A real run of 4 slaves and 250 arrays for 1,000 steps each, and one ten times as long."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import metricsunits as mu
from benchmarks.harness import report

SLAVES, ARRAYS, STEPS = 4, 250, 1000
PROGRAM = [sys.executable, "-m", "metricsunits"]


class Model(mu.Unit):
    """Arrays that wander at random, so that no column compresses better than a real one."""

    def __init__(self, workflow, arrays, size):
        super().__init__(workflow, "model")
        self.rng_ = np.random.default_rng(os.getpid())
        self.all_ = self.rng_.normal(size=(arrays, size)).astype(np.float32)
        self.attributes = [f"layer{number}_" for number in range(arrays)]
        self.loss = None
        for attribute, row in zip(self.attributes, self.all_, strict=True):
            setattr(self, attribute, row)

    def run(self):
        self.all_ += 0.01 * (self.rng_.random(self.all_.shape, np.float32) - 0.5)
        self.loss = 1 + self.rng_.random()


def create_workflow(steps):
    workflow = mu.Workflow()
    queue = mu.JobQueue(workflow, range(SLAVES * steps)).link_from(workflow.start_point)
    model = Model(workflow, ARRAYS, 256).link_from(queue)
    mu.DiffStats(workflow, arrays={model: model.attributes}).link_from(model)
    mu.Scalars(workflow, values={model: "loss"}).link_from(model)
    workflow.end_point.link_from(model)
    return workflow


def watched(command):
    """Run a command. Returns its seconds, its peak memory and that of its largest child, in MB."""
    start, own, child = time.perf_counter(), 0, 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                own = max(own, process.memory_info().rss)
                child = max([child, *(each.memory_info().rss for each in process.children())])
            time.sleep(0.05)
    if process.returncode not in (0, 1 if "diagnose" in command else 0):
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, own >> 20, child >> 20


def measure(folder, steps):
    call = f"mu.run({__file__!r}, slaves={SLAVES}, out={str(folder)!r}, params={{'steps': {steps}}})"
    _, master, slave = watched([sys.executable, "-c", f"import metricsunits as mu; {call}"])
    results = mu.load(folder)
    times = np.sort(results.table("scalars")["time_ns"].to_numpy())[200:]  # Once all have started.
    pickled = (folder / "results.pickle").stat().st_mtime - results.meta["writers"][0]["stopped_ns"] / 1e9
    figures = {
        ("time per step, all slaves together", "ms"): (times[-1] - times[0]) / len(times) * SLAVES / 1e6,
        ("peak memory of the master, pickle included", "MB"): master,
        ("peak memory of a slave", "MB"): slave,
        ("writing results.pickle", "s"): pickled,
    }
    for command, *options in (["summary"], ["diagnose"], ["report", "-o", folder / "report.html"]):
        seconds, memory, _ = watched([*PROGRAM, command, folder, *options])
        figures |= {(f"time of {command}", "s"): seconds, (f"peak memory of {command}", "MB"): memory}
    sizes = {
        name: sum(file.stat().st_size for file in folder.rglob(name)) for name in ("*.parquet", "*.pickle")
    }
    return figures | {
        ("size of the journal", "MB"): sizes["*.parquet"] / 1e6,
        ("size of the pickle", "MB"): sizes["*.pickle"] / 1e6,
    }


def main():
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch, "warm"), 100)  # Compiles the kernel, if that is still to do.
        usual, long = (measure(Path(scratch, str(steps)), steps) for steps in (STEPS, 10 * STEPS))
    print(f"{10 * STEPS:,} steps against {STEPS:,}; flat is 1x and linear is 10x")
    for (what, unit), value in usual.items():
        ten = long[what, unit]
        report(what, ten / value, detail=f"{value:,.4g} to {ten:,.4g} {unit}")


if __name__ == "__main__":
    main()
