"""What the machine code calls to ask about a tensor: DLPack's C exchange API, and three methods.

With a PyTorch that lacks that API, and for subclasses of its tensors, Python does the asking.
"""

import ctypes
import functools
import sys
from array import array
from typing import Any, NamedTuple

from metricsunits.kernels.native.records import CALLS, DLTENSOR

_MAJOR_VERSION = 1
_AMBIGUOUS = ("torch.int8", "torch.uint8")  # PyTorch describes its integers of fewer bits in the same way.

# It is filled in when the first tensor is met. Until then no source asks for it.
_calls = array("q", bytes(CALLS.itemsize))
CALLS_ADDRESS = _calls.buffer_info()[0]


class _Api(ctypes.Structure):
    """The start of `DLPackExchangeAPI`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("previous", ctypes.c_void_p),
        ("for_managed_tensors", ctypes.c_void_p * 3),
        ("dltensor_from_py_object_no_sync", ctypes.c_void_p),
    )


class _Exchange(NamedTuple):
    kinds: set[type]
    describe: Any
    methods: dict[str, Any]  # Kept alive, since the machine code has their addresses.


def ndim_and_dtype(given: Any, alias: Any) -> int | None:
    """That word of the DLTENSOR of `given`'s dense alias. None if the machine code cannot ask the likes of `given`."""
    if not (exchange := _exchange()) or not {type(given), type(alias)} <= exchange.kinds:
        return None
    if given.layout != alias.layout or str(alias.dtype) in _AMBIGUOUS:
        return None
    words = array("q", bytes(DLTENSOR.itemsize))
    try:
        exchange.describe(alias, words.buffer_info()[0])
    except (BufferError, RuntimeError):  # DLPack has no name for its dtype.
        return None
    fields = dict(zip(DLTENSOR.names or (), words, strict=True))
    return fields["ndim_and_dtype"] if fields["strides"] else None


@functools.cache
def _exchange() -> _Exchange | None:
    torch = sys.modules.get("torch")
    if not torch or not (capsule := getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)):
        return None
    open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_Api), ctypes.py_object, ctypes.c_char_p)
    try:
        api = open_capsule(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api")[0]
    except ValueError:
        return None
    if api.major != _MAJOR_VERSION or not (describe := api.dltensor_from_py_object_no_sync):
        return None
    methods = {
        "untyped_storage": torch.Tensor.untyped_storage,
        "is_neg": torch.Tensor.is_neg,
        "storage_data_ptr": torch.UntypedStorage.data_ptr,
    }
    found = {"describe": describe, "false": id(False)} | {name: id(each) for name, each in methods.items()}
    for at, name in enumerate(CALLS.names or ()):
        _calls[at] = found[name]
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)
    return _Exchange({torch.Tensor, torch.nn.Parameter}, prototype(describe), methods)
