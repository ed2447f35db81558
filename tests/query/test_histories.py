"""Random histories of one run folder, against a model that knows nothing of attempts, seats or records.

Writers are real `watch` calls in this process. A kill is played by leaving a writer's files as a kill leaves them.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest

import metricsunits as mu
from metricsunits.loop.ranks import launch
from metricsunits.query.attempts import current
from metricsunits.store.journal import presence

WORST_FIRST = ["failed", "killed", "interrupted", "running", "complete"]


@dataclass
class Model:
    """What a user would say stands: the value of each (slave, scalar, step), and how each writer last ended."""

    values: dict = field(default_factory=dict)
    endings: dict = field(default_factory=dict)

    def restart(self, start_step, scalars):
        self.values = {
            (slave, name, step): value
            for (slave, name, step), value in self.values.items()
            if not (name in scalars and step > start_step)
        }
        self.endings = {slave: how for slave, how in self.endings.items() if slave.startswith("eval")}

    @property
    def status(self):
        return min(self.endings.values(), key=WORST_FIRST.index)


class History:
    def __init__(self, seed, folder, monkeypatch, clock):
        self.random, self.folder, self.patch, self.clock = random.Random(seed), folder, monkeypatch, clock
        self.model, self.dead, self.open = Model(), set(), []
        self.serial = self.launches = self.evaluators = self.reached = 0
        self.is_healthy = self.random.random() < 0.3
        monkeypatch.setattr(presence, "lives_here", lambda start: start.get("id") not in self.dead)

    def watch(self, state, rank=None, size=1, **options):
        self.patch.setattr(launch, "_watches", Counter())
        with self.patch.context() as patch:
            if size > 1:
                for name, value in {"PROCID": rank, "NTASKS": size, "JOB_ID": self.launches}.items():
                    patch.setenv(f"SLURM_{name}", str(value))
            return mu.watch(state, out=self.folder, **options).__enter__()

    def step(self, run, slave, step, scalars):
        values = {}
        for name in scalars:
            self.serial += 1
            is_planted = not self.is_healthy and self.random.random() < 0.01
            values[name] = self.model.values[slave, name, step] = (
                math.nan if is_planted else 1 + self.serial * 1e-9
            )
        run.step(**values)

    def end(self, run, slave, how):
        self.model.endings[slave] = how
        if how == "running":
            self.open.append(run)
            run._recording.writer.flush()
        elif how == "killed":
            writer = run._recording.writer
            writer.flush()
            self.dead.add(writer.journal.record["id"])
            self.clock.stop(writer._ticker, patience=0)
            writer._pid = None
            run.close()
        else:
            run.close({"failed": ValueError("planted"), "interrupted": KeyboardInterrupt()}.get(how))

    def evaluate(self, step):
        """With `writer=`, or else as a second plain process, which is told apart by being alive at the same time."""
        self.evaluators += 1
        named = self.random.random() < 0.5
        run = self.watch({}, start_step=step - 1, **{"writer": f"eval{self.evaluators}"} if named else {})
        slave = run._recording.slave
        self.step(run, slave, step, [f"val_loss{self.evaluators}"])
        how = (
            "complete"
            if self.is_healthy or not named
            else self.random.choice(["complete"] * 5 + ["failed", "killed"])
        )
        self.end(run, slave, how)
        if not named:
            del self.model.endings[slave]

    def launch(self, is_last):
        pick = self.random
        self.launches += 1
        size, start = pick.choice([1, 1, 2, 3]), pick.randint(0, self.reached)
        scalars = ["loss", *pick.sample(["aux_loss", "kl_loss"], pick.randint(0, 2))]
        self.model.restart(start, scalars)
        ranks = pick.sample(range(size), size)
        states = {rank: {"w": np.full(2, 9.0 + self.launches / 100)} for rank in ranks}
        runs = {rank: self.watch(states[rank], rank, size, start_step=start) for rank in ranks}
        names = {rank: f"rank{rank}" if size > 1 else "local" for rank in ranks}
        self.reached = start + pick.randint(1, 12)
        for step in range(start + 1, self.reached + 1):
            for rank, run in runs.items():
                states[rank]["w"] += 0.001
                self.step(run, names[rank], step, scalars)
            if pick.random() < 0.15:
                self.evaluate(pick.randint(1, step))
        ways = ["complete", "running"] if is_last else ["complete", "failed", "killed", "interrupted"]
        common, odd = pick.choice(ways), None if is_last and self.is_healthy else pick.choice(ranks)
        for rank, run in runs.items():
            self.end(run, names[rank], pick.choice([common, "failed", "killed"]) if rank == odd else common)


@pytest.mark.parametrize("seed", range(120))
def test_a_fault_that_was_not_redone_is_reported_and_a_healthy_history_never_warns(
    seed, tmp_path, monkeypatch, clock
):
    monkeypatch.setattr("metricsunits.recording.system.recorder.SystemRecorder.start", lambda self: None)
    monkeypatch.setattr("metricsunits.recording.manifest._git", lambda *_: None)
    history = History(seed, tmp_path, monkeypatch, clock)
    launches = history.random.randint(1, 4)
    for number in range(launches):
        history.launch(is_last=number == launches - 1)
    results, model = mu.load(tmp_path), history.model
    diagnosis = mu.diagnose(results)
    for run in history.open:
        run.close()

    rows = current(results, "scalars", ["slave", "name", "step", "value"]).to_pylist()
    assert sorted(map(str, (tuple(row.values()) for row in rows))) == sorted(
        str((*key, value)) for key, value in model.values.items()
    )
    assert (results.status, results.complete) == (model.status, model.status == "complete")
    expected = {"non-finite"} if any(map(math.isnan, model.values.values())) else set()
    expected |= {"incomplete"} if model.status not in ("complete", "running") else set()
    assert {each["rule"] for each in diagnosis["findings"] if each["severity"] != "info"} == expected
    assert mu.runs(tmp_path)["status"].to_pylist() == [mu.load(tmp_path).status]
