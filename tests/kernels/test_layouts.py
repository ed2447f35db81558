import mmap
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.kernels.reference import (
    Subject,
    assert_right,
    check,
    is_interpreted,
    measure,
    new_meter,
    rows_of,
    sample,
)

pytestmark = pytest.mark.usefixtures("backend")


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def field(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


class Lying(np.ndarray):
    shape = strides = ctypes = None


LAYOUTS = {
    "fortran": np.asfortranarray,
    "channels last": lambda a: a.transpose(0, 2, 1).copy().transpose(0, 2, 1),
    "negative strides": lambda a: a[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "every other": lambda a: a.repeat(2, axis=2)[:, :, ::2],
    "padded rows": lambda a: np.concatenate([a, a], axis=2)[:, :, : a.shape[2]],
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "swapped fortran": lambda a: a.astype(a.dtype.newbyteorder(), order="F"),
    "unaligned": unaligned,
    "read-only": read_only,
    "field": field,
    "subclass": lambda a: a.view(Lying),
    "masked": lambda a: np.ma.masked_array(a, a > 0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_a_layout_changes_no_statistic_by_a_bit(layout, dtype):
    for shape in [(3, 5, 7)] if is_interpreted() else [(3, 5, 7), (13, 101, 67), (2, 3, 20_000)]:
        before, after = sample(dtype, shape, seed=1), sample(dtype, shape, seed=2)
        laid_out = LAYOUTS[layout]
        if Subject.device != "cpu":  # There the layout decides which thread adds which element.
            assert_right(measure(laid_out(after), laid_out(before)), after, before)
            continue
        assert measure(laid_out(after), laid_out(before)) == measure(after, before)
        assert measure(laid_out(after), before) == measure(after, before)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_transposed_tiles_of_any_size_and_their_edges_are_right(dtype, on_host):
    for rows, columns in [(8, 8), (7, 9), (9, 8), (16, 23), (33, 17), (300, 1001), (20, 4100)]:
        array = sample(dtype, (rows, columns))
        assert measure(np.asfortranarray(array)) == measure(array)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_channels_last_filters_of_any_depth_are_right(dtype, on_host):
    for filters, channels in (1, 15), (2, 16), (3, 17), (5, 47), (40, 130):
        array = sample(dtype, (filters, channels, 3, 3))
        assert measure(array.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)) == measure(array)


@given(st.data(), arrays.array_shapes(min_dims=0, max_dims=5, max_side=9))
def test_any_view_is_right(data, shape):
    index = (*data.draw(st.tuples(*map(st.slices, shape))), ...)
    order = data.draw(st.permutations(range(len(shape))))
    view = np.arange(np.prod(shape), dtype="f4").reshape(shape)[index].transpose(order)
    if view.size:
        check(view, np.ones_like(view))


def test_zero_dimensions_scalars_and_broadcasts_are_arrays(on_host):
    check(np.array(3.0), np.array(5.0))
    check(np.array(3.0, ">f4"), np.array(5.0, ">f4"))
    assert measure(np.float32(3), np.float32(5))["delta"] == measure(3.0, 5.0)["delta"] == 2
    for small in np.arange(5.0), np.arange(300.0)[:, None], np.array(2.0):
        check(np.broadcast_to(small, (300, 5)), np.zeros((300, 5)))


def test_byte_swapped_bfloat16_is_read_rightly(on_host):
    native = sample("bfloat16", 3000)
    swapped = native.view(np.uint16).byteswap().view(native.dtype.newbyteorder())
    assert measure(swapped) == measure(native)


def test_a_bool_is_one_whatever_its_byte(on_host):
    row = measure(np.array([0, 2, 255], np.uint8).view(bool), np.array([False, True, True]))
    assert (row["abs"], row["max"], row["unchanged"]) == (2, 1, 3)


def test_changes_made_to_an_array_object_in_place_are_noticed():
    meter, array = new_meter(keeps_copies=False), sample("float32", (6, 6))
    for change in (
        lambda a: a,
        lambda a: a.T,
        lambda a: a.view(np.int32),
        lambda a: a.view(">f4"),
        lambda a: pickle.loads(pickle.dumps(a)),
        lambda a: a[:2].copy(),
        lambda a: a.resize((900, 3), refcheck=False) or a,
    ):
        array = change(array)
        assert_right(rows_of(meter, array)[0], array)


def test_a_file_mapped_read_only_is_measured_up_to_its_last_byte(tmp_path):
    sample("float32", mmap.PAGESIZE // 4).tofile(tmp_path / "page")
    mapped = np.memmap(tmp_path / "page", "f4", "r")
    for size in range(1, 10):
        check(mapped[-size:], mapped[:size])
