"""The objects in `objects-3b195b4/`, which that release pickled. Users' pickles name our modules as these do.

`python -c "from tests.samples.objects import write; write(FOLDER)"` makes the same for a later release.
"""

import pickle
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import metricsunits as mu


class Decay(mu.Unit):
    def initialize(self, **kwargs):
        if not self.weights:
            self.weights.reset(np.full(4, 64, np.float32))

    def run(self):
        self.weights.mem *= self.factor
        self.peak = float(self.weights.mem.max())


class Notes(mu.Collector):
    """With a `__setstate__` of its own, it is rebuilt while the graph is still loading."""

    def __setstate__(self, state):
        super().__setstate__(state)

    def run(self):
        self.record("notes", peak=self.peak, word="é")


class OwnStats(mu.ArrayStats):
    def __setstate__(self, state):
        super().__setstate__(state)


def create_workflow():
    """Every kind of collector, a nested workflow, links and gates. A run takes three of the six items."""
    workflow = mu.Workflow()
    workflow.factor, workflow.halfway = 0.5, mu.Bool()
    loop = mu.Repeater(workflow).link_from(workflow.start_point)
    queue = mu.JobQueue(workflow, range(6)).link_from(loop)
    inner = mu.Workflow(workflow, "inner").link_from(queue)
    decay = Decay(inner).link_from(inner.start_point).link_attrs(workflow, "factor")
    decay.weights, decay.peak = mu.Array(), None
    inner.end_point.link_from(decay)
    tail = mu.DiffStats(workflow, arrays={decay: "weights"}).link_from(inner)
    tail = OwnStats(workflow, arrays={decay: "weights"}, every=2).link_from(tail)
    tail = mu.Scalars(workflow, values={decay: "peak"}).link_from(tail)
    tail = Notes(workflow).link_from(tail).link_attrs(decay, "peak")
    tail = Halfway(workflow).link_from(tail).link_attrs(queue, "item")
    mu.Timeline(workflow)
    mu.SystemMetrics(workflow)
    loop.link_from(tail).gate_block = queue.done | workflow.halfway
    workflow.end_point.link_from(tail).gate_block = ~(queue.done | workflow.halfway)
    return workflow


class Halfway(mu.Unit):
    def run(self):
        self.workflow.halfway <<= self.item == 2


class Keeper(mu.Unit):
    """Keeps what the hooks are told of a slave."""

    def apply_data_from_slave(self, data, slave):
        self.slave = slave

    def generate_data_for_master(self):
        return True


def write(folder):
    import torch

    folder = Path(folder)
    folder.mkdir()

    def save(name, value):
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value, 4))

    workflow = create_workflow()
    workflow.run()
    with workflow["Timeline"].span("open at a flush"):
        save("results", workflow.results)
    scalars = workflow["Scalars"]
    scalars.run()
    scalars.apply_data_from_slave(scalars.generate_data_for_master(), SimpleNamespace(id="slave1"))
    save("workflow", workflow)
    save("unit", workflow["inner/Decay"])

    def with_keeper():
        built.append(mu.Workflow())
        queue = mu.JobQueue(built[-1], [0]).link_from(built[-1].start_point)
        built[-1].end_point.link_from(Keeper(built[-1]).link_from(queue))
        return built[-1]

    built = []
    mu.run(with_keeper, slaves=1)
    save("slave", type(built[0]["Keeper"].slave)("slave1", "host", 7))

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
    with tempfile.TemporaryDirectory() as scratch, mu.watch(model, out=scratch, activations=True) as run:
        model(torch.ones(2))
        run.step()
        torch.save(model, folder / "model.pt")
        save("run", {"run": run, "batches": run.batches([1, 2, 3])})
