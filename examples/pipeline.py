"""Train a small network as a 1F1B pipeline, a process per stage, and measure its bubble.

    python examples/pipeline.py --stages 4 --microbatches 8 --out runs/pipeline

Each stage holds one layer. Activations go up and gradients come down through pipes. A pass is padded with
sleep to `--pass-ms`, as if a device of its own did the work, so the result does not depend on how many
cores there are.
"""

import argparse
import multiprocessing
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import metricsunits as mu

WIDTH, ROWS, RATE = 16, 32, 0.5


def one_f_one_b(stage, stages, microbatches):
    """A stage's passes: forwards until the pipeline behind it is full, then one backward for each forward."""
    ahead = min(stages - 1 - stage, microbatches)
    for number in range(microbatches + ahead):
        if number < microbatches:
            yield "F", number
        if number >= ahead:
            yield "B", number - ahead


def microbatch(number):
    inputs = np.random.default_rng(number).normal(size=(ROWS, WIDTH))
    return inputs, np.tanh(inputs[:, ::-1]) / 2


class Stage(mu.Unit):
    """One layer, trained for all iterations. `below` and `above` are pipes to its neighbours, or None."""

    def __init__(self, workflow, index, below, above, barrier, options):
        super().__init__(workflow)
        self.timeline = mu.Timeline(workflow)
        self.index, self.below, self.above, self.barrier, self.options = index, below, above, barrier, options
        self.weights = np.eye(WIDTH)

    @contextmanager
    def timed(self, kind, number=None):
        with self.timeline.span(kind, kind=kind, lane=f"stage {self.index}", minibatch=number):
            done = time.monotonic() + self.options.pass_ms / 1000
            yield
            time.sleep(max(0, done - time.monotonic()))

    def run(self):
        for iteration in range(self.options.iterations):
            self.barrier.wait(timeout=120)
            loss = self.iterate()
            if not self.above:
                print(f"iteration {iteration}: loss {loss:.4f}", flush=True)

    def iterate(self):
        count = self.options.microbatches
        kept, total, loss = {}, np.zeros_like(self.weights), 0.0
        for kind, number in one_f_one_b(self.index, self.options.stages, count):
            # Receiving stays outside the span: that wait is the bubble.
            if kind == "F":
                inputs = self.below.recv() if self.below else microbatch(number)[0]
                with self.timed("F", number):
                    outputs = np.tanh(inputs @ self.weights)
                kept[number] = inputs, outputs
                if self.above:
                    self.above.send(outputs)
            else:
                inputs, outputs = kept.pop(number)
                gradient = self.above.recv() if self.above else outputs - microbatch(number)[1]
                loss += np.mean(gradient**2) / count
                with self.timed("B", number):
                    gradient = gradient * (1 - outputs**2)
                    total += inputs.T @ gradient / ROWS
                    gradient = gradient @ self.weights.T
                if self.below:
                    self.below.send(gradient)
        with self.timed("Optimizer"):
            self.weights -= RATE * total / count
        return loss


def run_stage(index, below, above, barrier, options):
    def create_workflow():
        workflow = mu.Workflow()
        stage = Stage(workflow, index, below, above, barrier, options).link_from(workflow.start_point)
        workflow.end_point.link_from(stage)
        return workflow

    mu.run(create_workflow, out=options.out / f"stage{index}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--stages", type=int, default=4)
    parser.add_argument("--microbatches", type=int, default=8)
    parser.add_argument("--iterations", type=int, default=2)
    parser.add_argument("--pass-ms", type=float, default=20)
    parser.add_argument("--out", type=Path, default=Path(time.strftime("runs/pipeline-%Y%m%d-%H%M%S")))
    options = parser.parse_args()
    p, m = options.stages, options.microbatches
    if min(p, m, options.iterations) < 1:
        parser.error("stages, microbatches and iterations must be at least 1")

    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(p)
    pipes = [(None, None), *(context.Pipe() for _ in range(p - 1)), (None, None)]
    processes = [
        context.Process(
            target=run_stage, args=(index, pipes[index][1], pipes[index + 1][0], barrier, options)
        )
        for index in range(p)
    ]
    for process in processes:
        process.start()
    for pipe in pipes[1:-1]:  # With our copies closed, a stage notices when its neighbour dies.
        for end in pipe:
            end.close()
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        raise SystemExit("a stage failed")

    results = mu.load(*(options.out / f"stage{index}" for index in range(p)))
    for each in mu.pipeline(results)["iterations"]:
        print(
            f"iteration {each['iteration']}: measured bubble rate {each['bubble_rate']:.4f}, "
            f"(p-1)/(m+p-1) = {(p - 1) / (m + p - 1):.4f}"
        )
    mu.plot.pipeline(results).savefig(options.out / "pipeline.png")
    print(f"picture: {options.out / 'pipeline.png'}")


if __name__ == "__main__":
    main()
