"""`python -m benchmarks.zoo`: how often `diagnose` names the right rule and place, and how often it cries wolf.

The thresholds were set on seeds below 100. Figures to report come from the others.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import report
from benchmarks.zoo.recording import record
from benchmarks.zoo.scoring import score


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[110])
    parser.add_argument(
        "--quick", action="store_true", help="only the subset that the tests run, on a simulated clock"
    )
    parser.add_argument("--only", nargs="+", default=[], metavar="CASE", help="only the cases of these names")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="keep the runs there; a seed found there is only scored"
    )
    parser.add_argument("--verbose", action="store_true", help="print every warning")
    options = parser.parse_args()
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        for seed in options.seeds:
            if not (folder / str(seed)).exists():
                record(folder, seed, quick=options.quick, only=options.only)
            verdicts += score(folder / str(seed))
    for verdict in verdicts:
        if options.verbose or not verdict.right or verdict.warnings[1:]:
            label = "ok" if verdict.right else "MISSED" if verdict.expected else "FALSE ALARM"
            print(label, verdict.name, "" if verdict.right else verdict.expected or "")
            for finding in verdict.warnings:
                print(f"    {finding['rule']}: {finding['message']}")
    faults = [each for each in verdicts if each.expected]
    healthy = [each for each in verdicts if not each.expected]
    right, alarms = sum(each.right for each in faults), sum(not each.right for each in healthy)
    if faults:
        alone = sum(each.right and not each.warnings[1:] for each in faults)
        detail = f"{right} of {len(faults)}, and {alone} with no other warning"
        report(
            "faults with the right rule and place", 100 * right / len(faults), "%", at_least=90, detail=detail
        )
    report("healthy runs with a warning", alarms, "", at_most=0, detail=f"of {len(healthy)}")
    return int(right < 0.9 * len(faults) or alarms > 0)


if __name__ == "__main__":
    sys.exit(main())
