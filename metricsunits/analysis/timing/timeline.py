"""Where the time went: lanes of boxes, and the share of each lane's time that was spent waiting."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricsunits.analysis.timing import intervals
from metricsunits.analysis.timing.boxes import Boxes, stack, thin
from metricsunits.analysis.timing.crowds import crowded_spans
from metricsunits.analysis.timing.intervals import Spans, Time, extents, read_spans, unions, window
from metricsunits.errors import UsageError
from metricsunits.query.grouping import members
from metricsunits.query.results import Results, require_results
from metricsunits.words import listing, natural

MAX_LANES = 48
MAX_DEPTH = 8
MAX_ROWS = 72
MAX_COLOURS = 12
OTHER = "other"

# These kinds say nothing of what a span did, so its name picks the colour.
_COLOURED_BY_NAME = ("unit", "span", "")


@dataclass(frozen=True)
class Lane:
    """Rows `first_row` to `first_row + rows - 1`, from the top. Nested spans lie in the lower ones."""

    slave: str
    name: str
    label: str
    first_row: int
    rows: int
    wait_share: float | None


@dataclass(frozen=True)
class Chart:
    """A timeline that is ready to draw. Times are nanoseconds since the run's first span.

    `boxes.span` points into `spans`, and `boxes.colour` into `colours`, which are names for a legend.
    `figures` holds plain values about all lanes, drawn or not; `notes` says what was left out.
    """

    lanes: list[Lane]
    boxes: Boxes
    spans: Spans
    colours: list[str]
    start: int
    end: int
    figures: dict[str, Any]
    notes: list[str]


def chart(
    results: Results,
    *,
    start: Time = None,
    end: Time = None,
    steps: tuple[int | None, int | None] | None = None,
    slaves: Sequence[str] | None = None,
    columns: int = 500,
) -> Chart:
    """Lay out the spans of `slaves` in `steps` (first and last) between `start` and `end` (seconds).

    Spans narrower than one of `columns` are merged where they crowd. Raises `UsageError` if none is left.
    """
    if intervals.span_count(require_results(results)) > intervals.HELD_SPANS:
        spans, every = crowded_spans(results, start, end, steps, slaves)
    else:
        spans, every = _all_spans(results), 1
    spans = _chosen(spans, steps, slaves)
    low, high = window(spans, start, end, "s")
    spans = spans.clipped(low, high)
    spans = spans.with_columns(track=_tracks(spans))
    figures = _lane_figures(spans)
    lanes, drawn, notes = _arrange(spans, figures)
    notes += [f"short spans are drawn, and all figures estimated, from one step in {every}"] * (every > 1)
    colour, colours = _colours(drawn)
    drawn = drawn.with_columns(colour=colour)
    waiting = [lane for lane in figures if lane["wait_share"] is not None]
    waited, time = (sum(lane[key] for lane in waiting) for key in ("waited_s", "time_s"))
    whole = {
        "start_s": low / 1e9,
        "end_s": high / 1e9,
        "spans": int(spans["weight"].sum()),
        "open_spans": int(spans["open"].sum()),
        "wait_share": _share(waited, time),
        "lanes": figures,
    }
    return Chart(lanes, thin(drawn, low, high, columns), drawn, colours, low, high, whole, notes)


def _all_spans(results: Results) -> Spans:
    spans = read_spans(results)
    # PyTorch's profiler records its own lifetime, which would stretch the axis far past the work.
    if (envelope := spans.has("kind", "Trace")).any() and not envelope.all():
        spans = spans.where(~envelope)
    if not len(spans):
        raise UsageError("there are no spans here; record them with a Timeline, watch or time_loader")
    return spans.with_columns(weight=np.ones(len(spans), np.int8)).shifted(-int(spans["start"].min()))


def _chosen(spans: Spans, steps: tuple[int | None, int | None] | None, slaves: Sequence[str] | None) -> Spans:
    if slaves:
        slaves = [slaves] if isinstance(slaves, str) else slaves
        known = sorted((spans.words["slave"][code] for code in np.unique(spans["slave"])), key=natural)
        if unknown := [slave for slave in slaves if slave not in known]:
            some = listing(known, 20, verbatim=True)
            raise UsageError(f"slave {unknown[0]!r} has no spans; these have: {some}")
        spans = spans.where(spans.has("slave", *slaves))
    if steps is None:
        return spans
    if not isinstance(steps, tuple | list) or len(steps) != 2:
        raise UsageError(f"steps must be a pair (first, last), not {steps!r}")
    first, last = steps
    step = spans["step"]
    inside = (step >= max(first or 0, 0)) & (last is None or step <= last)
    if not inside.any():
        have = f"steps {step[step >= 0].min()} to {step.max()}" if step.max() >= 0 else "no step numbers"
        raise UsageError(f"no span lies in those steps; the spans have {have}")
    return spans.where(inside)


def _tracks(spans: Spans) -> np.ndarray:
    """Each span's lane, from the top: by slave and name, then loaders as they appear, then the model."""
    group = spans.group("slave", "lane")
    firsts = np.unique(group, return_index=True)[1]

    def place(row: int) -> tuple[Any, ...]:
        lane = spans.word("lane", row)
        loads = row if spans.word("kind", row) == "load" else -1
        return natural(spans.word("slave", row)), lane == "model", loads, lane != "main", natural(lane)

    return np.argsort(group[sorted(firsts, key=place)])[group]


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _lane_figures(spans: Spans) -> list[dict[str, Any]]:
    start, end, track = spans["start"], spans["end"], spans["track"]
    firsts, counts = np.unique(track, return_index=True)[1], np.bincount(track, spans["weight"])
    lanes, every = len(firsts), int(spans["weight"].max())

    def covered(chosen: np.ndarray) -> np.ndarray:
        """What only a sample covers counts for the steps that were left out, too."""
        alone = chosen & (spans["weight"] == 1)
        sure = unions(start[alone], end[alone], track[alone], lanes)
        return (
            sure
            if every == 1
            else sure + every * (unions(start[chosen], end[chosen], track[chosen], lanes) - sure)
        )

    waits = spans.has("kind", "wait") | spans.derive("name", intervals.is_profiler_wait)
    waited = covered(waits)
    busy = covered(np.ones(len(spans), bool)) - waited
    can_wait = np.bincount(track[waits | spans.has("kind", "step")], minlength=lanes) > 0
    # The time between two attempts belongs to neither.
    stretch = spans.group("track", "attempt")
    first, last = extents(start, end, stretch, stretch.max() + 1)
    time = np.bincount(track[np.unique(stretch, return_index=True)[1]], last - first)
    return [
        {
            "slave": spans.word("slave", row),
            "lane": spans.word("lane", row),
            "spans": int(counts[lane]),
            "time_s": float(time[lane] / 1e9),
            "busy_s": float(busy[lane] / 1e9),
            "waited_s": float(waited[lane] / 1e9),
            "wait_share": _share(float(waited[lane]), float(time[lane])) if can_wait[lane] else None,
        }
        for lane, row in enumerate(firsts)
    ]


def _arrange(spans: Spans, figures: list[dict[str, Any]]) -> tuple[list[Lane], Spans, list[str]]:
    """The lanes that fit, their spans with a `row` each, and what did not fit."""
    notes = []
    by_weight = sorted(
        range(len(figures)), key=lambda lane: (figures[lane]["wait_share"] is None, -figures[lane]["busy_s"])
    )
    kept = sorted(by_weight[:MAX_LANES])
    if len(kept) < len(figures):
        notes.append(f"{len(figures) - len(kept):,} of {len(figures):,} lanes are not drawn")
        spans = spans.where(np.isin(spans["track"], kept))
    lane = np.searchsorted(kept, spans["track"])
    depth = np.zeros(len(spans), np.int64)
    for rows in members(lane):
        # An open span outlasts what ended, or began, at the last moment on record.
        depth[rows] = stack(spans["start"][rows], spans["end"][rows] + spans["open"][rows])
    needed = extents(depth, depth + 1, lane, len(kept))[1]
    deepest = next(most for most in range(MAX_DEPTH, 0, -1) if np.minimum(needed, most).sum() <= MAX_ROWS)
    if hidden := int((depth >= deepest).sum()):
        notes.append(f"{hidden:,} spans nested more than {deepest} deep are not drawn")
    heights = np.minimum(needed, deepest)
    tops = np.cumsum(heights) - heights
    shown = [figures[number] for number in kept]
    lanes = [
        Lane(each["slave"], each["lane"], label, int(top), int(height), each["wait_share"])
        for each, label, top, height in zip(shown, lane_labels(shown), tops, heights, strict=True)
    ]
    return lanes, spans.with_columns(row=tops[lane] + depth).where(depth < deepest), notes


def lane_labels(lanes: Sequence[dict[str, Any]]) -> list[str]:
    """Names that tell `lanes` apart, with nothing in them that all share."""
    parts = [part for part in ("slave", "lane") if len({lane[part] for lane in lanes}) > 1]
    if not parts:
        parts = ["lane"] if all(lane["slave"] == "local" for lane in lanes) else ["slave", "lane"]
    return [" · ".join(lane[part] for part in parts if lane[part]) for lane in lanes]


def _colours(spans: Spans) -> tuple[np.ndarray, list[str]]:
    """Each span's colour and the colours' names: the kinds or names that took most time, and `OTHER`."""
    words = [*spans.words["kind"], *spans.words["name"]]
    known: dict[str, int] = {}
    same = np.array([known.setdefault(word or OTHER, len(known)) for word in words])
    by_name = spans.has("kind", *_COLOURED_BY_NAME)
    code = same[np.where(by_name, spans["name"] + len(spans.words["kind"]), spans["kind"])]
    time = np.bincount(code, spans["end"] - spans["start"] + 1, len(known))
    if "wait" in known and time[known["wait"]]:
        time[known["wait"]] = np.inf
    names = list(known)
    longest = [
        each for each in np.argsort(-time, kind="stable")[:MAX_COLOURS] if time[each] and names[each] != OTHER
    ]
    colour_of = np.full(len(known), len(longest))
    colour_of[longest] = range(len(longest))
    colour = colour_of[code]
    return colour, [names[each] for each in longest] + [OTHER] * int(colour.max() == len(longest))
