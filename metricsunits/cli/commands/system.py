"""`metricsunits system`."""

import metricsunits as mu
from metricsunits.cli.commands import app
from metricsunits.cli.common import AsJson, Dimensions, Names, Paths, Slaves, Steps, opened, print_json


@app.command()
def system(
    paths: Paths,
    dimensions: Dimensions = None,
    names: Names = None,
    steps: Steps = None,
    slaves: Slaves = None,
    as_json: AsJson = False,
) -> None:
    """Show how busy each node's CPUs, GPUs, memory, disks and network were."""
    from metricsunits.views.terminal.system import print_system

    results = opened(paths, steps, slaves)
    if as_json:
        print_json(mu.system(results, dimensions, names))
    else:
        print_system(results, dimensions, names)
