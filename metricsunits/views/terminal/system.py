"""System use in the terminal."""

from itertools import groupby

from metricsunits.analysis.system.figures import amount, figures_of, title
from metricsunits.analysis.system.series import CORE_PERCENT, NODE_TOTAL, TOTAL, Patterns, choose, unfolded_by
from metricsunits.query.results import Results
from metricsunits.views.terminal.columns import print_columns
from metricsunits.views.text import console, printable


def print_system(results: Results, dimensions: Patterns = None, names: Patterns = None) -> None:
    """A line for each row that the heatmap has."""
    chosen = choose(results, dimensions, names)
    figures, out = figures_of(chosen), console()
    if not chosen.series:
        out.print(printable(chosen.note), soft_wrap=True)
        return
    unfolded, per_node = unfolded_by(chosen)
    lines = []
    for dimension, same in groupby(figures["series"], lambda each: each["dimension"]):
        nodes = {node: list(own) for node, own in groupby(same, lambda each: each["node"])}
        rows = [(NODE_TOTAL, TOTAL, [each for own in nodes.values() for each in own])] * (len(nodes) > 1)
        for node, own in nodes.items() if dimension in per_node or len(nodes) == 1 else ():
            rows += [(node, TOTAL, own)] * (len(own) > 1)
            rows += [(node, each["name"], [each]) for each in own if dimension in unfolded or len(own) == 1]
        unit = figures["units"][dimension]
        for number, (node, name, members) in enumerate(rows):
            mean = members[0]["mean"] if len(members) == 1 else figures["totals"][node][dimension]
            numbers = mean, min(each["min"] for each in members), max(each["max"] for each in members)
            heading = f"{dimension} ({unit})" if unit == CORE_PERCENT else title(dimension)
            texts = ["" if number else heading, node, "" if name == dimension else name]
            lines.append(texts + [amount(each, "%" if unit == CORE_PERCENT else unit) for each in numbers])
    print_columns(out, ["dimension", "node", "name", "mean", "lowest", "highest"], lines, left=3)
    if not chosen.by_name:
        out.print("\n--dimensions and --names show what a total holds, such as --names cpu.", style="dim")
