"""What it costs to start: the import, `--help`, and the first recorded step with a warm and a cold cache."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import race, report

# NumPy is loaded before the clock starts, since a program that has arrays has imported it.
IMPORT_NUMBA = """
import time, numpy
start = time.perf_counter()
import numba
print(time.perf_counter() - start)
"""
FIRST_STEP = """
import time, numpy
start = time.perf_counter()
import metricsunits as mu
workflow = mu.Workflow()
layer = mu.Unit(workflow)
layer.weights = numpy.ones(1000, numpy.float32)
stats = mu.DiffStats(workflow, arrays={layer: "weights"})
workflow.initialize()
stats.run()
stats.run()
assert stats.size == 1
print(time.perf_counter() - start)
"""


def python(*arguments: str, **environment: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=os.environ | environment, check=True, capture_output=True, text=True
    ).stdout


def imports() -> None:
    seconds = race(
        {
            "import numpy": lambda: python("-c", "import numpy"),
            "import metricsunits": lambda: python("-c", "import metricsunits"),
            "metricsunits --help": lambda: python("-m", "metricsunits", "--help"),
        },
        rounds=11,
    )
    numpy = seconds.pop("import numpy")
    for what, taken in seconds.items():
        detail = f"{taken * 1e3:.0f} ms / {numpy * 1e3:.0f} ms, whole processes"
        report(f"{what}: time against import numpy", taken / numpy, at_most=2, detail=detail)


def first_step() -> None:
    with tempfile.TemporaryDirectory() as cache:
        cold = float(python("-c", FIRST_STEP, NUMBA_CACHE_DIR=cache))
        compiled = sorted(file.name.rpartition("-")[0] for file in Path(cache).rglob("*.bin"))
        rounds = [
            [float(python("-c", script, NUMBA_CACHE_DIR=cache)) for script in (FIRST_STEP, IMPORT_NUMBA)]
            for _ in range(7)
        ]
    warm, numba = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{warm * 1e3:.0f} ms / {numba * 1e3:.0f} ms"
    report(
        "first recorded step, warm cache: time against import numba", warm / numba, at_most=2, detail=detail
    )
    report("first recorded step, cold cache", cold, " s", detail=f"compiled {', '.join(compiled)}")


def main() -> None:
    imports()
    first_step()


if __name__ == "__main__":
    main()
