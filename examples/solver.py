"""Watch a NumPy solver: Jacobi iteration for the temperature of a plate with one hot edge.

    python examples/solver.py --out runs/solver
    metricsunits summary runs/solver

With `--weight 1.2` the iteration is unstable, and `metricsunits diagnose runs/solver` says so.
"""

import argparse

import numpy as np

import metricsunits as mu


def solve(size: int, weight: float, steps: int, out: str | None) -> None:
    temperature = np.zeros((size, size), np.float32)
    temperature[0] = 100
    state = {"plate.temperature": temperature}
    with mu.watch(state, out=out) as run, np.errstate(over="ignore", invalid="ignore"):
        for step in range(1, steps + 1):  # noqa: B007
            with run.span("sweep"):
                t = temperature
                residual = (t[:-2, 1:-1] + t[2:, 1:-1] + t[1:-1, :-2] + t[1:-1, 2:]) / 4 - t[1:-1, 1:-1]
                t[1:-1, 1:-1] += weight * residual
            state["plate.residual"] = residual  # The mapping is read anew on each step.
            largest = np.abs(residual).max()
            run.step(residual=largest)
            if not largest > 1e-3:
                break
    print(f"largest residual {largest:.2g} after {step} sweeps; recorded in {run.folder}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=32, help="points along each edge")
    parser.add_argument(
        "--weight", type=float, default=0.9, help="share of the residual that a sweep applies"
    )
    parser.add_argument("--steps", type=int, default=5000, help="the most sweeps to make")
    parser.add_argument("--out", help="run folder (default: runs/<date-time>)")
    solve(**vars(parser.parse_args()))
