"""Find each array's largest change in a results pickle, with the standard library alone.

python examples/read_pickle.py runs/demo-.../results.pickle

`pickle.load` runs whatever a file asks for, so open only your own files this way; `mu.load` never does.
"""

import math
import pickle
import sys


def largest_changes(arrays):
    """For each array, the row with the largest `delta`, or the first in which that is not finite."""
    largest = {}
    for values in zip(*arrays.values(), strict=True):
        row = dict(zip(arrays, values, strict=True))
        if row["delta"] is None:  # From ArrayStats, which keeps no copy to compare with.
            continue
        name = f"{row['unit']}.{row['attr']}"
        record = largest.setdefault(name, row)["delta"]
        if math.isfinite(record) and not row["delta"] <= record:
            largest[name] = row
    return largest


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python read_pickle.py RESULTS.PICKLE")
    with open(sys.argv[1], "rb") as file:
        results = pickle.load(file)
    for name, row in largest_changes(results["tables"]["arrays"]).items():
        print(f"{name} changed most at step {row['step']} on {row['slave']}: by {row['delta']:.4g}")
