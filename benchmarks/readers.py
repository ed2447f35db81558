"""The readers and the trace export: time against the bare parser, and growth up to a million rows."""

import array
import json
import pickle
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import metricsunits as mu
from benchmarks.harness import report

ROWS = 1_000_000
FEWER = 10
EPOCH_US = 1_700_000_000_000_000


def write_trace(path: Path, rows: int) -> None:
    events = (
        f'{{"ph":"X","cat":"cpu_op","name":"{f"op{row % 100}" if row % 100 else f"ProfilerStep#{row // 100}"}",'
        f'"pid":1,"tid":{row % 4},"ts":{EPOCH_US + 10 * row}.125,"dur":{7.5 if row % 100 else 1000}}}'
        for row in range(rows)
    )
    path.write_text('{"traceEvents":[' + ",\n".join(events) + "]}")


def write_pipeline(path: Path, rows: int) -> None:
    events = (
        f'{{"type":"F","stage":0,"minibatch":{row},"start_time":{row},"completion_time":{row + 1}}}'
        for row in range(rows // 8)
    )
    path.write_text("[" + ",".join(["[" + ",".join(events) + "]"] * 8) + "]")


def write_system(path: Path, rows: int) -> None:
    path.write_text(
        "".join(
            f'{{"Type":"cpu","Name":"cpu{row % 64}","Dimension":"CPUUtilization","Value":{row % 100}.5,'
            f'"NodeId":"algo-1","Timestamp":{EPOCH_US // 10**6 + row // 64}.2321954}}\n'
            for row in range(rows)
        )
    )


def write_pickle(path: Path, rows: int) -> None:
    names = [f"layer{number}" for number in range(300)]
    arrays = {
        "unit": [names[row % 300] for row in range(rows)],
        "step": [row // 300 for row in range(rows)],
        **{name: array.array("d", range(rows)) for name in ("delta", "abs", "l2", "mean")},
    }
    path.write_bytes(pickle.dumps({"format": "metricsunits", "version": 1, "tables": {"arrays": arrays}}))


def parse_lines(data: bytes) -> object:
    return json.loads(b"[" + data.strip().replace(b"\n", b",") + b"]")


def seconds(work: Callable[[], object], rounds: int = 1) -> float:
    """The least CPU time of some rounds."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def growth(what: str, small: Callable[[], object], large: Callable[[], object]) -> float:
    few, many = seconds(small, 2), seconds(large)
    what = f"{what}: time per row, {ROWS:,} against {ROWS // FEWER:,}"
    report(what, many / few / FEWER, at_most=1.5, detail=f"{many:.2f} s")
    return many


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large, out = Path(folder, "small"), Path(folder, "large"), Path(folder, "out.json")
        for what, write, parse in (
            ("Chrome trace", write_trace, json.loads),
            ("pipeline JSON", write_pipeline, json.loads),
            ("system metrics", write_system, parse_lines),
            ("results pickle", write_pickle, pickle.loads),
        ):
            write(small, ROWS // FEWER)
            write(large, ROWS)
            ours = growth(f"load {what}", partial(mu.load, small), partial(mu.load, large))
            bare = seconds(partial(parse, large.read_bytes()))
            report(f"load {what}: against the bare parser, which checks nothing", ours / bare)
            if write is write_trace:
                few, many = (
                    partial(mu.export, mu.load(path), "chrome-trace", out) for path in (small, large)
                )
                growth(f"export {what}", few, many)


if __name__ == "__main__":
    main()
