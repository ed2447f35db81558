"""Arguments and output that several commands share."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Run folders or files to read; several merge.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print strict JSON alone on standard output.")]
Picture = Annotated[
    Path, typer.Option("-o", "--output", metavar="FILE", help="The picture to write: .svg, .png or .pdf.")
]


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
