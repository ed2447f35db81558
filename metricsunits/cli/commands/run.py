"""`run`, `master`, `slave` and `keygen`."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from metricsunits.cli.commands import app
from metricsunits.cli.common import NoPickle, Set, Texts, WorkflowFile, parameters, repeated_option
from metricsunits.cluster.protocol import Settings
from metricsunits.errors import first_line
from metricsunits.views.text import printable

Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder.  [default: runs/<date-time>]")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from the last snapshot in --out.")]
JobTimeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Drop a slave whose job takes longer.")
]
HeartbeatTimeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="Drop a slave that is silent for longer.")
]
SnapshotInterval = Annotated[float, typer.Option(metavar="SECONDS", help="The time between snapshots.")]
Name = Annotated[str | None, typer.Option(metavar="TEXT", help="The run's name.  [default: its folder's]")]
Tags = Annotated[Texts, repeated_option("--tag", "TEXT", "A tag to find the run by")]
KeyFile = Annotated[Path, typer.Option("--key", metavar="KEY", help="The file that keygen wrote.")]


def _on_sigterm(handler: Callable[[int, Any], object]) -> None:
    """For this process alone: a unit's forked children, such as a Pool's, must still die of it."""
    owner = os.getpid()

    def handle(number: int, frame: Any) -> None:
        if os.getpid() == owner:
            handler(number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

    signal.signal(signal.SIGTERM, handle)


def _execute(
    file: Path,
    assignments: Texts,
    out: Path | None,
    resume: bool,
    settings: Settings,
    name: str | None,
    tags: Texts,
    no_pickle: bool,
    make_transport: Callable[[], Any],
) -> None:
    from metricsunits.cluster.driver import Controls
    from metricsunits.cluster.running import Plan
    from metricsunits.cluster.shipping.source import WorkflowSource
    from metricsunits.recording.manifest import Manifest
    from metricsunits.store.journal.layout import default_folder
    from metricsunits.views.terminal.progress import JobProgress

    manifest = Manifest.of("run", name, None, tags)
    plan = Plan(
        WorkflowSource.of(file),
        parameters(assignments),
        out or default_folder,
        resume,
        settings,
        manifest,
        pickle=not no_pickle,
    )
    try:
        with JobProgress() as progress:
            controls = Controls(progress)
            _on_sigterm(controls.terminate)
            results = plan.execute(make_transport(), controls)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if plan.folder:
            print(f"recorded in {printable(plan.folder)}", file=sys.stderr)

    try:
        from metricsunits.views.terminal.summary import print_closing_summary

        print_closing_summary(results, plan.folder)
    except Exception as error:  # The run has succeeded, and is on record.
        logging.getLogger(__name__).warning(
            "the run is complete, but its summary failed (%s)", first_line(error)
        )


@app.command()
def run(
    file: WorkflowFile,
    slaves: Annotated[int, typer.Option(metavar="N", help="Run the jobs on N local processes.")] = 0,
    dask: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the jobs on Dask's workers.")
    ] = None,
    out: Out = None,
    assignments: Set = None,
    resume: Resume = False,
    job_timeout: JobTimeout = None,
    heartbeat_timeout: HeartbeatTimeout = Settings.heartbeat_timeout,
    snapshot_interval: SnapshotInterval = Settings.snapshot_interval,
    name: Name = None,
    tags: Tags = None,
    no_pickle: NoPickle = False,
) -> None:
    """Run a workflow: standalone, on local slaves or on Dask."""
    from metricsunits.cluster.running import choose_transport

    settings = Settings(job_timeout, heartbeat_timeout, snapshot_interval)
    _execute(
        file,
        assignments,
        out,
        resume,
        settings,
        name,
        tags,
        no_pickle,
        lambda: choose_transport(slaves, dask, settings),
    )


@app.command()
def master(
    file: WorkflowFile,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where slaves connect; port 0 picks one.")],
    key: KeyFile,
    out: Out = None,
    assignments: Set = None,
    resume: Resume = False,
    job_timeout: JobTimeout = None,
    heartbeat_timeout: HeartbeatTimeout = Settings.heartbeat_timeout,
    snapshot_interval: SnapshotInterval = Settings.snapshot_interval,
    name: Name = None,
    tags: Tags = None,
    no_pickle: NoPickle = False,
) -> None:
    """Hand out a workflow's jobs to slaves on other hosts."""
    from metricsunits.cluster.transports.keys import Key
    from metricsunits.cluster.transports.listener import Listener

    settings = Settings(job_timeout, heartbeat_timeout, snapshot_interval)
    _execute(
        file, assignments, out, resume, settings, name, tags, no_pickle, lambda: Listener(listen, Key(key))
    )


@app.command()
def slave(
    file: WorkflowFile,
    address: Annotated[str, typer.Option("--master", metavar="HOST:PORT", help="Where the master listens.")],
    key: KeyFile,
    patience: Annotated[
        float, typer.Option(metavar="SECONDS", help="Exit after so long without a master.")
    ] = 60,
) -> None:
    """Do a master's jobs, with the master's parameters."""
    from metricsunits.cluster.transports.remote import serve_master

    signal.signal(signal.SIGINT, signal.default_int_handler)
    _on_sigterm(signal.default_int_handler)
    serve_master(file, address, key, patience)


@app.command()
def keygen(key: Annotated[Path, typer.Argument(metavar="KEY", help="The file to create.")]) -> None:
    """Make the key that a master and its slaves share."""
    from metricsunits.cluster.transports.keys import write_key

    write_key(key)
    print(f"wrote {printable(key)}; whoever holds it can run code on the master and on every slave")
