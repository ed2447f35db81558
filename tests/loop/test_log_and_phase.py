"""What a row means: `log`, `phase`, `step=` and the guesses from names."""

import math
import threading

import numpy as np
import pytest

import metricsunits as mu
from tests.loop.test_writers import faults, record, values


def test_log_closes_no_step_and_flattens_nested_names(no_warning):
    with mu.watch({"w": np.ones(2)}, out="run", start_step=10) as run:
        run.log(baseline=1)
        run.step()
        run.log({"val": {"top": {1: 2}}, "mapping": 3}, wer=np.float32(4))
        run.step()
        run.log(late=5, step=np.int64(11))
    expected = [("baseline", 10), ("val/top/1", 11), ("mapping", 11), ("wer", 11), ("late", 11)]
    assert values(run.results, "scalars", "name", "step") == expected
    assert values(run.results, "arrays", "step") == [(11,), (12,)]


def test_logging_at_an_old_step_after_a_resume_hides_no_other_row():
    record([1, 1, math.nan, 1], scalar="val_loss")
    with mu.watch({}, out="run", start_step=4) as run:
        run.log(val_loss=1, step=1)
        run.step(val_loss=1)
    assert faults(run.results) == [("non-finite", "local", 3)]


@pytest.mark.parametrize(("start_step", "warnings"), [(0, 1), (100, 0)])
def test_the_step_keyword_is_a_scalar_that_warns_once_if_it_differs(start_step, warnings, warned):
    results = record([101, 102, 103], scalar="step", start_step=start_step)
    assert values(results, "scalars", "step", "value") == [(start_step + n, 100 + n) for n in (1, 2, 3)]
    assert ["start_step=100" in message for message in warned()] == [True] * warnings


@pytest.mark.parametrize(("train_wait", "found"), [(0, []), (0.1, [("loader-starved",)])])
def test_only_waits_outside_a_phase_are_blamed_on_the_training(clock, train_wait, found):
    with mu.watch({}, out="run") as run:
        for _ in run.batches(clock.sleep(train_wait) for _ in range(12)):
            clock.sleep(0.1)
            run.step(loss=1.0)
            with run.phase("validation"):
                assert len(list(run.batches(clock.sleep(1) for _ in range(2)))) == 2
    assert faults(run.results, ["rule"]) == found
    assert {("wait",), ("validation wait",)} <= set(values(run.results, "spans", "name"))


def test_a_step_loses_the_time_of_nested_and_failed_phases_but_not_of_another_threads(clock):
    def upload():
        with run.phase("upload"):
            clock.sleep(2)

    with mu.watch({}, out="run") as run:
        clock.sleep(1)
        with pytest.raises(OSError), run.phase("validation"), run.phase("checkpoint"):
            clock.sleep(5)
            raise OSError
        (thread := threading.Thread(target=upload)).start()
        thread.join()
        run.step()
    spans = values(run.results, "spans", "name", "start_ns", "end_ns")
    seconds = {name: (end - start) / 1e9 for name, start, end in spans}
    assert seconds == {"step": 3, "validation": 5, "checkpoint": 5, "upload": 2}


def test_a_loss_is_told_by_whole_words():
    losses = ["weighted_loss", "val/loss", "trainLoss", "MSE", "loss_ce"]
    names = [*losses, "gloss_count", "loss_scale", "loss_weight", "costume"]
    found = {name: faults(record([1.5**n for n in range(30)], name.replace("/", ""), name)) for name in names}
    assert [name for name in names if found[name]] == losses


def test_diff_tells_a_time_by_whole_words():
    for out, value in (("a", 1), ("b", 2)):
        with mu.watch({}, out=out) as run:
            run.step(**dict.fromkeys(["ms_ssim", "step_ms", "tokens_per_second", "sentiment"], value))
    differing = mu.diff(mu.load("a"), mu.load("b"))["scalars_differing"]
    assert {each["name"] for each in differing} == {"ms_ssim", "sentiment"}
