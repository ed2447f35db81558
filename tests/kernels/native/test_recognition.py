"""A tensor that was seen before is checked by the machine code, or by Python where PyTorch has no API for that."""

import itertools
import sys
import threading
import weakref

import numpy as np
import pytest

from metricsunits.kernels.forms import Unmeasurable
from metricsunits.kernels.native import exchange
from metricsunits.kernels.native.meter import NativeMeter
from metricsunits.kernels.native.sources import Sources
from tests.kernels.reference import DTYPES, assert_right, dtype_named, rows_of

torch = pytest.importorskip("torch")


@pytest.fixture(params=["machine code", "Python"])
def checker(request, monkeypatch):
    if request.param == "Python":
        monkeypatch.setattr(exchange, "_exchange", lambda: None)
    return request.param


@pytest.fixture
def strangers(monkeypatch):
    met, real = [], Sources.meet
    monkeypatch.setattr(Sources, "meet", lambda *given: met.extend(given[2]) or real(*given))
    return met


def new_meter():
    return NativeMeter(keeps_copies=False)


def grid():
    return torch.arange(1.0, 17.0).reshape(4, 4)


@pytest.mark.parametrize("dtype", [each for each in DTYPES if "complex" not in each and "int8" not in each])
def test_new_tensors_of_a_known_form_need_no_python(dtype, strangers):
    meter = new_meter()
    for fill in 1, 0, 1:
        strangers.clear()
        tensor = torch.full((4, 6), fill).to(getattr(torch, dtype))
        parameter = torch.nn.Parameter(tensor[1:, ::2].T, requires_grad=False)
        rows = rows_of(meter, tensor, parameter, tensor[0, 0], tensor[None, :1], np.full(3, fill))
        assert rows["abs"].tolist() == [fill * size for size in (24, 9, 1, 6, 3)]
    assert strangers == []


def test_a_sparse_tensor_and_a_subclass_leave_the_others_to_the_machine_code(strangers):
    class Own(torch.Tensor):
        pass

    meter, values = new_meter(), (grid().to_sparse(), grid(), grid().as_subclass(Own), np.ones(136))
    rows_of(meter, *values)
    strangers.clear()
    assert rows_of(meter, *values)["abs"].tolist() == [136] * 4
    assert strangers == [0, 2]


def test_each_change_of_form_is_noticed(checker):
    pair = torch.complex(grid(), grid())
    forms = [
        grid(),
        grid().T,
        grid().view(torch.int32),
        grid().half(),
        grid().bfloat16(),
        grid()[:3],
        grid()[:, :3],
        grid()[..., None],
        grid()[1].expand(4, 4),
        grid().to_sparse(),
        grid().to_mkldnn(),
        pair.imag,
        pair.conj().imag,
        grid().numpy(),
    ]
    for before, after in itertools.product(forms, repeat=2):
        rows_of(meter := new_meter(), before)
        assert_right(rows_of(meter, after)[0], as_array(after))


def as_array(value):
    if isinstance(value, np.ndarray):
        return value
    dense = value.to_dense().resolve_neg()
    return (
        dense.float().numpy().astype(dtype_named("bfloat16"))
        if dense.dtype is torch.bfloat16
        else dense.numpy()
    )


def test_what_has_no_elements_here_gets_no_row(checker):
    def shrunk_to(size):
        view = torch.ones(8, 4)[4:]
        view.untyped_storage().resize_(size)
        return view

    for after in torch.ones(4, 4, device="meta"), shrunk_to(0), shrunk_to(64), shrunk_to(127), None:
        rows_of(meter := new_meter(), grid(), grid())
        assert rows_of(meter, after, grid())["size"].tolist() == [0, 16]


@pytest.mark.filterwarnings("ignore:.*(nested|quantize)")
def test_what_cannot_be_read_is_refused_by_its_place(checker):
    def measure_second(value):
        rows_of(meter := new_meter(), grid(), grid())
        with pytest.raises(Unmeasurable) as refusal:
            rows_of(meter, grid(), value)
        assert refusal.value.index == 1
        assert rows_of(meter, grid(), grid())["abs"].tolist() == [136, 136]
        return value

    measure_second(torch.nested.nested_tensor(list(grid())))
    measure_second(torch.quantize_per_tensor(grid(), 1.0, 0, torch.qint32))
    torch.vmap(measure_second)(grid()[None])


def test_no_dtype_passes_for_another(checker):
    dtypes = {
        each
        for each in vars(torch).values()
        if isinstance(each, torch.dtype) and "qu" not in str(each) and "qi" not in str(each)
    }
    tensors = [torch.full((4 * each.itemsize,), 1, dtype=torch.uint8).view(each) for each in dtypes]

    def outcome(meter, tensor):
        try:
            return rows_of(meter, tensor).tobytes()
        except Unmeasurable as refusal:
            return str(refusal)

    for after in tensors:
        expected = outcome(new_meter(), after)
        for before in tensors:
            outcome(meter := new_meter(), before)
            assert outcome(meter, after) == expected, (before.dtype, after.dtype)


@pytest.mark.parametrize("method", ["untyped_storage", "is_neg"])
def test_ctrl_c_within_a_call_comes_through(checker, method):
    class Interrupted(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), named=None):
            if function.__name__ == method and not raised:
                raised.append(True)
                raise KeyboardInterrupt
            return function(*arguments, **named or {})

    meter, tensor, raised = new_meter(), grid(), []
    rows_of(meter, tensor)
    with pytest.raises(KeyboardInterrupt), Interrupted():
        rows_of(meter, tensor)
    assert rows_of(meter, tensor)["abs"] == 136


def test_no_reference_is_gained_or_lost(checker):
    meter, tensor, negated = new_meter(), grid(), torch.complex(grid(), grid()).conj().imag
    storage = tensor.untyped_storage()
    counts = []
    for _ in range(2):  # The first round also fills Python's lists of free objects.
        for _ in range(2500):
            rows_of(meter, tensor, negated)
        counts.append([sys.getrefcount(tensor), sys.getrefcount(storage), sys.getallocatedblocks()])
    assert counts[1][:2] == counts[0][:2]
    assert counts[1][2] < counts[0][2] + 1000
    alive = weakref.ref(storage)
    del tensor, storage
    assert alive() is None


def test_a_parameter_that_another_thread_replaces_is_read_whole(checker):
    parameter, done = torch.nn.Parameter(torch.ones(50_000)), threading.Event()

    def replace():
        while not done.is_set():
            for size in 50_000, 50_000, 10:
                parameter.data = torch.ones(size)

    meter, thread, interval = new_meter(), threading.Thread(target=replace), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        rows = np.concatenate([rows_of(meter, parameter) for _ in range(500)])
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert set(rows["size"]) <= {10, 50_000}
    assert (rows["abs"] == rows["size"]).all()
