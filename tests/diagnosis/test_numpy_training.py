"""A NumPy training whose gradients are keys of the watched mapping."""

import numpy as np
import pytest

import metricsunits as mu
from tests.analysis.synthetic import findings, only, place


@pytest.fixture
def train(tmp_path):
    def run(slope, steps=100, key="l{}.weight", gradients=True, dtype=np.float32):
        """`slope` gives the gradient over the weight, by step and layer."""
        names = [key.format(layer) for layer in range(4)]
        arrays = {name: np.linspace(1, 2, 64, dtype=dtype) for name in names}
        with mu.watch(arrays, out=tmp_path) as watched:
            for step in range(1, steps + 1):
                for layer, name in enumerate(names):
                    gradient = slope(step, layer) * arrays[name]
                    arrays[name] -= 0.05 * gradient
                    arrays |= {f"{name}.grad": gradient} if gradients else {}
                watched.step(loss=sum(float(np.square(arrays[name], dtype=float).sum()) for name in names))
        return watched.results

    return run


@pytest.mark.parametrize("key", ["l{}.weight", "w{}"])
def test_a_layer_without_a_gradient_is_one_finding(train, key):
    found = only(train(lambda step, layer: 0.3 * (layer != 1), key=key))
    assert (found["rule"], found["severity"], found["figures"]["cause"]) == (
        "frozen",
        "warning",
        "zero gradient",
    )


@pytest.mark.parametrize("key", ["l{}.weight", "w{}"])
def test_a_gradient_that_dies_is_one_finding(train, key):
    found = only(train(lambda step, layer: 0.3 * (layer != 1 or step < 40), key=key))
    assert (found["rule"], found["step"]) == ("vanishing", 40)


def test_updates_lost_in_float16(train):
    found = only(train(lambda step, layer: 0.001 if layer == 1 else 0.3, dtype=np.float16))
    assert place(found)[:4] == ("lost-updates", "local", "l1", "weight")


def test_layers_that_converge_at_their_own_pace_do_not_vanish(train):
    assert findings(train(lambda step, layer: layer + 1, steps=300)) == []


def test_without_gradients_a_faint_update_ratio_serves(train):
    found = only(train(lambda step, layer: 3e-6 if layer == 1 else 0.3, gradients=False, dtype=float))
    assert place(found)[:4] == ("vanishing", "local", "l1", "weight")


def test_an_array_that_was_never_calm_explodes_from_its_first_step(train):
    found = only(train(lambda step, layer: -10 if layer == 2 else 0.3, steps=20, gradients=False))
    assert place(found) == ("exploding", "local", "l2", "weight", 1)
