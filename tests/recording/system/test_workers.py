import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import metricsunits as mu
from metricsunits.recording.system.workers import Workers
from tests.recording.system.support import Bench, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
MB, PAGE, TICKS = 1 << 20, os.sysconf("SC_PAGE_SIZE"), os.sysconf("SC_CLK_TCK")
WORKER = "pt_data_worker"


def process(root, pid, parent, command=WORKER, *, held=100, share=10, cpu=0, environ=""):
    """Of its `held` anonymous MB, its `share` is what is left when shared pages are split."""
    files = {
        "stat": f"{pid} ({command}) S {parent} {'0 ' * 9}{cpu * TICKS} 0 {'0 ' * 6}{pid} 0",
        "statm": f"0 {(held + 500) * MB // PAGE} {500 * MB // PAGE} 0",
        "smaps_rollup": f"[rollup]\nPss_Anon: {share << 10} kB\nPrivate_Dirty: 0 kB\nAnonymous: {held << 10} kB",
        "environ": f"A=1\0{environ}\0",
    }
    write(root / f"proc/{pid}", files)


def bench_of(root, pid=10, walk_seconds=0.0):
    notes, times = [], count(step=walk_seconds)
    probe = Workers(root, pid, lambda: "r", lambda table, row: notes.append(row), lambda: next(times))
    return Bench(probe), notes


def memory(rows):
    return {name: value / MB for (dimension, name), value in rows.items() if dimension == "WorkerMemory"}


def test_workers_are_found_at_any_depth_and_strangers_and_other_ranks_are_not(tmp_path):
    process(tmp_path, 10, 1, "python")
    bench, notes = bench_of(tmp_path)
    process(tmp_path, 11, 10, "a) (server", share=3)
    process(tmp_path, 12, 11, share=20, cpu=1)
    process(tmp_path, 13, 10, share=30)
    process(tmp_path, 14, 10, "ffmpeg", share=4)
    process(tmp_path, 15, 1)
    process(tmp_path, 16, 10, "python", environ="LOCAL_RANK=1")
    process(tmp_path, 17, 16)
    rows = bench.next()
    assert memory(rows) == {"r worker 0": 20, "r worker 1": 30, "r children": 7}
    assert (rows["WorkerCPU", "r worker 0"], bench.next()["WorkerCPU", "r worker 0"]) == (50, 0)
    for pid in (11, 12, 13, 14):
        shutil.rmtree(tmp_path / f"proc/{pid}")
    process(tmp_path, 18, 10)
    assert (memory(bench.next()), bench.warnings) == ({"r worker 0": 10}, [])
    assert [(row["name"][-1], row["pid"]) for row in notes] == [("0", 12), ("1", 13), ("0", 18)]


def test_a_helper_of_ours_is_left_out_even_if_it_was_met_before_its_exec(tmp_path):
    process(tmp_path, 10, 1, "python")
    bench, _ = bench_of(tmp_path)
    process(tmp_path, 11, 10, "python", share=3, environ="METRICSUNITS_HELPER=1")
    process(tmp_path, 12, 10, "python", share=4)
    assert memory(bench.next()) == {"r children": 4}
    process(tmp_path, 12, 10, "python", share=4, environ="METRICSUNITS_HELPER=1")
    assert memory(bench.next()) == {}


def test_a_costly_look_at_the_shared_pages_is_rare_and_allocations_show_meanwhile(tmp_path):
    for pid, parent in (10, 1), (11, 10), (12, 10):
        process(tmp_path, pid, parent)
    bench, _ = bench_of(tmp_path, walk_seconds=0.23)
    assert memory(bench.next()) == {"r worker 0": 10, "r worker 1": 10}
    process(tmp_path, 12, 10, held=140, share=80)  # It allocated 40 MB, and copied some that it had shared.
    seen = [memory(bench.next())["r worker 1"] for _ in range(30)]
    assert set(seen[:10]) == {50} and seen[-1] == 80


FAMILY = """
import mmap, os, sys
inherited = b"x" * (200 << 20)
file = open(sys.argv[1], "rb")
for leak in (0, 0, 60 << 20):
    if not os.fork():
        kept, mapped = b"y" * leak, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        mapped.find(b"?"), inherited.find(b"?")
        open("/proc/self/comm", "w").write("pt_data_worker")
        break
else:
    sys.stdin.read(), sys.exit()
os.write(1, b"!"), sys.stdin.read()
"""


def test_pages_that_real_workers_share_count_once_and_mapped_files_not_at_all(tmp_path):
    (tmp_path / "data").write_bytes(bytes(50 * MB))
    command = [sys.executable, "-S", "-c", FAMILY, tmp_path / "data"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.read(3) == b"!!!"
        sizes = memory(bench_of(Path("/"), parent.pid)[0].next())
    assert list(sizes.values()) == pytest.approx([50, 50, 110], abs=6)


class Leaky:
    def __init__(self):
        self.kept = []

    def __len__(self):
        return 48

    def __getitem__(self, index):
        self.kept.append(np.ones(1_000_000 * (index % 2)))
        return os.getpid()


@pytest.mark.parametrize("start", ["fork", "forkserver"])
def test_a_leak_in_one_worker_of_a_real_loader_is_named(tmp_path, clock, start):
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(Leaky(), num_workers=2, multiprocessing_context=start)
    with mu.watch({}, out=tmp_path) as run:
        for pid in loader:
            last = int(pid)  # The last index is odd, as are all of the worker that leaks.
            clock.sleep(1)
            run.step()
    (found,) = [each for each in mu.diagnose(run.results)["findings"] if each["rule"] == "memory-growth"]
    assert (found["slave"], found["figures"]["pid"]) == ("local", last)
    assert found["figures"]["per_second"] == pytest.approx(4e6, rel=0.3)
    assert f"pid {last}" in found["message"]
