"""Arguments and output that several commands share."""

import json
import math
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from metricsunits.errors import UsageError

Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Run folders or files to read; several merge.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print strict JSON alone on standard output.")]
Picture = Annotated[
    Path, typer.Option("-o", "--output", metavar="FILE", help="The picture to write: .svg, .png or .pdf.")
]
Steps = Annotated[
    str | None, typer.Option(metavar="FIRST:LAST", help="Only these steps, both included; or one step.")
]
TimeUnit = Annotated[
    str | None,
    typer.Option(
        metavar="ns|us|ms|s", help="The unit of times in pipeline JSON, if not its variant's usual."
    ),
]
Slowdown = Annotated[
    float, typer.Option(metavar="SHARE", help="A slowdown by no more than this share passes.")
]
MinMs = Annotated[
    float, typer.Option(metavar="MS", help="A slowdown by no more milliseconds than this passes.")
]


def parse_steps(text: str | None) -> tuple[int | None, int | None] | None:
    """The first and last step of `--steps`; None leaves that side open."""
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,18})?(?:([:-])([0-9]{1,18})?)?", text.replace(" ", ""))
    if not match or not (match[1] or match[3]):
        raise UsageError(f"--steps takes FIRST:LAST, FIRST:, :LAST or one step, not {text!r}")
    first, last = (None if bound is None else int(bound) for bound in (match[1], match[3]))
    return first, last if match[2] else first


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def print_json(figures: Any) -> None:
    """Print plain values as JSON, with non-finite numbers as the strings NaN, Infinity and -Infinity."""
    print(json.dumps(_strict(figures), indent=1, allow_nan=False))


def plot_group(app: typer.Typer) -> typer.Typer:
    """The command `plot`, to which each picture's module adds itself."""
    for group in app.registered_groups:
        if group.name == "plot" and group.typer_instance:
            return group.typer_instance
    plot = typer.Typer(help="Draw a picture of a run.", rich_markup_mode=None)
    app.add_typer(plot, name="plot")
    return plot
