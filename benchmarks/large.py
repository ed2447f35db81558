"""Reading a run of 8 ranks and 100 million array rows, and one of a tenth of that; then the other tables.

`python -m benchmarks.large [FOLDER [MILLIONS]]` keeps the runs in FOLDER for the next time. That saves ten minutes.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import report
from benchmarks.large_run import RANKS, ROWS_PER_STEP, make_run

PROGRAM = [sys.executable, "-m", "metricsunits"]
BASELINE = """
import duckdb, sys
files = duckdb.read_parquet(sys.argv[1] + "/journal/*/*-arrays.parquet")
files.aggregate("slave, unit, attr, min(l2), max(l2)").fetchall()
"""
ONE_SERIES = """
import metricsunits as mu, pyarrow.parquet, sys, time
mu.load
start, first = time.perf_counter(), int(sys.argv[2])
series = {"slave": "rank3", "unit": "layers.70.fc", "attr": "weight"}
rows = mu.load(sys.argv[1]).rows("arrays", steps=(first, first + 999), **series)
assert len(rows) == 1000
print(time.perf_counter() - start)
"""


def measured(command, rounds=1):
    """The median seconds of a whole process, and its peak memory in MB."""
    seconds, memory = [], 0
    for _ in range(rounds):
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        seconds.append(time.perf_counter() - start)
        memory = max(memory, usage.ru_maxrss * 1024 / 1e6)
    return statistics.median(seconds), memory


def commands(run, scratch):
    return {
        "summary": ["summary", run],
        "diagnose": ["diagnose", run],
        "report": ["report", run, "-o", scratch / "report.html"],
        "diff": ["diff", run, run],
        "export": ["export", run, "--format", "parquet", "-o", scratch / "exported"],
    }


def kept_run(folder, table, millions):
    run = folder / f"{table}-{millions}"
    return run if run.exists() else make_run(run, millions * 10**6, table)


def arrays(folder, scratch, millions):
    small, large = (kept_run(folder, "arrays", each) for each in (millions // 10, millions))
    targets = {"summary": (5, 2), "diagnose": (15, 5), "report": (15, 5)}
    for name, command in commands(large, scratch).items():
        # Anew for each, which also brings the files into the system's cache.
        baseline, _ = measured([sys.executable, "-c", BASELINE, large], 3)
        measured([*PROGRAM, "sql", "select count(*) from arrays", large])
        seconds, memory = measured([*PROGRAM, *command])
        few_seconds, little_memory = measured([*PROGRAM, *commands(small, scratch)[name]])
        report(f"{name}: peak memory", memory, " MB", at_most=1000)
        report(f"{name}: peak memory against a tenth of the rows", memory / little_memory, at_most=1.5)
        most, goal = targets.get(name, (None, None))
        detail = f"{seconds:.1f} s and {baseline:.2f} s"
        report(
            f"{name}: time against the baseline", seconds / baseline, at_most=most, goal=goal, detail=detail
        )
        report(
            f"{name}: time per row against a tenth of the rows",
            seconds / few_seconds / 10,
            at_most=1.3,
            goal=1,
        )
    middle = millions * 10**6 // (2 * RANKS * ROWS_PER_STEP["arrays"])
    command = [sys.executable, "-c", ONE_SERIES, large, str(middle)]
    seconds = statistics.median(float(subprocess.check_output(command)) for _ in range(3))
    report(
        "load, and one series over 1,000 steps, against the baseline",
        seconds / baseline,
        at_most=0.5,
        goal=0.1,
        detail=f"{seconds:.2f} s",
    )


def other_tables(folder, scratch):
    for table in ("spans", "scalars", "system"):
        run = kept_run(folder, table, 20)
        found = {name: measured([*PROGRAM, *command]) for name, command in commands(run, scratch).items()}
        worst = max(found, key=lambda name: found[name][1])
        detail = f"{worst}; the slowest takes {max(seconds for seconds, _ in found.values()):.0f} s"
        report(
            f"20 million rows of {table}: highest peak memory",
            found[worst][1],
            " MB",
            at_most=1000,
            detail=detail,
        )


if __name__ == "__main__":
    scratch = Path(tempfile.mkdtemp())
    try:
        folder = Path(sys.argv[1]) if sys.argv[1:] else scratch
        arrays(folder, scratch, int(sys.argv[2]) if sys.argv[2:] else 100)
        other_tables(folder, scratch)
    finally:
        shutil.rmtree(scratch)
