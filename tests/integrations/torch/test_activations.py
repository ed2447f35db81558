import copy
import io

import pytest

import metricsunits as mu
from tests.kernels.reference import assert_right
from tests.loop.support import as_array, backward, rows, small_model

torch = pytest.importorskip("torch")
nn = torch.nn


class Backwards(nn.Module):
    """Its layers run in the opposite order to their definition, one of them twice and in place."""

    def __init__(self):
        super().__init__()
        self.last, self.relu, self.middle, self.first = (
            nn.Linear(4, 1),
            nn.ReLU(True),
            nn.GRU(4, 4),
            nn.Linear(4, 4),
        )

    def forward(self, inputs):
        return {"logits": self.last(self.relu(self.middle(self.relu(self.first(inputs)))[0].clone()))}


def test_outputs_come_in_execution_order_and_show_the_first_nan(either_path, no_warning):
    model, inputs = Backwards(), torch.randn(6, 4)
    first = as_array(model.first(inputs))
    with mu.watch(model, activations=True) as run:
        model(inputs)
        run.step()
        model.middle.bias_ih_l0.data[0] = torch.nan
        model(inputs)  # The step is never closed, as when a script stops on a NaN.
    found = rows(run, attr="output")
    order = ["first", "relu", "middle", "relu", "last", "model"]
    assert [(row["step"], row["unit"]) for row in found] == [
        (step, unit) for step in (1, 2) for unit in order
    ]
    assert [row["time_ns"] for row in found] == sorted(row["time_ns"] for row in found)
    assert_right(found[0], first)
    assert next((row["step"], row["unit"]) for row in found if row["nans"]) == (2, "middle")
    assert not any(module._forward_hooks for module in model.modules())


def test_patterns_and_every_apply_and_new_layers_are_hooked(no_warning):
    model = small_model()
    with mu.watch({"net": nn.DataParallel(model)}, activations=True, every=2, exclude="net.[01].*") as run:
        assert not model[0]._forward_hooks
        for step in range(1, 5):
            backward(model)
            if step == 3:
                model.append(nn.Tanh())
            run.step()
    assert [(row["step"], row["unit"]) for row in rows(run, attr="output")] == [
        *[(2, "net.2"), (2, "net")],
        *[(4, "net.2"), (4, "net.3"), (4, "net")],
    ]


def test_copies_of_the_model_and_recomputation_add_no_rows(no_warning):
    model = small_model()
    with mu.watch(model, activations=True) as run:
        torch.save(model, file := io.BytesIO())
        backward(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
        backward(copy.deepcopy(model))
        torch.utils.checkpoint.checkpoint(model, torch.randn(6, 4), use_reentrant=False).sum().backward()
        run.step()
    assert [row["unit"] for row in rows(run, attr="output")] == ["0", "1", "2", "model"]


def test_a_compiled_model_still_runs_and_we_say_why_it_has_no_outputs(warned):
    model = torch.compile(small_model(), fullgraph=True, backend="eager")
    with mu.watch(model, activations=True) as run:
        backward(model)
        run.step()
    assert len(rows(run)) == 8 and rows(run, attr="output") == []
    assert len(warned()) == 1 and "compiled" in warned()[0]


def test_outputs_that_cannot_be_read_do_not_stop_the_model(warned):
    model, inputs = small_model(), torch.randn(6, 4)
    expected = model(inputs)
    with mu.watch(model, activations=True):
        assert torch.allclose(torch.vmap(model)(inputs), expected)
    assert len(warned()) == 1


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_a_vast_sparse_buffer_or_output_is_not_made_dense(warned):
    model = nn.Identity()
    model.register_buffer("edges", torch.sparse_coo_tensor([[0], [1]], [1.0], (10**4, 10**4)))
    model.register_buffer("few", torch.eye(3).to_sparse())
    with mu.watch(model, activations=True) as run:
        model(model.edges)
        run.step()
    assert [(row["attr"], row["abs"]) for row in rows(run)] == [("few", 3)]
    assert [message.split()[1:4] for message in warned()] == [
        ["edges", "is", "sparse"],
        ["model.output", "is", "sparse"],
    ]
