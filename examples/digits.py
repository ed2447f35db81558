"""Train a NumPy MLP on scikit-learn's handwritten digits, alone or on slaves.

metricsunits run examples/digits.py --slaves 2
metricsunits run examples/digits.py --set rate=0.05
python examples/digits.py

A job is a few minibatches. The slave starts from the master's weights and returns how far they moved, and
the master adds that to its own.
"""

import numpy as np
from sklearn.datasets import load_digits

import metricsunits as mu

BATCH = 32
BATCHES_PER_JOB = 5


class Digits(mu.Unit):
    """The data, split in the same way in every process."""

    def initialize(self, **kwargs):
        images, labels = load_digits(return_X_y=True)
        order = np.random.default_rng(0).permutation(len(labels))
        images, labels = (images[order] / 16).astype(np.float32), labels[order]
        # The trailing underscore keeps them out of snapshots.
        self.test_, self.train_ = (images[:360], labels[:360]), (images[360:], labels[360:])


class Layer(mu.Unit):
    """Holds a layer's weights, and keeps them in step between master and slaves."""

    def __init__(self, workflow, name, inputs, outputs, rng):
        super().__init__(workflow, name)
        self.weights = rng.normal(0, (2 / inputs) ** 0.5, (inputs, outputs)).astype(np.float32)
        self.bias = np.zeros(outputs, np.float32)
        self.gradient = None
        self.merged = 0
        self.sent_at = {}

    def descend(self, inputs, error, rate):
        self.gradient = inputs.T @ error
        self.weights -= rate * self.gradient
        self.bias -= rate * error.sum(axis=0)

    def generate_data_for_slave(self, slave):
        self.sent_at[slave.id] = self.merged
        return self.weights, self.bias

    def apply_data_from_master(self, data):
        self.start_ = data
        self.weights, self.bias = data[0].copy(), data[1].copy()

    def generate_data_for_master(self):
        return self.weights - self.start_[0], self.bias - self.start_[1]

    def apply_data_from_slave(self, data, slave):
        # An update counts for less the more others were merged while it was under way.
        self.merged += 1
        share = min(1, 2 / (self.merged - self.sent_at[slave.id]))
        self.weights += share * data[0]
        self.bias += share * data[1]


def forward(hidden, output, images):
    features = np.maximum(images @ hidden.weights + hidden.bias, 0)
    scores = features @ output.weights + output.bias
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return features, odds / odds.sum(axis=1, keepdims=True)


class Trainer(mu.Unit):
    def __init__(self, workflow, digits, hidden, output):
        super().__init__(workflow, "trainer")
        self.digits, self.hidden, self.output = digits, hidden, output
        self.loss = None

    def run(self):
        seed, rate = self.item
        images, labels = self.digits.train_
        losses = []
        for batch in np.random.default_rng(seed).choice(len(labels), (BATCHES_PER_JOB, BATCH), replace=False):
            features, error = forward(self.hidden, self.output, images[batch])
            losses.append(-np.log(error[range(BATCH), labels[batch]]).mean())
            error[range(BATCH), labels[batch]] -= 1
            error /= BATCH
            self.hidden.descend(images[batch], (error @ self.output.weights.T) * (features > 0), rate)
            self.output.descend(features, error, rate)
        self.loss = np.mean(losses)


class Evaluator(mu.Collector):
    """Scores the final weights: the master's merged ones, or those of a standalone run."""

    def __init__(self, workflow, digits, hidden, output):
        super().__init__(workflow, "evaluator")
        self.digits, self.hidden, self.output = digits, hidden, output

    def stop(self):
        if not self.is_slave:
            images, labels = self.digits.test_
            accuracy = np.mean(forward(self.hidden, self.output, images)[1].argmax(axis=1) == labels)
            self.record("evaluation", accuracy=accuracy, images=len(labels))
            print(f"held-out accuracy: {accuracy:.1%} of {len(labels)} images")


def create_workflow(jobs=600, rate=0.15, width=64):
    workflow = mu.Workflow(name="digits")
    rng = np.random.default_rng(0)
    digits = Digits(workflow, "digits")
    hidden = Layer(workflow, "hidden", 64, width, rng)
    output = Layer(workflow, "output", width, 10, rng)
    Evaluator(workflow, digits, hidden, output)

    loop = mu.Repeater(workflow).link_from(workflow.start_point)
    schedule = [(job, rate * (1 - 0.8 * job / jobs)) for job in range(jobs)]
    queue = mu.JobQueue(workflow, schedule).link_from(loop)
    trainer = Trainer(workflow, digits, hidden, output).link_from(queue).link_attrs(queue, "item")
    loop.link_from(trainer)
    workflow.end_point.link_from(trainer)
    loop.gate_block = queue.done
    workflow.end_point.gate_block = ~queue.done

    mu.DiffStats(workflow, arrays={hidden: ["weights", "bias"], output: ["weights", "bias"]}).link_from(
        trainer
    )
    mu.ArrayStats(workflow, arrays={hidden: "gradient", output: "gradient"}).link_from(trainer)
    mu.Scalars(workflow, values={trainer: "loss"}).link_from(trainer)
    mu.Timeline(workflow)
    mu.SystemMetrics(workflow)
    return workflow


if __name__ == "__main__":
    print(mu.run(create_workflow))
