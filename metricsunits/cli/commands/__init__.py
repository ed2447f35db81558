"""One module per command or group of commands, which it adds with `@app.command()` or `@plot.command()`.

All are imported for `--help`, so they reach the package's heavy parts through `mu`, whose names load on first
use, or import them inside their functions.
"""

import typer

# Plain help, because drawing it with Rich would double the time that --help takes.
app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
plot = typer.Typer(help="Draw a picture of a run.", rich_markup_mode=None)
