"""Tables of a made-up healthy training, which a test then spoils."""

import numpy as np
import pyarrow as pa

import metricsunits as mu

MS = 1_000_000
UNITS = ("embed", "encoder.3", "head")
NAN, INF = float("nan"), float("inf")


def table(rows):
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in names})


class Run:
    """Lists of rows as `watch` would record them."""

    def __init__(self, steps=100, slaves=("local",), seed=0):
        rng = np.random.default_rng(seed)
        self.arrays, self.scalars, self.tensors, self.updates = [], [], [], []
        placement = "replicated" if slaves[1:] else "local"
        names = [(unit, attr) for unit in UNITS for attr in ("weight", "bias")]
        for slave in slaves:
            for unit, attr in names:
                facts = {"role": "parameter", "dtype": "float32", "trainable": True, "optimized": True}
                self.tensors.append(
                    {"slave": slave, "step": 0, "unit": unit, "attr": attr, **facts, "placement": placement}
                )
        for step in range(1, steps + 1):
            noise = rng.lognormal(0, 0.2, (len(names), 2))
            for slave in slaves:
                row = {"slave": slave, "step": step}
                counts = {"size": 100, "zeros": 0, "nans": 0, "infs": 0}
                for (unit, attr), (one, other) in zip(names, noise, strict=True):
                    same = {**row, **counts, "unit": unit, "checksum": step}
                    self.arrays.append({**same, "attr": f"{attr}.grad", "l2": one, "abs": 8 * one})
                    changes = {"delta_l2": other / 100, "delta": other / 12, "unchanged": 0}
                    self.arrays.append({**same, "attr": attr, "l2": 5.0, "abs": 40.0, **changes})
                self.scalars.append(
                    {**row, "name": "loss", "value": (0.3 + 2 * 0.97**step) * rng.lognormal(0, 0.05)}
                )
                self.updates.append({**row, "stepped": True, "skipped": False, "lr": 1e-3})

    def set(self, name, where, **values):
        """In the rows that match `where`, set columns to values, or to functions of the row."""
        hit = False
        for row in getattr(self, name):
            if all(
                row.get(key) in (want if isinstance(want, list | range) else [want])
                for key, want in where.items()
            ):
                row.update({key: value(row) if callable(value) else value for key, value in values.items()})
                hit = True
        assert hit
        return self

    def spoil(self, **where):
        return self.set("arrays", where, nans=1, l2=NAN, abs=NAN)

    def drop(self, name, test):
        setattr(self, name, [row for row in getattr(self, name) if not test(row)])
        return self

    def results(self, **options):
        names = ("arrays", "scalars", "tensors", "updates")
        return mu.Results(
            {name: table(getattr(self, name)) for name in names if getattr(self, name)}, **options
        )


def veles(**curves):
    """Only `delta` and `abs`, a pair of lists for each unit."""
    rows = [
        {"unit": unit, "attr": "weights", "step": step, "delta": float(delta), "abs": float(size)}
        for unit, (deltas, sizes) in curves.items()
        for step, (delta, size) in enumerate(zip(deltas, sizes, strict=True), 1)
    ]
    return mu.Results({"arrays": table(rows)})


def lockstep(load, forward, steps=40, ranks=2, backward="backward", unspanned=lambda rank, step: 0):
    """Ranks that meet at the end of `backward`. The arguments give milliseconds by rank and step."""
    rows, now = [], 0
    for step in range(1, steps + 1):
        marks = [
            now
            + (np.cumsum([0, load(rank, step), forward(rank, step), unspanned(rank, step)]) * MS).astype(int)
            for rank in range(ranks)
        ]
        end = int(max(each[-1] for each in marks)) + 10 * MS
        for rank, (start, loaded, forwarded, ready) in enumerate(marks):
            for name, kind, first, last in (
                ("wait", "wait", start, loaded),
                ("forward", "span", loaded, forwarded),
                (backward, "span", ready, end),
                ("step", "step", start, end),
            ):
                place = {"slave": f"rank{rank}", "step": step, "lane": "main"}
                rows.append(
                    {**place, "name": name, "kind": kind, "start_ns": int(first), "end_ns": int(last)}
                )
        now = end
    return mu.Results({"spans": table(rows)})


def samples(*series):
    """Each series is a node, a dimension, a name and one value a second."""
    rows = [
        {"node": node, "dimension": dimension, "name": name, "value": float(value), "time_ns": second * 10**9}
        for node, dimension, name, values in series
        for second, value in enumerate(values)
    ]
    return mu.Results({"system": table(rows)})


def findings(run, thresholds=None):
    return mu.diagnose(run.results() if isinstance(run, Run) else run, thresholds)["findings"]


def only(run, thresholds=None):
    found = findings(run, thresholds)
    assert len(found) == 1, [each["message"] for each in found]
    return found[0]


def place(finding):
    return tuple(finding[key] for key in ("rule", "slave", "unit", "attr", "step"))
