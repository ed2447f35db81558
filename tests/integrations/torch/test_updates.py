"""Gradients as the optimizer steps, and the table `updates`."""

import pytest

import metricsunits as mu
from tests.loop.support import Truth, backward, by_step_and_name, rows, small_model, tensors_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("no_warning")


def updates(run, *columns):
    return [tuple(row[column] for column in columns) for row in rows(run, "updates")]


def test_accumulation_gives_one_record_per_update(either_path):
    model = small_model()
    # This one changes the gradients as it steps.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9, nesterov=True, foreach=True)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    truth = Truth(tensors_of(model))
    with mu.watch(model, optimizer) as run:
        for step in range(1, 5):
            backward(model)
            if step % 2 == 0:
                truth.gradients(step)
                optimizer.step()
                optimizer.zero_grad()
                scheduler.step()
            run.step()
            truth.weights(step)
    truth.check(rows(run))
    assert updates(run, "step", "stepped", "skipped", "lr", "loss_scale") == [
        (step, step % 2 == 0, False, lr, None) for step, lr in enumerate([0.5, 0.5, 0.25, 0.25], 1)
    ]


def test_of_several_updates_in_a_step_the_first_is_recorded():
    model = small_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    truth = Truth(tensors_of(model))
    with mu.watch(model, optimizer) as run:
        for update in range(3):
            backward(model)
            if not update:
                truth.gradients(1)
            optimizer.step()
        run.step()
        truth.weights(1)
    truth.check(rows(run))


@pytest.mark.parametrize("kind", ["closure", "compiled"])
def test_an_optimizer_with_a_closure_or_a_compiled_step(kind):
    model, inputs = small_model(), torch.randn(6, 4)
    optimizer = (torch.optim.LBFGS if kind == "closure" else torch.optim.Adam)(model.parameters())
    compiled = torch.compile(lambda: optimizer.step(), backend="eager")
    truth = Truth(tensors_of(model))

    def closure():
        optimizer.zero_grad()
        return backward(model, inputs)

    with mu.watch(model, optimizer) as run:
        for step in (1, 2):
            optimizer.step(closure) if kind == "closure" else (closure(), compiled())
            truth.gradients(step)
            optimizer.zero_grad()
            run.step()
            truth.weights(step)
    truth.check(rows(run))
    assert updates(run, "stepped") == [(True,)] * 2


def test_every_leaves_out_gradients_and_updates_too():
    model = small_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=torch.tensor(0.25))
    with mu.watch(model, optimizer, every=3) as run:
        for step in range(1, 8):
            backward(model)
            if step != 6:
                optimizer.step()
            run.step()
    assert updates(run, "step", "stepped", "lr") == [(3, True, 0.25), (6, False, 0.25)]
    assert [row["step"] for row in rows(run, unit="0", attr="bias.grad")] == [3]


# Per step: a clean update, an overflow, or accumulation with no update.
PLAN = ["overflow", "accumulate", "update", "overflow", "overflow", "accumulate", "update"]
SCALES = [65536, 32768, 32768, 32768, 16384, 8192, 8192]


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("habit", ["usual", "unscale first", "update last", "scaler made later"])
def test_a_scalers_gradients_are_unscaled_and_its_skips_are_marked(fused, habit, either_path):
    model, twin = small_model(), small_model()
    # The first bias is in no optimizer, so the scaler never unscales it.
    optimizer, twins = (
        torch.optim.Adam([each[0].weight, *each[2].parameters()], fused=fused) for each in (model, twin)
    )
    scaler = None if habit == "scaler made later" else torch.amp.GradScaler("cpu", init_scale=65536.0)
    run = mu.watch(model, optimizer)
    scaler = scaler or torch.amp.GradScaler("cpu", init_scale=65536.0)
    with run, mu.watch(twin, twins) as unscaled:
        for plan in PLAN:
            inputs = torch.randn(6, 4)
            scaler.scale(model(inputs).square().mean() * (torch.inf if plan == "overflow" else 1)).backward()
            backward(twin, inputs)
            if plan != "accumulate":
                if habit == "unscale first":
                    scaler.unscale_(optimizer)
                scaler.step(optimizer)
                if habit != "update last":
                    scaler.update()
                if plan == "update":
                    twins.step()
                model.zero_grad()
                twin.zero_grad()
            run.step()
            unscaled.step()
            if plan != "accumulate" and habit == "update last":
                scaler.update()
    assert updates(run, "stepped", "skipped", "loss_scale") == [
        (plan == "update", plan == "overflow", scale) for plan, scale in zip(PLAN, SCALES, strict=True)
    ]
    assert set(updates(unscaled, "skipped", "loss_scale")) == {(False, None)}
    found, expected = by_step_and_name(rows(run)), by_step_and_name(rows(unscaled))
    assert found.keys() == expected.keys() and (3, "0.bias.grad") in found
    for key, row in expected.items():
        for column in ("abs", "l2", "mean", "std", "min", "max", "zeros", "nans", "infs"):
            assert found[key][column] == pytest.approx(row[column], rel=1e-5), (key, column)


def test_a_new_scaler_for_each_epoch_is_followed():
    model = small_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with mu.watch(model, optimizer) as run:
        for factors in ([1, torch.inf], [torch.inf, 1]):
            scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
            for factor in factors:
                scaler.scale(model(torch.ones(1, 4)).sum() * factor).backward()
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                run.step()
    assert updates(run, "skipped", "loss_scale") == [(False, 8), (True, 8), (True, 8), (False, 4)]
