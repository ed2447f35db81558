"""`metricsunits graph`."""

from pathlib import Path
from typing import Annotated

from metricsunits.cli.commands import app
from metricsunits.cli.common import Set, WorkflowFile, output_option, parameters


@app.command()
def graph(
    file: WorkflowFile,
    output: Annotated[Path, output_option("PICTURE", "The file to write: .svg, .png, .pdf or .dot.")],
    assignments: Set = None,
) -> None:
    """Draw a workflow's units, links and gates. It is built, but not run."""
    from metricsunits.cluster.shipping.source import WorkflowSource

    WorkflowSource.of(file).build(parameters(assignments)).workflow.generate_graph(output)
