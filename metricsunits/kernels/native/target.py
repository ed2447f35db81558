"""The processor to compile for."""

import contextlib
import functools
import os
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    @property
    def has_avx512(self) -> bool:
        return "+avx512bw" in self.features

    def machine(self) -> Any:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(cpu=self.cpu, features=self.features, opt=3, jit=True)


@functools.cache
def host() -> Target:
    """This processor, unless numba's settings name another."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if cpu == "generic" else None)
    if features is None:
        features = ""
        with contextlib.suppress(RuntimeError):  # LLVM cannot list the features of every processor.
            features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), cpu, features)
