"""The accelerator's path, on CPU tensors, against the fused kernel and float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import metricsunits as mu
from metricsunits.kernels.checksum import BLOCK
from metricsunits.kernels.statistics import STATISTICS
from tests.kernels.reference import DTYPES, FLOATS, as_tensor, assert_right, dtype_named, measure, sample
from tests.loop.support import backward, rows, small_model

torch = pytest.importorskip("torch")

from metricsunits.kernels.torch import meter as device_meter  # noqa: E402

EXACT = ["size", "zeros", "nans", "infs", "unchanged", "checksum"]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(device_meter, "PIECE", 3 * BLOCK)
    monkeypatch.setenv("METRICSUNITS_KERNEL", "torch")


def on_device(meter, arrays):
    results, finish = meter.measure(tuple(arrays), list(map(as_tensor, arrays.values())))
    records = np.frombuffer(finish([each.numpy().reshape(-1) for each in results]).records, STATISTICS)
    return {name: record for name, record in zip(arrays, records, strict=True) if record["size"]}


def check(before, after):
    meter = device_meter.TorchMeter(keeps_copies=True)
    assert on_device(meter, before) == {}
    found = on_device(meter, after)
    assert found.keys() == before.keys() & after.keys()
    for name, row in found.items():
        assert_right(row, after[name], before[name])
        kernel = measure(after[name], before[name])
        assert [row[column] for column in EXACT] == [kernel[column] for column in EXACT]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_in_sizes_round_the_blocks_and_pieces(dtype):
    shapes = [(1,), (BLOCK - 1,), (BLOCK,), (7, 3 * BLOCK // 2), (BLOCK + 1,), (3, 4, 5)]
    before, after = ({shape: sample(dtype, shape, seed).T for shape in shapes} for seed in (0, 1))
    check(before, after)


@pytest.mark.parametrize("dtype", FLOATS)
def test_values_that_are_not_finite_or_are_extreme(dtype):
    import ml_dtypes

    limits, noise = ml_dtypes.finfo(dtype_named(dtype)), np.random.default_rng(0).uniform(0.5, 1, 7 * BLOCK)
    cases = {
        "nan": np.append(noise, np.nan),
        "both": np.concatenate([[np.inf], noise, [np.nan, -np.inf]]),
        "a piece of inf": np.concatenate([np.full(3 * BLOCK, np.inf), noise]),
        "none finite": np.array([np.nan, np.inf]),
        "huge": noise * float(limits.max) / (2**20 if dtype == "float64" else 1),
        "tiny": noise * float(limits.tiny) * 4,
        "constant": np.full(10 * BLOCK + 3, 0.1),
        "far from zero": noise + 10_000,
        "signed zeros": np.array([0.0, -0.0]),
    }
    after = {name: values.astype(dtype_named(dtype)) for name, values in cases.items()}
    check({name: np.roll(values, 1) for name, values in after.items()}, after)


def test_a_small_change_in_a_large_integer_is_kept():
    before = {kind: np.array([2**62 + 1, 2**32 - 1], kind) for kind in ("int64", "uint64")}
    check(before, {kind: values + values.dtype.type(1) for kind, values in before.items()})


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.integers(1, 8 * BLOCK), st.sampled_from(["float32", "int8"]), st.integers(0, 3)),
        max_size=6,
    )
)
def test_baselines_survive_when_other_tensors_come_and_go(places):
    before, after = (
        {
            at: sample(dtype, size, 2 * at + turn)
            for at, (size, dtype, absent) in enumerate(places)
            if absent != turn
        }
        for turn in (0, 1)
    )
    check(before, after)


@pytest.mark.parametrize("dtype", DTYPES)
def test_nothing_leaves_the_device_or_depends_on_a_value(dtype):
    # A meta tensor has no values to ask for, and does not mix with tensors on the CPU.
    meter, tensor = (
        device_meter.TorchMeter(True),
        torch.empty(5, BLOCK, dtype=getattr(torch, dtype), device="meta"),
    )
    meter.measure(("old",), [tensor])
    results, _ = meter.measure(("new", "old"), [tensor, tensor])
    assert results and all(each.is_meta for each in results)


def test_a_step_makes_one_transfer_and_never_waits_otherwise(monkeypatch, no_warning):
    class Waits(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("cpu", "item", "tolist", "__bool__", "__float__", "__int__", "nonzero"):
                waits.append(function.__name__)
            return function(*args, **(kwargs or {}))

    waits = []
    model = small_model()
    model.register_buffer("half_precision", torch.ones(3).half())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=True)
    scaler = torch.amp.GradScaler("cpu")
    with mu.watch(model, optimizer, activations=True) as run:
        for _ in range(2):
            with Waits():
                scaler.scale(loss := model(torch.randn(6, 4)).sum()).backward()
                scaler.step(optimizer)
            scaler.update()
            with Waits(), torch.autocast("cpu"):
                run.step(loss=loss, correct=torch.tensor(3), epoch=1)
    assert waits == ["cpu"] * 2
    assert len(rows(run, step=2)) == 5 + 4 + 4
    assert [row["value"] for row in rows(run, "scalars", step=2)] == [loss.item(), 3, 1]


def test_the_number_of_operations_does_not_grow_with_the_number_of_tensors(monkeypatch):
    monkeypatch.setattr(device_meter, "PIECE", 1 << 20)

    def sums(layers):
        model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(layers)))
        backward(model)
        with (
            mu.watch(model) as run,
            torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile,
        ):
            run.step()
        return sum(event.name == "aten::sum" for event in profile.events())

    assert 0 < sums(1) == sums(20)
