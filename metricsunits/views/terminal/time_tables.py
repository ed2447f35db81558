"""Waits and pipeline figures for a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.table import Table

from metricsunits.analysis.timing.timeline import Chart, lane_labels
from metricsunits.store.schemas import NANOSECONDS
from metricsunits.views.text import console, printable

MAX_LINES = 64


def show_waits(laid_out: Chart) -> None:
    figures, out = laid_out.figures, console()
    lanes = figures["lanes"]
    still_open = f", {figures['open_spans']:,} still open" if figures["open_spans"] else ""
    out.print(
        f"{figures['spans']:,} spans in {len(lanes):,} lane{'s' * (len(lanes) != 1)}, "
        f"from {figures['start_s']:.6g} to {figures['end_s']:.6g} s{still_open}"
    )
    waiting = [
        each for each in zip(lane_labels(lanes), lanes, strict=True) if each[1]["wait_share"] is not None
    ]
    if len(waiting) > MAX_LINES:
        out.print(f"Of {len(waiting):,} lanes that can wait, the {MAX_LINES} that waited most:")
        waiting = sorted(waiting, key=lambda each: -each[1]["wait_share"])[:MAX_LINES]
    for name, lane in waiting:
        out.print(
            f"{printable(name)} waited {lane['wait_share']:.1%} of the time "
            f"({lane['waited_s']:.4g} of {lane['time_s']:.4g} s)"
        )
    for note in laid_out.notes:
        out.print(f"{note}.")


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for number, head in enumerate(heads):
        table.add_column(head, justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _time(value: float) -> str:
    return f"{value:,.6f}".rstrip("0").rstrip(".")


def _iteration_row(name: str, each: dict[str, Any], scale: float = 1.0) -> list[str]:
    rates = f"{each['bubble_rate']:.4f}", f"{each['idle_fraction']:.4f}"
    return [name + " (partial)" * each["partial"], *rates, _time(each["makespan"] * scale)]


def show_pipeline(found: dict[str, Any]) -> None:
    out, unit, iterations = console(), found["time_unit"], found["iterations"]
    busy = zip(map(printable, found["devices"]), map(_time, found["busy"]), strict=True)
    out.print(_table(["device", f"busy ({unit})"], busy), "")
    rows = [_iteration_row(str(each["iteration"]), each) for each in iterations[:MAX_LINES]]
    if plan := found.get("schedule"):
        scale = NANOSECONDS[plan["time_unit"]] / NANOSECONDS[unit]
        rows = [_iteration_row("planned", each, scale) for each in plan["iterations"][:MAX_LINES]] + rows
    out.print(_table(["iteration", "bubble rate", "idle fraction", f"makespan ({unit})"], rows))
    if len(iterations) > MAX_LINES:
        out.print(f"and {len(iterations) - MAX_LINES:,} more iterations, which --json lists")
