"""Made-up runs of any size, for the tests of the summary, the pictures and the report."""

import numpy as np
import pyarrow as pa

from metricsunits import Results


def array_columns(slaves=2, arrays=3, steps=100, seed=0):
    """Noisy columns of `arrays`, shaped steps x slaves x arrays so that a test can plant a value."""
    random = np.random.default_rng(seed)
    shape = (steps, slaves, arrays)
    step, slave, array = np.indices(shape)

    def noisy(level):
        return level * random.lognormal(0, 0.1, shape)

    decay = (1 + array % 7) / (1 + 4 * step / steps)
    return {
        **{"slave": slave, "array": array, "step": step + 1},
        **{"delta": noisy(decay), "delta_l2": noisy(decay / 30), "abs": noisy(800), "l2": noisy(30)},
        **{"mean": random.normal(0, 0.01, shape), "std": noisy(1), "min": noisy(-3), "max": noisy(3)},
        **{"size": np.full(shape, 1000), "zeros": random.integers(0, 100, shape)},
        **{"nans": np.zeros(shape, int), "infs": np.zeros(shape, int)},
    }


def array_rows(columns, names=None):
    """Those columns as a table, with the arrays layer0.weight, layer1.weight, ... on rank0, rank1, ..."""
    flat = {name: values.ravel() for name, values in columns.items()}
    slave, array = flat.pop("slave").astype(np.int32), flat.pop("array").astype(np.int32)
    names = names or [f"layer{number}" for number in range(array.max() + 1)]
    labels = pa.DictionaryArray.from_arrays
    return pa.table(
        {
            "slave": labels(slave, [f"rank{number}" for number in range(slave.max() + 1)]),
            "unit": labels(array, names),
            "attr": labels(np.zeros_like(array), ["weight"]),
            "attempt": np.zeros(len(array), int),
            **flat,
        }
    )


def run_of(columns, names=None, **tables):
    return Results({"arrays": array_rows(columns, names), **tables})


def _ranks(numbers):
    return [f"rank{number}" for number in numbers.ravel()]


def scalar_columns(slaves=2, steps=100, name="loss"):
    step, slave = np.indices((steps, slaves))
    loss = np.random.default_rng(1).lognormal(0, 0.05, step.shape) * 2 / (1 + 9 * step / steps)
    return {
        "slave": _ranks(slave),
        "step": step.ravel() + 1,
        "name": [name] * step.size,
        "value": loss.ravel(),
    }


def span_columns(slaves=2, steps=100, *, wait_ms=2, name="forward"):
    """Steps of 100 ms, each with a wait, a span called `name` and a backward pass."""
    step, slave, part = np.indices((steps, slaves, 4))
    jitter = np.random.default_rng(2).uniform(0, 0.5, step.shape)
    start = 100 * step + np.array([0, 0, wait_ms + 1, 70])[part]
    end = 100 * step + np.array([100, wait_ms, 69, 98])[part] - jitter
    return {
        **{"slave": _ranks(slave), "step": step.ravel() + 1, "lane": ["main"] * step.size},
        "name": np.array(["step", "wait", name, "backward"])[part.ravel()],
        "kind": np.array(["step", "wait", "span", "span"])[part.ravel()],
        **{"start_ns": (start.ravel() * 1e6).astype(int), "end_ns": (end.ravel() * 1e6).astype(int)},
    }


def system_columns(nodes=2, seconds=10, *, node="node"):
    second, number = np.indices((seconds, nodes))
    return {
        **{"node": [f"{node}{each}" for each in number.ravel()], "time_ns": (second.ravel() + 1) * 10**9},
        **{"dimension": ["CPUUtilization"] * second.size, "name": ["cpu0"] * second.size},
        "value": np.random.default_rng(3).uniform(60, 90, second.size),
    }


# Tables as the readers of outside formats, and users' own collectors, may leave them.
SPARSE_SOURCES = {
    "nothing": {},
    "veles": {
        "arrays": {"unit": ["u"] * 2, "attr": ["w"] * 2, "step": [1, 2], "delta": [1.0, 2], "abs": [3.0, 4]}
    },
    "one row": {"arrays": {"unit": ["u"], "attr": ["w"], "step": [1], "abs": [0.0]}},
    "all null": {
        name: {"step": [None, None]} for name in ("arrays", "scalars", "spans", "system", "tensors")
    },
    "no steps": {"arrays": {"delta": [1.0, None, np.nan]}, "scalars": {"value": [-1.7e308, 1.7e308, 5e-324]}},
    "some jobs": {
        "scalars": {"name": ["a"] * 3, "job": [0, 1, None], "step": [0, None, 0], "value": [1.0, 2, 3]}
    },
    "trace": {"spans": {"name": ["op", "open"], "start_ns": [5, 5], "end_ns": [5, None]}},
    "system": {"system": system_columns(nodes=1, seconds=1)},
}
