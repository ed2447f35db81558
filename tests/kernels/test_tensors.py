import weakref

import numpy as np
import pytest

from metricsunits.kernels.forms import Unmeasurable
from metricsunits.kernels.native import meter as meter_module
from tests.kernels.reference import DTYPES, Subject, assert_right, measure, new_meter, rows_of, sample

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.usefixtures("backend")


def tensor_of(array):
    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tensor_measures_as_its_array_does(dtype):
    before, after = sample(dtype, (40, 50), seed=1), sample(dtype, (40, 50), seed=2)
    assert measure(tensor_of(after), tensor_of(before)) == measure(after, before)
    if Subject.device != "cpu":  # Moving a view there changes its layout, and so the order of the sums.
        return
    assert measure(tensor_of(after)[3:, ::2].T, before[3:, ::2].T) == measure(
        after[3:, ::2].T, before[3:, ::2].T
    )


def test_channels_last_sparse_and_negated_views_measure_as_their_values():
    dense = tensor_of(sample("float32", (4, 3, 5, 5)))
    negated = torch.complex(dense, -dense).conj().imag
    assert negated.is_neg()
    for tensor in dense.contiguous(memory_format=torch.channels_last), negated:
        assert measure(tensor, dense) == measure(dense, dense)
    assert measure(dense.abs().to_sparse()) == measure(dense.abs())


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_conjugated_and_half_precision_complex_tensors_measure_as_their_values():
    values = tensor_of(sample("complex64", 50)).to(torch.complex32).to(torch.complex64)
    assert_right(measure(values.conj(), values), values.numpy().conj(), values.numpy())
    half, whole = measure(values.to(torch.complex32), -values.to(torch.complex32)), measure(values, -values)
    assert half.tolist()[:-1] == whole.tolist()[:-1]


def test_a_parameter_is_followed_when_its_memory_is_replaced():
    meter, parameter = new_meter(keeps_copies=False), torch.nn.Parameter(torch.ones(3, 3))
    for data in (
        torch.rand(3, 3),
        torch.rand(3, 3),
        torch.rand(3, 3).T,
        torch.rand(3, 3).half(),
        torch.rand(2),
    ):
        parameter.data = data
        assert_right(rows_of(meter, parameter)[0], data.numpy())


def test_tensors_without_elements_are_passed_over(on_host):
    meter, flat = new_meter(keeps_copies=False), torch.ones(100)
    view = flat[50:]
    assert rows_of(meter, view)["size"] == 50
    flat.untyped_storage().resize_(0)
    lazy = torch.nn.LazyLinear(3).weight
    for tensor in view, lazy, torch.ones(50, device="meta"), torch.ones(0, 3), torch.ones(5)[:0]:
        rows_of(meter, torch.nn.Parameter(torch.ones(50)))
        assert rows_of(meter, tensor)["size"] == 0


def test_no_tensor_or_graph_is_kept_alive():
    meter, output = new_meter(keeps_copies=True), torch.ones(5, requires_grad=True) * 2
    rows_of(meter, output)
    assert rows_of(meter, output)["abs"] == 10
    alive = weakref.ref(output), weakref.ref(output.untyped_storage())
    del output
    assert [reference() for reference in alive] == [None, None]


def test_tensors_that_cannot_be_read_are_refused(on_host):
    with pytest.raises(Unmeasurable, match="bits8"):
        measure(torch.empty(2, dtype=torch.bits8))
    with pytest.raises(Unmeasurable, match="nested"):
        measure(torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged))
    with pytest.raises(Unmeasurable, match="cannot be read"):
        torch.vmap(measure)(torch.ones(2, 2))


def test_nothing_is_read_beyond_a_storage():
    class Packed(torch.Tensor):
        shape = torch.Size([8000, 8000])  # As quantizing libraries show the unpacked shape.

    meter, flat = new_meter(keeps_copies=False), torch.ones(100)
    view = flat[50:]
    assert rows_of(meter, view)["size"] == 50
    flat.untyped_storage().resize_(399)
    assert rows_of(meter, view)["size"] == 0
    assert rows_of(meter, torch.ones(8000, 2).as_subclass(Packed))["size"] == 0


@pytest.mark.parametrize("seen_before", [False, True])
def test_memory_that_is_replaced_during_a_pass_outlives_it(monkeypatch, seen_before, backend):
    if backend != "native":
        pytest.skip("this is about the native kernel's addresses")
    meter, parameter = meter_module.NativeMeter(keeps_copies=False), torch.nn.Parameter(torch.ones(50))
    if seen_before:
        rows_of(meter, parameter)
    memory = np.full(50, 2, np.float32)
    parameter.data, alive = torch.from_numpy(memory), weakref.ref(memory)
    del memory
    run = meter._measure

    def replace_and_run(job):  # What another thread may do once the GIL is released.
        parameter.data = torch.zeros(50)
        assert alive() is not None
        return run(job)

    monkeypatch.setattr(meter, "_measure", replace_and_run)
    assert rows_of(meter, parameter)["abs"] == 100
    assert alive() is None


@pytest.mark.filterwarnings("error")
def test_a_fake_tensor_is_passed_over_and_an_unreadable_subclass_is_refused():
    class Sealed(torch.Tensor):
        def detach(self):
            raise TypeError("no")

    fake = torch._subclasses.FakeTensorMode().from_tensor(torch.ones(3))
    assert rows_of(new_meter(keeps_copies=False), fake)["size"] == 0
    with pytest.raises(Unmeasurable, match="Sealed whose elements cannot be read"):
        measure(torch.ones(3).as_subclass(Sealed))
