"""A workflow file whose jobs do as the tests say. It leaves its evidence in the current folder."""

import ctypes
import json
import multiprocessing
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import metricsunits as mu


@dataclass
class Answer:
    item: int
    unit: mu.Unit


def first_time(name):
    try:
        Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Work(mu.Collector):
    """`faults` maps an item to what happens in its job, each time or (with a `once-` prefix) the first."""

    def __init__(self, workflow, seconds, faults):
        super().__init__(workflow, "work")
        self.seconds, self.faults = seconds, faults

    def initialize(self, **kwargs):
        self.applied = []  # Reset without asking, as most units do. A resumed master must still have it.
        self.misbehave("initialize" if self.is_slave else "master")

    def run(self):
        self.record("work", item=self.item, part="begun", pid=os.getpid())
        Path(f"began-{os.getpid()}").write_text(str(self.item))
        self.misbehave(str(self.item))
        time.sleep(self.seconds)
        self.record("work", item=self.item, part="ended", pid=os.getpid())

    def misbehave(self, place):
        fault = self.faults.get(place, "")
        if fault.startswith("once-"):
            fault = fault.removeprefix("once-") if first_time(f"fault-{place}") else ""
        if fault == "raise":
            raise ValueError("planted [bold]")
        if fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        if fault == "hang":
            time.sleep(600)
        if fault == "slow":
            time.sleep(5)
        if fault == "gil":
            ctypes.PyDLL(None).sleep(6)
        if fault == "fork":
            forking = multiprocessing.get_context("fork")
            started = forking.Event()
            child = forking.Process(
                target=lambda: (started.set(), [time.sleep(0.05) for _ in range(600)]), daemon=True
            )
            child.start()
            started.wait()
            child.terminate()
            child.join()
            assert child.exitcode == -signal.SIGTERM
        if fault == "exit":
            raise SystemExit(3)

    def stop(self):
        with open("stops", "a") as file:
            print(os.getpid(), file=file)
        if not self.is_slave:
            Path("applied.json").write_text(json.dumps(self.applied))


class Merge(mu.Unit):
    def generate_data_for_master(self):
        return Answer(self.workflow["work"].item, self.workflow["work"])

    def apply_data_from_slave(self, data, slave):
        assert type(data) is Answer
        assert data.unit is self.workflow["work"]
        assert data.item == self.workflow["JobQueue"].item
        data.unit.misbehave(f"apply-{data.item}")
        data.unit.applied.append(data.item)


def create_workflow(jobs=6, seconds=0, faults=None, timeline=False):
    workflow = mu.Workflow()
    loop = mu.Repeater(workflow).link_from(workflow.start_point)
    queue = mu.JobQueue(workflow, range(jobs)).link_from(loop)
    work = Work(workflow, seconds, faults or {}).link_from(queue).link_attrs(queue, "item")
    Merge(workflow)
    loop.link_from(work).gate_block = queue.done
    workflow.end_point.link_from(work).gate_block = ~queue.done
    if timeline:
        mu.Timeline(workflow)
    if os.environ.get("ANOTHER_GRAPH"):
        mu.Unit(workflow, "stranger")
    return workflow
