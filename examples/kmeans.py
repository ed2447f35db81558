"""Lloyd's k-means over shards of the data, checked against scikit-learn's.

python examples/kmeans.py
metricsunits run examples/kmeans.py --slaves 2

A job assigns its shard's points to the nearest centres. A metric of our own pools their sums.
"""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

import metricsunits as mu

CLUSTERS, SHARDS, ROUNDS = 5, 8, 10
POINTS = make_blobs(4000, 3, centers=CLUSTERS, cluster_std=3, random_state=0)[0]


class Centres(mu.metric.Metric):
    """The mean of each cluster's points."""

    def __init__(self):
        self.sums, self.counts = np.zeros((CLUSTERS, 3)), np.zeros((CLUSTERS, 1))

    def update(self, points, nearest):
        np.add.at(self.sums, nearest, points)
        np.add.at(self.counts, nearest, 1)

    def merge(self, other):
        self.sums += other.sums
        self.counts += other.counts

    def compute(self):
        return self.sums / self.counts


class Lloyd(mu.Unit):
    def __init__(self, workflow, metrics):
        super().__init__(workflow, "lloyd")
        self.metrics, self.centres = metrics, POINTS[:CLUSTERS]

    def generate_data_for_slave(self, slave):
        return self.centres

    def apply_data_from_master(self, data):
        self.centres = data

    def run(self):
        points = POINTS[self.item :: SHARDS]
        squares = ((points[:, None] - self.centres) ** 2).sum(axis=2)
        self.metrics.update("centres", points, squares.argmin(axis=1))
        self.metrics.update("cost", squares.min(axis=1))

    def on_round_end(self, round):
        self.centres = self.metrics.value("centres")


def create_workflow():
    workflow = mu.Workflow(name="k-means")
    queue = mu.Rounds(workflow, range(SHARDS), ROUNDS).link_from(workflow.start_point)
    metrics = mu.Metrics(workflow, {"centres": Centres(), "cost": mu.metric.Sum()})
    lloyd = Lloyd(workflow, metrics).link_from(queue).link_attrs(queue, "item")
    workflow.end_point.link_from(lloyd)
    mu.DiffStats(workflow, arrays={lloyd: "centres"}, on="master")
    return workflow


if __name__ == "__main__":
    ours = mu.run(create_workflow, slaves=2).workflow["lloyd"].centres
    theirs = (
        KMeans(CLUSTERS, init=POINTS[:CLUSTERS], n_init=1, max_iter=ROUNDS, tol=0)
        .fit(POINTS)
        .cluster_centers_
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-9)
    print(f"the centres are within {abs(ours - theirs).max():.0e} of scikit-learn's")
