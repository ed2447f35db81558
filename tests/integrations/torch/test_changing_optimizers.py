"""Gradients, rates and roles when the optimizer, its rhythm or the watching run changes."""

import pytest

import metricsunits as mu
from tests.loop.support import backward, small_model, train
from tests.loop.test_writers import faults, values

torch = pytest.importorskip("torch")
SGD = torch.optim.SGD


def gradient_steps(run, unit="2"):
    return [step for (step,) in values(run.results, "arrays", "step", unit=unit, attr="weight.grad")]


def test_a_replacement_is_watched_and_the_layer_that_it_leaves_out_is_frozen():
    model, stranger = small_model(), small_model()
    with mu.watch(model, first := torch.optim.Adam(model.parameters(), 0.05), out="run") as run:
        train(model, first, run, 10)
        SGD(stranger.parameters(), 9).step()
        train(model, SGD(model[2].parameters(), 0.01), run, 40)
    assert gradient_steps(run) == list(range(1, 51))
    assert values(run.results, "updates", "stepped", "lr") == [(True, 0.05)] * 10 + [(True, 0.01)] * 40
    assert ("frozen", "0") in faults(run.results, ["rule", "unit"])


@pytest.mark.parametrize("given", [False, True])
def test_lbfgs_takes_over_with_a_closure_and_has_no_say_in_lr_before(given):
    model, inputs = small_model(), torch.randn(6, 4)
    adam, lbfgs = torch.optim.Adam(model.parameters(), 0.01), torch.optim.LBFGS(model.parameters(), 0.5, 2)
    with mu.watch(model, [adam, lbfgs] if given else adam, out="run") as run:
        train(model, adam, run)
        for _ in range(2):
            run.step(loss=lbfgs.step(lambda: (lbfgs.zero_grad(), backward(model, inputs))[1]))
    assert gradient_steps(run) == [1, 2, 3, 4]
    assert values(run.results, "updates", "lr") == [(0.01,), (0.01,), (0.5,), (0.5,)]


@pytest.mark.parametrize(("fused", "overflow"), [(False, 3), (False, 4), (True, 3)])
def test_a_replacement_under_a_scaler_has_unscaled_gradients_and_skipped_steps(fused, overflow):
    model, scaler, norms = small_model(), torch.amp.GradScaler("cpu", init_scale=1024), {}
    with mu.watch(model, optimizer := SGD(model.parameters(), 0.1), out="run") as run:
        for step in range(1, 7):
            if step == 3:
                optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=fused)
            scaler.scale(model(torch.randn(6, 4)).sum() * (torch.inf if step == overflow else 1)).backward()
            if step != overflow:
                norms[step] = pytest.approx(model[2].weight.grad.norm().item() / scaler.get_scale())
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad(), run.step()
    assert dict(values(run.results, "arrays", "step", "l2", unit="2", attr="weight.grad")) == norms
    assert values(run.results, "updates", "step", skipped=True) == [(overflow,)]


@pytest.mark.parametrize(("period", "offset"), [(2, 1), (4, 3), (20, 5), (4, 0)])
def test_every_meets_the_updates_of_any_accumulation(period, offset):
    model = small_model()
    with mu.watch(model, optimizer := SGD(model[2].parameters(), 0.01), out="run", every=10) as run:
        for step in range(1, 201):
            backward(model)
            if step % period == offset:
                optimizer.step(), model.zero_grad()
            run.step()
    steps = gradient_steps(run)
    assert 7 <= len(steps) <= 20 and {step % period for step in steps} == {offset}
    assert set(faults(run.results, ["rule", "unit"])) == {("frozen", "0")}


def test_declared_roles_beat_misleading_names_and_a_phase_has_no_outputs():
    model = torch.nn.Linear(4, 1)
    model.register_buffer("grad_mask", torch.ones(2))
    model.grad_gate = torch.nn.Parameter(torch.ones(2))
    with mu.watch(model, optimizer := SGD(model.parameters(), 0.01), out="run", activations=True) as run:
        train(model, optimizer, run, 12)
        with run.phase("validation"):
            model(torch.full((1, 4), torch.nan))
        train(model, optimizer, run, 1)
    roles = dict(values(run.results, "roles", "attr", "role"))
    expected = {"grad_gate": "weight", "grad_mask": "buffer", "bias.grad": "gradient", "output": "output"}
    assert expected.items() <= roles.items()
    assert faults(run.results, ["rule", "attr"]) == [("frozen", "grad_gate")]


@pytest.mark.parametrize("new_optimizer", [False, True])
def test_a_cell_that_is_run_again_leaves_one_set_of_hooks(new_optimizer):
    model, optimizer, hooks = small_model(), None, []
    for out in "abc":
        optimizer = SGD(model.parameters(), 0.01) if new_optimizer or not optimizer else optimizer
        run = mu.watch(model, optimizer, out=out, activations=True)
        train(model, optimizer, run)
        hooks.append((len(model[0]._forward_hooks), len(optimizer._optimizer_step_pre_hooks)))
    run.close()
    assert hooks == hooks[:1] * 3 and not model[0]._forward_hooks
    for results in map(mu.load, "abc"):
        assert results.complete and set(values(results, "arrays", "step")) == {(1,), (2,)}


@pytest.mark.parametrize("how", ["meta device", "freed storage"])
def test_a_weight_that_is_offloaded_leaves_a_gap(how):
    model = small_model()
    model[0].to("meta") if how == "meta device" else model[0].weight.untyped_storage().resize_(0)
    with mu.watch(model, out="run") as run:
        run.step(), run.step()
    assert values(run.results, "arrays", "step", unit="2", attr="weight") == [(1,), (2,)]
    assert "0.weight" in mu.diagnose(run.results)["not_checked"].get("non-finite", "")
