import os
import re
import subprocess
import sys

import llvmlite.binding as llvm
import pytest

from metricsunits.errors import MetricsUnitsError
from metricsunits.kernels.native import machine_code
from metricsunits.kernels.native.source import build
from tests.conftest import ROOT

HALVES = """
import sys, numpy as np
from tests.kernels.reference import check
every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
for part in every.reshape(-1, 256):
    check(part, part[::-1])
print("numba" in sys.modules)
"""


def run_python(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_cold_start_compiles_only_what_is_used_and_a_warm_one_needs_no_numba(tmp_path):
    # A generic processor has no float16 instructions, so this also checks the portable conversion.
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CPU_NAME": "generic", "NUMBA_DISABLE_JIT": "1"}
    assert run_python(HALVES, **settings) == "True"
    cached = sorted(file.name.rpartition("-")[0] for file in tmp_path.rglob("*.bin"))
    assert cached == ["float16-copy", "lead", "measure", "recognise"]
    assert run_python(HALVES, **settings) == "False"


@pytest.fixture
def compilations(monkeypatch):
    names, real = [], build.object_code
    monkeypatch.setattr(build, "object_code", lambda name, *rest: names.append(name) or real(name, *rest))
    return names


def load():
    """As a new process would."""
    assert machine_code.address_of.__wrapped__("recognise")


def test_a_damaged_cache_file_is_replaced(tmp_path, monkeypatch, compilations):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    load()
    (file,) = tmp_path.rglob("*.bin")
    file.write_bytes(file.read_bytes()[:-100])
    load()
    load()
    assert len(compilations) == 2


def test_a_read_only_install_uses_the_users_cache_or_none(tmp_path, monkeypatch, compilations):
    blocked = tmp_path / "file"  # Not even root can make a folder in a file.
    blocked.touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(machine_code, "__file__", str(blocked / "machine_code.py"))
    for cache, total in (blocked, 2), (tmp_path, 3):
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
        load()
        load()
        assert len(compilations) == total


@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        (
            ("x86_64-unknown-linux-gnu", "haswell", "+f16c"),
            [r"vcvtph2ps.*ymm", r"vfmadd.*ymm", r"vpmuludq.*ymm"],
        ),
        (
            ("x86_64-unknown-linux-gnu", "skylake-avx512", "+f16c,+avx512bw"),
            [r"vcvtph2ps.*zmm", r"vfmadd.*zmm", r"vpmuludq.*zmm", r"vmovdqu16.*\{z\}"],
        ),
        (("aarch64-unknown-linux-gnu", "generic", ""), [r"fcvtl.*\.4s", r"fmla.*\.4s", r"um(ull|lal).*\.2d"]),
    ],
)
@pytest.mark.skipif(llvm.llvm_version_info < (20,), reason="LLVM 15 multiplies lane by lane on ARM")
def test_the_kernel_is_vector_code(target, instructions):
    target = machine_code.Target(*target)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = target.machine()
    except RuntimeError:
        pytest.skip("this build of llvmlite lacks the target")
    module = llvm.parse_assembly(build.optimised_ir("float16-copy", target, "entry"))
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    assembly = machine.emit_assembly(module)
    assert [pattern for pattern in instructions if not re.search(pattern, assembly)] == []
    assert "__extendhfsf2" not in assembly


def test_a_kernel_that_fails_to_compile_is_not_compiled_again(tmp_path, monkeypatch):
    tries = []
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(machine_code, "_failures", {})
    monkeypatch.setattr(build, "object_code", lambda name, *_: tries.append(name) or 1 / 0)
    for _ in range(3):
        with pytest.raises(MetricsUnitsError, match=r"cannot compile the kernel recognise \(ZeroDivision"):
            load()
    assert tries == ["recognise"]
