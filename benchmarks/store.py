"""What sealing saves and costs: bytes for a real training, replicas, `run.step`, slow runs and many attempts."""

import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import metricsunits as mu
from benchmarks.harness import report
from metricsunits.loop.ranks import launch
from metricsunits.store.compacting import compact
from metricsunits.store.journal import sealing


def array_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*-arrays.*"))


def train(folders, steps=2000):
    """A small transformer learns to repeat a token. Each of `folders` gets the rows of as many ranks as it maps to.

    Ranks of a data-parallel training hold the same bits, so one model stands for all.
    """
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model = torch.nn.Sequential(
        torch.nn.Embedding(50, 32), torch.nn.TransformerEncoder(layer, 4), torch.nn.Linear(32, 50)
    )
    optimizer, runs = torch.optim.AdamW(model.parameters()), []
    for folder, ranks in folders.items():
        for rank in range(ranks):
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks))
            launch._watches.clear()
            runs.append(mu.watch(model, optimizer, out=folder, pickle=False))
    del os.environ["RANK"]
    for _ in range(steps):
        tokens = torch.randint(50, (8, 16))
        loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.roll(1, 1).flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        for run in runs:
            run.step(loss=loss)
    for run in runs:
        run.close()


def sizes(scratch):
    one, eight = scratch / "one", scratch / "eight"
    train({one: 1, eight: 8})
    rows, sealed = len(mu.load(one).table("arrays")), array_bytes(one)
    report("bytes for each array row of a real training", sealed / rows, " B", at_most=45, goal=32)
    compact(one), compact(eight)
    report("the same after compact", array_bytes(one) / rows, " B", at_most=45, goal=32)
    report(
        "8 ranks after compact, against one",
        array_bytes(eight) / min(sealed, array_bytes(one)),
        at_most=2,
        goal=1.2,
    )


def step_seconds(folder, seals):
    """600 small arrays and a millisecond of other work a step, so that a file is sealed every second or so."""
    limits = sealing.MOST_ROWS, sealing.MOST_BATCHES
    if not seals:
        sealing.MOST_ROWS = sealing.MOST_BATCHES = 10**12
    rng, work, seconds = np.random.default_rng(0), np.ones((250, 250)), []
    values = rng.random((600, 256), np.float32)
    with mu.watch({f"layer{n}.w": row for n, row in enumerate(values)}, out=folder, pickle=False) as run:
        for _ in range(3000):
            values += rng.random(values.shape, np.float32)
            np.sort(work)
            start = time.perf_counter()
            run.step(loss=1.0)
            seconds.append(time.perf_counter() - start)
    sealing.MOST_ROWS, sealing.MOST_BATCHES = limits
    shutil.rmtree(folder)
    return statistics.mean(seconds[10:]), max(seconds[10:])


def steps(scratch):
    found = [[step_seconds(scratch / "steps", seals) for seals in (True, False)] for _ in range(5)]
    (sealed, longest), (plain, _) = np.median(found, axis=0)
    detail = f"{sealed * 1e3:.2f} ms and {plain * 1e3:.2f} ms; the longest {longest * 1e3:.0f} ms"
    report("mean run.step while sealing, against never sealing", sealed / plain, at_most=1.2, detail=detail)


def reading_seconds(folder):
    def once():
        start = time.perf_counter()
        mu.summary(mu.load(folder))
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def slow_run(scratch, batches=20_000):
    with mu.watch({}, out=scratch / "slow", pickle=False) as run:
        for step in range(batches):
            run.step(loss=1 / (step + 1), rate=0.1, gain=2.0)
            run._recording.writer._tick()
    report(
        "load and summary of a run with one step in each batch, a row",
        reading_seconds(scratch / "slow") / (4 * batches) * 1e6,
        " µs",
    )


def attempts(scratch):
    found = {}
    for attempt in range(1, 401):
        with mu.watch(
            {"w": np.ones(3)}, out=scratch / "attempts", start_step=8 * attempt, pickle=False
        ) as run:
            for _ in range(10):
                run.step(loss=1.0)
        if attempt in (40, 400):
            found[attempt] = reading_seconds(scratch / "attempts") / attempt
    detail = f"{found[400] * 1e3:.1f} ms each"
    report(
        "load and summary for each of 400 attempts, against 40",
        found[400] / found[40],
        at_most=1.3,
        detail=detail,
    )


def listing(scratch):
    with mu.watch({}, out=scratch / "runs/0", config={f"setting{n}": n for n in range(50)}) as run:
        run.step(loss=1.0)
    for number in range(1, 1000):
        shutil.copytree(scratch / "runs/0", scratch / f"runs/{number}")
    start = time.perf_counter()
    assert len(mu.runs(scratch / "runs")) == 1000
    report("listing 1,000 runs", time.perf_counter() - start, " s", at_most=1.5, goal=1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (sizes, steps, slow_run, attempts, listing):
            measure(Path(scratch))
