import numpy as np
import pytest

import metricsunits as mu
from tests.analysis.synthetic import INF, NAN, Run, findings, only, place, veles

RANKS = ("rank0", "rank1")
WEIGHTS, GRADIENTS = ["weight", "bias"], ["weight.grad", "bias.grad"]


def since(step):
    return range(step, 1000)


def add_outputs(run, units=("zeta", "alpha", "head")):
    for row in run.updates:
        counts = {"l2": 1.0, "nans": 0, "infs": 0, "size": 64}
        run.arrays += [
            {"slave": row["slave"], "step": row["step"], "unit": unit, "attr": "output", **counts}
            for unit in units
        ]
    return run


@pytest.mark.parametrize("seed", range(5))
def test_a_healthy_run_has_no_finding(seed):
    assert findings(Run(300, RANKS, seed)) == []


def test_a_nan_that_spreads_is_one_sentence():
    run = (
        Run(slaves=RANKS)
        .spoil(slave="rank1", unit="encoder.3", attr="bias.grad", step=70)
        .spoil(step=since(71))
    )
    run.set("scalars", {"step": since(72)}, value=NAN)
    run.set("arrays", {"slave": "rank1", "step": since(71)}, checksum=-5)
    found = only(run)
    assert found["message"] == (
        "NaN first appeared in encoder.3.bias.grad on rank1 at step 70, "
        "and reached the weights of every rank at step 71"
    )
    assert (found["severity"], *place(found)) == (
        "critical",
        "non-finite",
        "rank1",
        "encoder.3",
        "bias.grad",
        70,
    )
    assert [each["rule"] for each in found["folded"]] == ["replica-drift"]


def test_within_a_step_the_order_is_output_loss_gradient_weight():
    run = add_outputs(Run()).spoil(attr=WEIGHTS, step=since(50))
    assert only(run)["figures"]["name"] == "embed.weight"
    assert only(run.spoil(unit=["embed", "encoder.3"], attr="weight.grad", step=50))["unit"] == "encoder.3"
    assert only(run.set("scalars", {"step": 50}, value=INF))["message"].startswith(
        "An inf first appeared in loss"
    )
    assert only(run.spoil(attr="output", step=50))["figures"]["name"] == "zeta.output"


def skip(run, steps):
    run.set("arrays", {"attr": GRADIENTS, "step": steps}, infs=3, l2=INF)
    run.set("arrays", {"attr": WEIGHTS, "step": steps}, delta_l2=0.0, delta=0.0, unchanged=100)
    return run.set("updates", {"step": steps}, stepped=False, skipped=True)


def test_steps_that_a_scaler_skipped_are_no_failure_with_or_without_the_optimizer():
    run = skip(Run(), [*range(1, 12), 60, 100])
    assert findings(run) == []
    assert findings(run.drop("updates", lambda row: True)) == []


def test_a_scaler_that_skips_for_ever_is_one():
    assert place(only(skip(Run(), since(30))))[::4] == ("non-finite", 30)


def test_masks_and_placeholders_are_infinite_by_design():
    run = add_outputs(Run()).set("arrays", {"unit": "alpha"}, infs=lambda row: row["step"] % 7 + 1, l2=INF)
    run.arrays += [
        {**row, "unit": "attention", "attr": "mask", "infs": 28}
        for row in run.arrays
        if row["unit"] == "alpha"
    ]
    run.scalars += [{**row, "name": "best", "value": INF if row["step"] < 9 else 1.0} for row in run.scalars]
    assert findings(run) == []


def test_a_nan_that_went_away_is_not_blamed_for_a_later_one():
    run = Run().set("scalars", {"step": 10}, value=NAN).spoil(step=since(80))
    assert [(each["severity"], each["step"]) for each in findings(run)] == [("critical", 80), ("warning", 10)]


def test_a_source_with_only_norms_shows_a_nan_and_null_is_none():
    assert place(only(veles(a=([1, 1, NAN], [5, 5, NAN]), b=([1, 1, 1], [5, 5, 5])))) == (
        "non-finite",
        None,
        "a",
        "weights",
        3,
    )
    assert findings(Run().set("arrays", {"step": 5}, nans=None, abs=None, l2=None)) == []


def freeze(run, steps=range(1000), **where):
    return run.set(
        "arrays", {"attr": WEIGHTS, "step": steps, **where}, delta=0.0, delta_l2=0.0, unchanged=100
    )


def test_a_layer_left_out_of_the_optimizer_is_one_finding_for_all_ranks():
    found = only(freeze(Run(slaves=RANKS), unit="head").set("tensors", {"unit": "head"}, optimized=False))
    assert found["message"] == (
        "head.weight and head.bias on every rank never moved in 100 recorded steps: they are not in the optimizer"
    )


def test_requires_grad_false_and_buffers_may_stand_still():
    assert findings(freeze(Run(), unit="head").set("tensors", {"unit": "head"}, trainable=False)) == []
    assert findings(freeze(Run(), unit="head").set("tensors", {"unit": "head"}, role="buffer")) == []


def test_a_layer_that_stops_is_found_but_not_a_rate_that_ends_at_zero():
    assert place(only(freeze(Run(), since(40), unit="head"))) == ("frozen", "local", "head", "weight", 40)
    assert findings(freeze(Run(), since(40)).set("updates", {"step": since(40)}, lr=0.0)) == []


def test_an_array_that_converged_to_the_last_bit_has_not_stopped():
    run = Run().set("arrays", {"attr": GRADIENTS}, l2=lambda row: max(0.6 ** row["step"], 1e-7))
    assert findings(freeze(run, since(30), unit="head")) == []


def test_an_array_that_moves_only_in_unrecorded_steps_is_not_frozen():
    assert findings(veles(a=([0] * 20, range(5, 25)))) == []
    assert only(veles(a=([0] * 20, [5] * 20), b=([1] * 20, [5] * 20)))["rule"] == "frozen"


def test_a_solvers_constant_is_only_a_note(tmp_path):
    matrix, x = np.diag([1.0, 2, 3]), np.zeros(3)
    with mu.watch({"matrix": matrix, "x": x}, out=tmp_path) as run:
        for _ in range(400):
            residual = 1 - matrix @ x
            x += 0.3 * residual
            run.step(residual=np.linalg.norm(residual))
    assert [(each["severity"], each["attr"]) for each in findings(run.results)] == [("info", "matrix")]


def test_an_unstable_solver_explodes(tmp_path):
    heat = np.random.default_rng(0).random(30)
    with mu.watch({"heat": heat}, out=tmp_path) as run:
        for _ in range(80):
            heat[1:-1] += 0.6 * np.diff(heat, 2)
            run.step()
    assert place(only(run.results))[:4] == ("exploding", "local", "model", "heat")


def test_bfloat16_weights_that_never_move_are_lost_updates_and_not_frozen():
    found = only(freeze(Run(), unit="head", attr="weight").set("tensors", {}, dtype="bfloat16"))
    assert place(found) == ("lost-updates", "local", "head", "weight", 1)
    assert "bfloat16" in found["message"]


def test_rows_with_no_gradient_lose_no_update():
    run = (
        Run()
        .set("tensors", {}, dtype="bfloat16")
        .set("arrays", {"unit": "embed", "attr": "weight"}, unchanged=98)
    )
    assert only(run)["rule"] == "lost-updates"
    assert findings(run.set("arrays", {"unit": "embed", "attr": "weight.grad"}, zeros=98)) == []


def grow(run, rate, first=40):
    where = {"unit": "encoder.3", "attr": "weight.grad", "step": since(first)}
    return run.set("arrays", where, l2=lambda row: row["l2"] * rate ** (row["step"] - first + 1))


def test_a_growing_gradient_explodes_and_a_nan_at_its_end_is_the_same_finding():
    found = only(grow(Run(), 1.5))
    assert place(found)[:4] == ("exploding", "local", "encoder.3", "weight.grad")
    assert 40 <= found["step"] <= 46
    found = only(grow(Run(), 1.5).spoil(step=since(90)))
    assert found["rule"] == "non-finite"
    assert "before that, the gradient norm exploded" in found["message"]


def test_the_blow_that_set_off_an_explosion_is_named_with_it():
    run = grow(Run(), 3).set("arrays", {"unit": "head", "attr": "weight", "step": 38}, delta_l2=4.0)
    assert "; before that, the update to head.weight leapt" in only(run)["message"]


def test_a_loss_alone_can_explode():
    run = Run().drop("arrays", lambda row: True)
    assert (
        only(run.set("scalars", {"step": since(50)}, value=lambda row: 1.2 ** (row["step"] - 50)))["rule"]
        == "exploding"
    )


def test_a_gradient_far_above_or_below_its_neighbours():
    for factor, rule in ((1e5, "exploding"), (1e-6, "vanishing")):
        run = Run().set(
            "arrays", {"unit": "embed", "attr": GRADIENTS}, l2=lambda row, by=factor: row["l2"] * by
        )
        assert place(only(run))[::2] == (rule, "embed", 1)


def test_a_vanished_gradient_explains_its_frozen_weights():
    run = freeze(Run(), unit="embed").set("arrays", {"unit": "embed", "attr": GRADIENTS}, l2=1e-12)
    assert only(run)["rule"] == "vanishing"


def test_a_bias_that_cancels_out_is_neither_frozen_nor_vanishing():
    run = freeze(Run(), unit="embed", attr="bias").set(
        "arrays", {"unit": "embed", "attr": "bias.grad"}, l2=1e-9
    )
    assert findings(run) == []


def test_convergence_is_not_vanishing():
    run = Run().set("arrays", {"attr": GRADIENTS}, l2=lambda row: row["l2"] * 0.7 ** row["step"])
    assert findings(run.set("arrays", {"attr": WEIGHTS}, delta_l2=lambda row: 0.7 ** row["step"])) == []


def test_update_ratios_serve_where_there_are_no_gradients():
    steady = ([0.1] * 60, [50] * 60)
    assert place(only(veles(a=steady, b=([1e-8] * 60, [50] * 60))))[::2] == ("vanishing", "b", 1)
    assert place(only(veles(a=steady, b=([0.1] * 30 + [20] + [0.1] * 29, [50] * 60))))[::2] == (
        "spike",
        "b",
        31,
    )


def test_a_zero_initialised_bias_under_warm_up_does_not_explode():
    deltas = np.arange(1, 2001) * 1e-4
    assert findings(veles(a=([0.1] * 2000, [50] * 2000), bias=(deltas, deltas.cumsum()))) == []


def test_an_array_that_grew_from_zero_explodes_only_when_its_update_does():
    deltas = np.array([0.01] * 50 + [0.01 * 4.0**power for power in range(1, 21)])
    assert place(only(veles(bias=(deltas, deltas.cumsum()))))[::2] == ("exploding", "bias", 51)


def test_a_spike_in_everything_is_one_finding_on_the_rank_whose_loss_leapt():
    run = Run(slaves=RANKS).set("arrays", {"attr": GRADIENTS, "step": 60}, l2=500.0)
    assert "on every rank" in only(run)["message"]
    found = only(run.set("scalars", {"slave": "rank1", "step": 60}, value=40.0))
    assert (found["severity"], *place(found)) == ("warning", "spike", "rank1", None, None, 60)


def test_a_blow_that_passes_is_a_spike_and_one_that_stays_is_an_explosion():
    assert only(Run().set("arrays", {"attr": GRADIENTS, "step": range(60, 65)}, l2=1e5))["rule"] == "spike"
    assert only(Run().set("arrays", {"attr": GRADIENTS, "step": since(60)}, l2=1e5))["rule"] == "exploding"


def test_a_loss_that_crosses_zero_is_judged_by_its_range():
    run = Run().set("scalars", {}, value=lambda row: row["value"] - 1)
    assert findings(run) == []
    assert only(run.set("scalars", {"step": 70}, value=30.0))["figures"]["value"] == pytest.approx(30)


def test_replicas_part_at_the_first_step_and_tensor_even_with_equal_norms():
    run = Run(slaves=("rank0", "rank1", "rank2"))
    run.set("arrays", {"slave": "rank0", "unit": "head", "attr": "bias", "step": since(33)}, checksum=-1)
    run.set("arrays", {"slave": "rank0", "step": since(34)}, checksum=-1)
    found = only(run)
    assert place(found) == ("replica-drift", "rank0", "head", "bias", 33)
    assert found["figures"]["cause"] == "update"
    assert place(only(run.drop("tensors", lambda row: True))) == place(found)


@pytest.mark.parametrize("facts", [{"placement": "sharded"}, {"placement": "local"}, {"role": "buffer"}])
def test_what_is_not_meant_to_be_equal_does_not_drift(facts):
    run = Run(slaves=RANKS).set("arrays", {"slave": "rank1"}, checksum=lambda row: -row["step"])
    assert only(run)["rule"] == "replica-drift"
    diagnosis = mu.diagnose(run.set("tensors", {}, **facts).results())
    assert diagnosis["findings"] == []
    assert "replica-drift" in diagnosis["not_checked"]


def test_of_two_replicas_one_is_blamed_only_for_a_leap():
    run = Run(slaves=RANKS).set("arrays", {"slave": "rank0", "attr": "bias", "step": since(33)}, checksum=-1)
    assert only(run)["message"].startswith("The copies of embed.bias on rank0 and rank1 parted at step 33")
    run.set("arrays", {"slave": "rank0", "attr": "bias", "step": 33}, delta_l2=3.0)
    assert only(run)["message"].startswith("embed.bias on rank0 parted from rank1 at step 33")


def test_a_sharded_tensor_is_frozen_only_if_every_shard_is():
    run = Run(slaves=RANKS).set("tensors", {}, placement="sharded")
    run.set("arrays", {"slave": "rank1", "unit": "embed", "attr": GRADIENTS}, l2=0.0, zeros=100)
    assert findings(run) == []
    assert findings(freeze(run, slave="rank1", unit="embed")) == []
    assert (
        only(freeze(run, slave="rank0", unit="embed").set("tensors", {}, optimized=False))["rule"] == "frozen"
    )


def test_what_follows_a_nan_is_not_taken_for_its_cause():
    run = grow(Run(), 1.5, first=60).spoil(unit="head", attr="bias", step=since(55))
    assert only(run)["message"] == "NaN first appeared in head.bias at step 55"


def test_a_later_attempt_replaces_the_steps_that_it_redid():
    run, again = (
        Run().spoil(step=since(90)).set("arrays", {}, attempt=0),
        Run(seed=1).set("arrays", {}, attempt=1),
    )
    assert only(run)["rule"] == "non-finite"
    run.arrays += [row for row in again.arrays if row["step"] > 80]
    assert findings(run) == []


def test_with_jobs_the_first_nan_is_that_of_the_earliest_job():
    run = Run(slaves=("slave1", "slave2")).drop("tensors", lambda row: True)
    run.set("arrays", {}, job=lambda row: row["step"] + (50 if row["slave"] == "slave2" else 0))
    run.drop("scalars", lambda row: True).spoil(slave="slave1", step=since(70)).spoil(
        slave="slave2", step=since(25)
    )
    found = only(run)
    assert (found["slave"], found["step"], found["job"]) == ("slave1", 70, 70)


def test_a_scaler_does_not_excuse_a_loss_that_stays_nan():
    assert findings(skip(Run(), since(70))) == []
    assert findings(skip(Run(), since(98)).set("scalars", {"step": since(98)}, value=NAN)) == []
    found = only(skip(Run(), since(70)).set("scalars", {"step": since(70)}, value=NAN))
    assert (place(found), found["severity"]) == (("non-finite", "local", None, None, 70), "critical")


def test_a_nan_in_every_gradient_at_once_points_to_clipping():
    assert "clipping" in only(Run().spoil(step=since(40)))["advice"]
    assert "clipping" not in only(Run().spoil(unit="embed", step=since(40)))["advice"]


def test_a_huge_loss_is_judged_before_the_history_is_full():
    assert place(only(Run(25).set("scalars", {"step": 6}, value=200.0)))[::4] == ("spike", 6)
    assert findings(Run(25).set("scalars", {"step": 6}, value=9.0)) == []


def test_one_blow_that_wears_off_slowly_is_a_spike():
    run = Run().set("scalars", {"step": since(50)}, value=lambda row: 1e5 * 0.85 ** (row["step"] - 50))
    assert place(only(run))[::4] == ("spike", 50)


def test_a_spike_names_the_learning_rate_that_rose_before_it():
    run = Run().set("scalars", {"step": 51}, value=200.0).set("updates", {"step": since(50)}, lr=3.0)
    assert only(run)["message"].endswith("after the learning rate rose from 0.001 to 3")


def test_a_rate_too_small_for_float32_is_one_finding():
    run = Run().set("arrays", {"attr": WEIGHTS}, delta=0.0, delta_l2=0.0, unchanged=100)
    run.set("arrays", {"unit": "head", "attr": WEIGHTS}, delta=1e-9, delta_l2=1e-9, unchanged=99)
    assert only(run)["rule"] == "lost-updates"


@pytest.mark.parametrize(("attr", "severity"), [("bias", "warning"), ("conductivity", "info")])
def test_a_constant_in_a_mapping_is_a_warning_if_named_like_a_parameter(tmp_path, attr, severity):
    arrays = {"a.x": np.ones(3), f"a.{attr}": np.ones(3)}
    with mu.watch(arrays, out=tmp_path) as run:
        for _ in range(20):
            arrays["a.x"] *= 0.99
            run.step()
    found = only(run.results)
    assert (found["rule"], found["attr"], found["severity"]) == ("frozen", attr, severity)


def test_a_replica_that_one_rank_left_out_of_its_optimizer_is_one_finding():
    where = {"slave": "rank1", "unit": "head", "attr": WEIGHTS}
    run = Run(slaves=RANKS).set("arrays", where, delta=0.0, delta_l2=0.0, unchanged=100, checksum=0)
    found = only(run.set("tensors", where, optimized=False))
    assert found["rule"] == "replica-drift" and found["message"].endswith("they are not in the optimizer")


def test_two_runs_loaded_as_one_do_not_drift():
    run = Run(slaves=RANKS)
    run.arrays += [{**row, "checksum": -row["step"]} for row in run.arrays]
    assert findings(run) == []
