"""Unpickling without running code. The few globals that our files and VELES's need map to inert stand-ins."""

import io
import pickle
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from metricsunits.formats.pickle_scan import defuse
from metricsunits.formats.reading import Invalid, shown

# A value takes a byte or more of an honest file. The slack lets a user's copy share a column or two.
VALUES_PER_BYTE = 4
TEXT_PER_BYTE = 256
_SMALL_FILE = 1 << 16

_SCALARS = {"f2": "e", "f4": "f", "f8": "d", "b1": "?"}
_SCALARS |= {"i1": "b", "i2": "h", "i4": "i", "i8": "q", "u1": "B", "u2": "H", "u4": "I", "u8": "Q"}
# By the array module's machine format code.
_ITEMS = [
    "u1",
    "i1",
    *(order + kind for kind in ["u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"] for order in "<>"),
]
_BINARY = rb"\x80[\x02-\x09]|[}\]][q(.]"
_PROTOCOL_0 = rb"\([dl][p.(]|\([SV][^\n]*\n|c[\w.]+\n[\w.]+\n[(p)qXV]"


class Budget:
    """A pickle can name one list or text many times. This bounds what it unfolds to by the file's size."""

    def __init__(self, size: int) -> None:
        self._values = VALUES_PER_BYTE * max(size, _SMALL_FILE)
        self._text = TEXT_PER_BYTE * max(size, _SMALL_FILE)

    def spend(self, values: int = 0, text: int = 0) -> None:
        self._values -= values
        self._text -= text
        if self._values < 0 or self._text < 0:
            raise Invalid(
                f"it repeats shared values past the limit of {VALUES_PER_BYTE} values "
                f"and {TEXT_PER_BYTE} characters for each byte of the file"
            )


def _flat(arguments: Any) -> None:
    if type(arguments) is not tuple or len(arguments) > 9 or tuple in map(type, arguments):
        raise ValueError("unexpected arguments")


class _Inert:
    """Without `__setstate__`, the BUILD opcode would set any attribute that a file asks for."""

    def __setstate__(self, state: Any) -> None:
        raise ValueError("unexpected state")


class _Global(_Inert):
    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make

    def __call__(self, *arguments: Any) -> Any:
        _flat(arguments)
        return self._make(*arguments)


class _Dtype:
    def __init__(self, name: Any, *flags: Any) -> None:
        self._code = _SCALARS.get(name[:4].decode() if isinstance(name, bytes) else name, "")
        if not self._code:
            raise Invalid(f"it holds a NumPy value of type {shown(name)}, which is not a plain number")
        self._order = "<"

    def __setstate__(self, state: Any) -> None:
        _flat(state)
        self._order = ">" if state[1] in (">", b">") else "<"

    def scalar(self, data: Any) -> Any:
        data = data.encode("latin-1") if isinstance(data, str) else data
        return struct.unpack(self._order + self._code, data)[0]


@dataclass(eq=False)
class Packed(_Inert):
    """An `array.array` whose items are not yet decoded."""

    data: bytes
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return len(self.data) // self.dtype.itemsize

    def unpack(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype)


def _packed(_class: Any, _typecode: Any, machine_format: Any, data: Any) -> Packed:
    dtype = np.dtype(_ITEMS[machine_format])
    if type(data) is not bytes or len(data) % dtype.itemsize:
        raise ValueError("an array's bytes are not whole items")
    return Packed(data, dtype)


# Each takes constant time and copies nothing, however often a file calls it on one large value.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "array._array_reconstructor": _packed,
    "array.array": lambda _typecode, items=None: [] if items is None else items,
    "collections.defaultdict": lambda _factory=None: {},
    "builtins.list": lambda: [],
    "__builtin__.list": lambda: [],
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray.scalar": _Dtype.scalar,
    "numpy._core.multiarray.scalar": _Dtype.scalar,
    "_codecs.encode": lambda text, _encoding: text,  # How Python 3 spells bytes in protocols 0 to 2.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        dotted = f"{module[:100]}.{name[:100]}"
        if dotted not in _STAND_INS:
            raise Invalid(f"refused to load the global {dotted!r}: loading never runs code from a file")
        return _Global(_STAND_INS[dotted])


def recognises(head: bytes) -> bool:
    return re.match(_BINARY + b"|" + _PROTOCOL_0, head) is not None


def read(path: Path) -> tuple[Any, Budget]:
    """The pickle's content, with Python 2's text as bytes, and what may be made of it."""
    data = bytearray(path.read_bytes())
    if not recognises(bytes(data[:4096])):
        raise Invalid("this pickle is gzipped or has bytes before its start; unpack it first")
    budget = Budget(len(data))
    problem = defuse(data)
    stream = io.BufferedReader(io.BytesIO(data))  # The unpickler is fast only on a stream that can peek.
    del data
    try:
        content = _Unpickler(stream, encoding="bytes").load()
    except (Invalid, MemoryError):
        raise
    except Exception as error:  # Opcodes in a wrong order can raise nearly anything.
        cause = f"the pickle is damaged ({' '.join(str(error).split())[:100]})"
        raise Invalid(problem or cause) from error
    if problem:
        raise Invalid(problem)
    return content, budget
