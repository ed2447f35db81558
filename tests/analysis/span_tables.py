"""Results made of a few spans, for the tests of timelines and pipelines."""

import metricsunits as mu

EPOCH = 1_800_000_000 * 10**9


def span(kind, start, end, **columns):
    """A row; `start` and `end` are in milliseconds."""
    times = {"start_ns": start, "end_ns": end}
    times = {key: None if ms is None else EPOCH + round(ms * 10**6) for key, ms in times.items()}
    return {"slave": "local", "lane": "main", "name": kind, "kind": kind, **times, **columns}


def results_of(rows):
    names = dict.fromkeys(name for row in rows for name in row)
    return mu.Results({"spans": {name: [row.get(name) for row in rows] for name in names}})


def gpipe(stages, microbatches, *, at=0, place="slave", **columns):
    """All forwards, all backwards and the optimizer, a millisecond each."""
    turn = microbatches + stages - 1
    rows = []
    for stage in range(stages):
        where = {place: f"stage{stage}", **columns}
        back = at + turn + stages - 1 - stage
        for number in range(microbatches):
            rows.append(span("F", at + stage + number, at + stage + number + 1, minibatch=number, **where))
            rows.append(span("B", back + number, back + number + 1, minibatch=number, **where))
        rows.append(span("Optimizer", back + microbatches, back + microbatches + 1, **where))
    return rows
