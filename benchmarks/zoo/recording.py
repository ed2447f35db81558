"""Running the cases: many to a process, because starting PyTorch takes longer than most of them."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

EXPECTED = "expected.json"
_ROOT = Path(__file__).resolve().parents[2]


def record(folder: Path, seed: int, *, quick: bool = False, only: Sequence[str] = ()) -> None:
    """Write each run of one seed into `folder`/`seed`/CASE-MODEL-OPTIMIZER."""
    for ranks in (1, 2):
        with tempfile.TemporaryDirectory() as scratch:
            job = {
                "folder": str(folder.resolve()),
                "seed": seed,
                "quick": quick,
                "only": list(only),
                "ranks": ranks,
            }
            env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
            command = [sys.executable, "-m", __name__, json.dumps(job), scratch]
            with open(Path(scratch, "log"), "w+") as log:
                workers = [
                    subprocess.Popen([*command, str(rank)], cwd=_ROOT, env=env, stderr=log)
                    for rank in range(ranks)
                ]
                try:
                    for worker in workers:
                        worker.wait(1800)
                finally:
                    for worker in workers:
                        worker.kill()
                        worker.wait()
                if not Path(scratch, "done").exists():
                    log.seek(0)
                    raise RuntimeError(f"the cases on {ranks} ranks stopped early:\n{log.read()}")


def _plan(seed: int, quick: bool, only: list[str], ranks: int) -> Iterator[tuple]:
    """Successive seeds take each case through all its combinations of model and optimizer."""
    from benchmarks.zoo import cases, faults, healthy  # noqa: F401 - importing them registers their cases.

    for case in sorted(cases.CASES, key=lambda case: case.fatal):
        if case.ranks == ranks and (case.quick or not quick) and (case.name in only or not only):
            combinations = list(itertools.product(case.optimizers, case.models))
            offset = zlib.crc32(case.name.encode()) + seed * case.variants
            for number in range(1 if quick else case.variants):
                yield case, *combinations[(offset + number) % len(combinations)]


def _work(scratch: Path, rank: int, folder: str, seed: int, quick: bool, only: list[str], ranks: int) -> None:
    import torch.distributed

    from benchmarks.zoo.training import Training

    if ranks > 1:
        torch.distributed.init_process_group("gloo", f"file://{scratch}/store", rank=rank, world_size=ranks)
    for case, optimizer, model in _plan(seed, quick, only, ranks):
        out = Path(folder, str(seed), f"{case.name}-{model}-{optimizer}")
        if ranks > 1:
            torch.distributed.barrier()
        training = Training(model, optimizer, f"{seed} {out.name}", rank, ranks, simulated=quick)
        expected = case.plant(training)
        if rank == 0:
            out.mkdir(parents=True)
            (out / EXPECTED).write_text(json.dumps(expected))
        if case.fatal:
            (scratch / "done").touch()
        if ranks > 1:
            torch.distributed.barrier()
        training.run(out)
    (scratch / "done").touch()


if __name__ == "__main__":
    _work(Path(sys.argv[2]), int(sys.argv[3]), **json.loads(sys.argv[1]))
