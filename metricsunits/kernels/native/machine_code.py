"""Compile a kernel once, keep its object code on disk, and load it.

numba's own cache is not used: a hit there costs more than twice `import numba`, it does not notice a
change in another source file, and it raises where it cannot write. A hit here needs llvmlite alone.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import sys
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from metricsunits.errors import first_line
from metricsunits.kernels.meter import Unavailable
from metricsunits.kernels.native.records import FROM_CPYTHON
from metricsunits.kernels.native.target import Target, host

ENTRY = "metricsunits_entry"

_DIGEST_BYTES = hashlib.sha256().digest_size
_METH_FASTCALL = 0x80
# An engine owns the memory of its code, and a built-in function only points to its definition.
_kept: list[Any] = []
_failures: dict[str, str] = {}  # Compiling again would cost seconds for each array of each step.


@functools.cache
def address_of(name: str) -> int:
    """The address of the C function that `source.build` knows by this name."""
    if name not in _failures:
        try:
            return _load(name, host())
        except Exception as error:
            _failures[name] = f"cannot compile the kernel {name} ({first_line(error)})"
    raise Unavailable(_failures[name])


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def built_in(name: str, own: object = None) -> Callable[..., int]:
    """That C function as a built-in one, which gets `own` first. In cold caches a call through ctypes takes 10 µs."""
    _kept.append(definition := _MethodDef(name.encode(), address_of(name), _METH_FASTCALL, None))
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return make(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), own, None)  # type: ignore[no-any-return]


def _load(name: str, target: Target) -> int:
    file_name = f"{name}-{_fingerprint()}.bin"
    code = _read(file_name)
    if code is None:
        from metricsunits.kernels.native.source import build

        code = build.object_code(name, target, ENTRY)
        _write(file_name, code)
    for symbol in FROM_CPYTHON:
        llvm.add_symbol(symbol, ctypes.cast(ctypes.pythonapi[symbol], ctypes.c_void_p).value)
    empty = llvm.parse_assembly(f'target triple = "{target.triple}"')
    engine = llvm.create_mcjit_compiler(empty, target.machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _kept.append(engine)
    if address := engine.get_function_address(ENTRY):
        return int(address)
    raise Unavailable(f"llvmlite {llvmlite.__version__} cannot load it on {target.triple}")


@functools.cache
def _fingerprint() -> str:
    """A digest of all that the object code depends on."""
    package = resources.files("metricsunits.kernels")
    shared = (
        "checksum.py",
        "float8.py",
        "forms.py",
        "histogram.py",
        "statistics.py",
        "native/records.py",
        "native/target.py",
    )
    sources = [package / name for name in shared]
    native = (file for file in (package / "native" / "source").iterdir() if file.name.endswith(".py"))
    digest = hashlib.sha256(repr((host(), llvmlite.__version__, sys.version, sys.abiflags)).encode())
    for source in sources + sorted(native, key=str):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:20]


def _folders() -> list[Path]:
    """Where the cache may be, best first. None is shared between users, since the files are run."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "metricsunits")]
    users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "metricsunits")
    return [Path(__file__).with_name("__pycache__"), *([users] if users.is_absolute() else [])]


def _read(file_name: str) -> bytes | None:
    for folder in _folders():
        with contextlib.suppress(OSError):
            content = (folder / file_name).read_bytes()
            digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            if hashlib.sha256(code).digest() == digest:
                return code
    return None


def _write(file_name: str, code: bytes) -> None:
    """Keep the code if any folder takes it. A reader that comes too early fails the digest and compiles."""
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / file_name).write_bytes(hashlib.sha256(code).digest() + code)
            return
