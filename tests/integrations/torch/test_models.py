"""What real models hold, each against float64."""

import copy
import gc
import io
import weakref

import pytest

import metricsunits as mu
from tests.kernels.reference import assert_right
from tests.loop.support import (
    Truth,
    as_array,
    backward,
    by_step_and_name,
    names,
    rows,
    small_model,
    tensors_of,
    train,
)

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.usefixtures("no_warning")

SMALL = ["0.weight", "0.bias", "2.weight", "2.bias"]


def check_training(model, inputs):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    truth = Truth(tensors_of(model))
    with mu.watch(model, optimizer) as run:
        train(model, optimizer, run, inputs=inputs, truth=truth)
    truth.check(rows(run))
    return run


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
def test_weights_and_gradients_are_right(dtype, either_path):
    kind = getattr(torch, dtype)
    run = check_training(small_model().to(kind), torch.randn(6, 4).to(kind))
    assert {row["dtype"] for row in rows(run, "tensors")} == {dtype}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_read_in_place(dtype):
    model = small_model().to(dtype)
    backward(model, torch.randn(6, 4).to(dtype))
    with (
        mu.watch(model) as run,
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile,
    ):
        run.step()
    assert len(rows(run)) == 8
    operations = {event.name for event in profile.events() if event.name.startswith("aten::")}
    assert operations <= {"aten::detach"}  # An alias, on first sight.


def test_channels_last_weights_and_buffers_are_right(either_path):
    model = nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5)).to(memory_format=torch.channels_last)
    assert not model[0].weight.is_contiguous()
    run = check_training(model, torch.randn(2, 3, 6, 6))
    (fact,) = rows(run, "tensors", attr="running_var")
    assert (fact["role"], fact["module"], fact["shape"]) == ("buffer", "BatchNorm2d", "(5,)")


def test_a_gradient_that_is_none_has_no_row(either_path):
    model = small_model()
    model[0].requires_grad_(False)
    model[1].unused = nn.Parameter(torch.ones(2))
    run = check_training(model, None)
    assert {name for name in names(rows(run)) if "grad" in name} == {"2.weight.grad", "2.bias.grad"}


def test_a_sparse_gradient_with_a_repeated_index_equals_the_dense_one(either_path):
    found = []
    for sparse in (True, False):
        torch.manual_seed(0)
        run = check_training(nn.Sequential(nn.Embedding(5, 3, sparse=sparse)), torch.tensor([1, 1, 3]))
        (row,) = rows(run, attr="weight.grad", step=1)
        found.append([row[column] for column in ("abs", "l2", "std", "size", "zeros")])
    assert found[0] == pytest.approx(found[1]) and found[0][-2:] == [15, 9]


def test_lazy_parameters_are_recorded_once_they_appear(either_path):
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with mu.watch(model, optimizer, include="0.weight") as run:
        train(model, optimizer, run, 1)
        before = as_array(model[0].weight)
        train(model, optimizer, run, 1)
    found = by_step_and_name(rows(run))
    assert found.keys() == {(1, "0.weight.grad"), (2, "0.weight.grad"), (2, "0.weight")}
    assert_right(found[2, "0.weight"], as_array(model[0].weight), before)
    assert [(row["step"], row["shape"], row["module"]) for row in rows(run, "tensors")] == [
        (1, "(3, 4)", "Linear")
    ]


def test_tied_weights_count_once_and_go_by_either_name():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    model[1].weight = model[0].weight
    assert set(names(rows(check_training(model, torch.tensor([1, 2]))))) == {"0.weight", "0.weight.grad"}
    for patterns, expected in (({"include": "1.*"}, ["0.weight"]), ({"exclude": "1.*"}, [])):
        with mu.watch(model, **patterns) as run:
            run.step()
        assert names(rows(run)) == expected


@pytest.mark.parametrize(
    "wrap",
    [
        nn.DataParallel,
        lambda model: nn.DataParallel(torch.compile(model, backend="eager")),
        lambda model: nn.DataParallel(model).state_dict(),
        lambda model: torch.jit.script(model),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_names_lose_the_wrappers(wrap):
    with mu.watch(wrap(small_model())) as run:
        run.step()
    assert names(rows(run)) == SMALL


def test_a_layer_that_is_called_module_keeps_its_name():
    with mu.watch(nn.ModuleDict({"module": nn.Linear(1, 1, False), "head": nn.Linear(1, 1, False)})) as run:
        run.step()
    assert names(rows(run)) == ["module.weight", "head.weight"]


def test_two_models_with_the_same_names_do_not_collide(either_path):
    models = {"generator": small_model(0), "critic": small_model(1)}
    optimizers = [
        torch.optim.Adam(model.parameters(), lr)
        for model, lr in zip(models.values(), (0.1, 0.2), strict=True)
    ]
    truth = Truth(tensors_of(nn.ModuleDict(models)))
    with mu.watch(models, optimizers) as run:
        for model, optimizer in zip(models.values(), optimizers, strict=True):
            backward(model)
            truth.gradients(1)
            optimizer.step()
            optimizer.zero_grad()
        run.step()
        truth.weights(1)
    truth.check(rows(run))
    assert [row["lr"] for row in rows(run, "updates")] == [0.2]


def test_bare_tensors_in_a_mapping_have_their_gradients_read():
    weight = torch.ones(3, requires_grad=True)
    state = {"w": weight, "derived": weight * 2}
    with mu.watch(state) as run:
        state["derived"].sum().backward()
        run.step()
    assert {name: row["abs"] for (_, name), row in by_step_and_name(rows(run)).items()} == {
        "model.w": 3,
        "model.derived": 6,
        "model.w.grad": 6,
    }


def test_changes_to_the_model_are_followed(either_path):
    model = small_model()
    model[0].requires_grad_(False)
    optimizer = torch.optim.SGD(model[2].parameters(), lr=0.1)
    changes = [
        lambda: model[0].requires_grad_(True),
        lambda: optimizer.add_param_group({"params": [model[0].weight]}),
        lambda: model[1].register_buffer("seen", torch.zeros(2)),
        lambda: setattr(model[1], "seen", torch.full((2,), 5.0)),
        lambda: setattr(model[2], "bias", nn.Parameter(torch.ones(1))),
        lambda: model.append(nn.Linear(1, 1, bias=False)),
    ]
    with mu.watch(model, optimizer) as run:
        for change in changes:
            change()
            train(model, optimizer, run, 1)
        model.double()
        run.step()
    facts = rows(run, "tensors")
    assert [
        (row["step"], name, row["trainable"], row["optimized"])
        for row, name in zip(facts, names(facts), strict=True)
        if row["dtype"] == "float32"
    ] == [
        *[(0, name, name[0] == "2", name[0] == "2") for name in SMALL],
        *[(1, "0.weight", True, False), (1, "0.bias", True, False), (2, "0.weight", True, True)],
        *[(3, "1.seen", False, False), (5, "2.bias", True, False), (6, "3.weight", True, False)],
    ]
    assert [(row["step"], row["delta"]) for row in rows(run, attr="seen")] == [(4, 10), (5, 0), (6, 0)]
    assert len(rows(run, "tensors", step=7, dtype="float64")) == 6 and rows(run, step=7) == []


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ({"include": "0.*"}, ["0.bias", "0.bias.grad", "0.weight", "0.weight.grad"]),
        ({"include": ["*.weight"], "exclude": "2.*"}, ["0.weight", "0.weight.grad"]),
        ({"exclude": ["*.grad", "*.bias"]}, ["0.weight", "2.weight"]),
        ({"include": "?.bias.grad"}, ["0.bias.grad", "2.bias.grad"]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_patterns_choose_tensors(patterns, expected):
    model = small_model()
    with mu.watch(model, **patterns) as run:
        backward(model)
        run.step()
    assert sorted(names(rows(run))) == expected


def test_a_pattern_that_matches_nothing_warns():
    with pytest.warns(UserWarning) as caught:
        mu.watch(small_model(), include=["0.*", "encoder.*"], exclude="bias").close()
    assert [str(each.message).partition(": ")[2] for each in caught] == [
        "include pattern 'encoder.*' matches nothing",
        "exclude pattern 'bias' matches nothing",
    ]


def test_an_excluded_tensor_is_never_touched(either_path):
    touched = []

    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            touched.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    model = small_model()
    model.register_buffer("table", torch.zeros(3).as_subclass(Spy))
    for exclude, is_read in (("table", False), ("model.table", False), (None, True)):
        touched.clear()
        with mu.watch(model, exclude=exclude) as run:
            run.step()
        assert bool(touched) == bool(rows(run, attr="table")) == is_read


@pytest.mark.parametrize("activations", [False, True])
def test_losses_are_bit_identical(activations, either_path):
    def losses(watched):
        model = small_model().insert(1, nn.Dropout()).insert(1, nn.BatchNorm1d(8))
        optimizer = torch.optim.AdamW(model.parameters())
        loader = torch.utils.data.DataLoader(torch.randn(24, 4), batch_size=6, shuffle=True)
        run = mu.watch(model, optimizer, activations=activations) if watched else None
        found = []
        for batch in [each for _ in range(2) for each in (run.batches(loader) if run else loader)]:
            found.append(backward(model, batch).item())
            optimizer.step()
            optimizer.zero_grad()
            if run:
                run.step(loss=found[-1])
        if run:
            run.close()
        return found, torch.rand(1).item()

    assert losses(True) == losses(False)


def test_saving_copying_and_compiling_work_as_before():
    model = small_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def saved():
        torch.save((model, optimizer), file := io.BytesIO())
        return file.getvalue()

    before = saved()
    truth = Truth(tensors_of(model))
    with mu.watch(model, optimizer) as run:
        assert saved() == before
        twin, twins_optimizer = copy.deepcopy((model, optimizer))
        backward(twin)
        twins_optimizer.step()
        train(torch.compile(model, fullgraph=True, backend="aot_eager"), optimizer, run, truth=truth)
    truth.check(rows(run))
    assert not optimizer._optimizer_step_pre_hooks and not optimizer._optimizer_step_post_hooks


def test_a_model_that_holds_its_run_can_still_be_copied():
    model = small_model()
    with mu.watch(model) as model.run:
        with copy.deepcopy(model).run as twin, twin.span("copy"):
            twin.step(loss=next(twin.batches([1.0])))
        model.run.step(loss=2.0)
    assert [row["value"] for row in rows(twin, "scalars")] == [2]


def test_no_graph_or_gradient_is_kept_alive(either_path):
    model = small_model()
    model.register_buffer("state", None)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with mu.watch(model, optimizer, activations=True) as run:
        inputs = torch.randn(6, 4, requires_grad=True)
        model.state = loss = model(inputs).sum()
        loss.backward(retain_graph=True)
        alive = list(map(weakref.ref, (inputs, loss, model[0].weight.grad)))
        optimizer.step()
        optimizer.zero_grad()
        run.step(loss=loss)
        model.state = None
        del inputs, loss
        gc.collect()
        assert [each() for each in alive] == [None] * 3
