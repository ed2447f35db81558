"""Objects that users pickled with an earlier release still load, wherever their classes live now."""

import copy
import pickle
from pathlib import Path

import pytest

import metricsunits as mu

SAMPLES = Path(__file__).with_name("samples") / "objects-3b195b4"


def load(name):
    return pickle.loads((SAMPLES / f"{name}.pickle").read_bytes())


def column(results, table, name, **equals):
    return results.table(table, **equals)[name].to_pylist()


@pytest.mark.parametrize("name", ["workflow", "unit"])
@pytest.mark.parametrize("again", [False, True], ids=["as it is", "pickled again"])
def test_a_workflow_keeps_its_rows_and_runs_on(name, again):
    loaded = copy.deepcopy(load(name)) if again else load(name)
    workflow = loaded if name == "workflow" else loaded.workflow.workflow
    before = workflow.results
    assert mu.summary(before)["rows"] == mu.summary(load("results"))["rows"] | {"scalars": 4}
    assert column(before, "scalars", "value", slave="slave1") == [32, 16, 8, 8]
    assert None not in column(before, "spans", "end_ns")

    workflow.halfway <<= False
    workflow.run()
    results = workflow.results
    assert results.complete
    assert column(results, "notes", "peak") == [32, 16, 8, 4, 2, 1]
    assert column(results, "notes", "step") == [0, 1, 2, 3, 4, 5]
    assert column(results, "scalars", "step", slave="local") == [4, 5, 6]
    assert column(results, "arrays", "step", delta=None) == [0, 2, 4]
    changes = workflow["DiffStats"].stats[workflow["inner/Decay"]]["weights"]
    assert [(row["step"], row["delta"]) for row in changes] == [(1, 64), (2, 32), (4, 8), (5, 4)]
    assert len(results.table("spans", name="inner/Decay")) == 6
    assert len(results.table("system", dimension="ProcessMemory")) > len(
        before.table("system", dimension="ProcessMemory")
    )


def test_results_keep_their_rows():
    results = load("results")
    assert isinstance(results, mu.Results) and results.complete
    assert column(results, "arrays", "abs", delta=None) == [128, 32]
    assert column(results, "spans", "name", end_ns=None) == ["open at a flush"]


def test_a_slave_that_a_unit_kept():
    slave = load("slave")
    assert (slave.id, slave.host, slave.pid) == ("slave1", "host", 7)


def test_a_model_with_activation_hooks_computes_as_before():
    torch = pytest.importorskip("torch")
    model = torch.load(SAMPLES / "model.pt", weights_only=False)
    assert model[0]._forward_hooks
    x = torch.tensor([1.0, -1.0])
    assert torch.equal(model(x), torch.relu(torch.nn.functional.linear(x, model[0].weight, model[0].bias)))


def test_a_run_and_its_batches_record_nothing_and_still_serve_the_loop():
    loaded = load("run")
    run = loaded["run"]
    assert list(loaded["batches"]) == [1, 2, 3]
    with run, run.span("forward"):
        run.step(loss=1.0)
    assert "past step 1" in repr(run)
    assert not run.folder.exists()
