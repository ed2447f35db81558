"""A collector of your own. Its rows are merged, journalled and pickled like those of the built-in ones.

python examples/own_collector.py
metricsunits run examples/own_collector.py --slaves 2
"""

import numpy as np

import metricsunits as mu


class Conditioning(mu.Collector):
    """Records how close to singular the linked `matrix` is."""

    def run(self):
        singular = np.linalg.svd(self.matrix, compute_uv=False)
        self.record("conditioning", size=len(self.matrix), condition=singular[0] / singular[-1])


class Hilbert(mu.Unit):
    matrix = None

    def run(self):
        index = np.arange(self.size)
        self.matrix = 1 / (index[:, None] + index + 1)


def create_workflow(largest=10):
    workflow = mu.Workflow()
    loop = mu.Repeater(workflow).link_from(workflow.start_point)
    sizes = mu.JobQueue(workflow, range(2, largest + 1)).link_from(loop)
    hilbert = Hilbert(workflow).link_from(sizes).link_attrs(sizes, ("size", "item"))
    Conditioning(workflow).link_from(hilbert).link_attrs(hilbert, "matrix")
    loop.link_from(hilbert).gate_block = sizes.done
    workflow.end_point.link_from(hilbert).gate_block = ~sizes.done
    return workflow


if __name__ == "__main__":
    rows = mu.run(create_workflow, slaves=2).table("conditioning").sort_by("size")
    for row in rows.to_pylist():
        print(f"size {row['size']:2} on {row['slave']}: condition {row['condition']:.3g}")
