"""The workflow that wrote the sample run folders beside it. It ends after three of its five jobs until resumed."""

import numpy as np

import metricsunits as mu


class Model(mu.Collector):
    stops_early = False

    def __init__(self, workflow):
        super().__init__(workflow, "model")
        self.weights, self.loss, self.total = mu.Array(np.zeros(3, np.float32)), None, 0

    def generate_data_for_slave(self, slave):
        if self.stops_early and self.total == 1 + 2 + 3:
            raise mu.NoMoreJobs
        return self.weights

    def apply_data_from_master(self, data):
        self.weights = data

    def run(self):
        self.weights.mem += self.item
        self.loss = 1 / self.item

    def generate_data_for_master(self):
        return self.weights

    def apply_data_from_slave(self, data, slave):
        self.weights = data
        self.total += self.workflow["JobQueue"].item
        self.record("totals", total=self.total, weight=data.mem[0], note="é")


def create_workflow(jobs):
    workflow = mu.Workflow()
    queue = mu.JobQueue(workflow, range(1, jobs + 1)).link_from(workflow.start_point)
    model = Model(workflow).link_from(queue).link_attrs(queue, "item")
    mu.DiffStats(workflow, arrays={model: "weights"}).link_from(model)
    mu.Scalars(workflow, values={model: "loss"}).link_from(model)
    mu.Timeline(workflow)
    workflow.end_point.link_from(model)
    return workflow
