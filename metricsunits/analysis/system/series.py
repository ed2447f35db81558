"""The `system` table as series in time order, with each host counted once, and the choice among them."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from metricsunits.analysis.arrays.curves import natural
from metricsunits.errors import UsageError
from metricsunits.query.attempts import current
from metricsunits.query.results import Results, require_results
from metricsunits.words import listing

Patterns: TypeAlias = "str | Iterable[str] | None"

TOTAL = "total"
NODE_TOTAL = "node_total"
PERCENT = "%"
CORE_PERCENT = "% of a core"
USUAL_PERIOD_NS = 1_000_000_000
_ROUND_NS = 20_000_000  # SageMaker stamps the metrics of one sampling round a few milliseconds apart.

_LEADING = ("CPUUtilization", "GPUUtilization")
_CORE = re.compile(r"cpu\d+")
_UNITS = {
    r"^ProcessCPU ": CORE_PERCENT,
    r"^ProcessMemory ": "B",
    r"BytesPerSecond": "B/s",
    r"IOPS|PerSecond": "/s",
    r"Utili[sz]ation|Percent|^Container(CPU|Memory) |^memory memory$": PERCENT,
}
# The order in which dimensions are shown; any others follow by name.
_ORDER = (
    "CPUUtilization", "ContainerCPU", "ProcessCPU", "GPUUtilization", "GPUMemoryUtilization",
    "MemoryUsedPercent", "ContainerMemory", "ProcessMemory", "I/OWaitPercentage", "IOPS",
    "ReadThroughputInBytesPerSecond", "WriteThroughputInBytesPerSecond",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Series:
    node: str
    dimension: str
    name: str
    unit: str
    times_ns: np.ndarray  # Ascending. Each is the end of the time that its value describes.
    values: np.ndarray


def period_ns(times_ns: np.ndarray) -> int | None:
    """The usual time between samples, if there are enough to tell. A run's last sample comes early."""
    waits = np.diff(times_ns)
    waits = waits[waits > 0]
    return int(np.sort(waits)[len(waits) // 2]) if len(waits) > 1 else None


def _one_copy(times_ns: np.ndarray, writers: np.ndarray) -> np.ndarray:
    """Which samples stand if several processes took them: the longest record's, and others' in its gaps."""
    codes, counts = np.unique(writers, return_counts=True)
    longest, *others = codes[np.argsort(-counts, kind="stable")]
    kept = writers == longest
    near = 0.75 * (period_ns(times_ns[kept]) or USUAL_PERIOD_NS)
    for writer in others:
        have, mine = times_ns[kept], np.flatnonzero(writers == writer)
        after = np.searchsorted(have, times_ns[mine])
        neighbours = have[np.clip([after - 1, after], 0, len(have) - 1)]
        kept[mine[abs(neighbours - times_ns[mine]).min(axis=0) > near]] = True
    return kept


def _by_round(times_ns: np.ndarray) -> np.ndarray:
    """Each time as the last of its sampling round."""
    lasts = times_ns[np.append(times_ns[1:] > times_ns[:-1] + _ROUND_NS, True)]
    return lasts[np.searchsorted(lasts, times_ns)]


def _unit(dimension: str, name: str) -> str:
    return next((unit for mark, unit in _UNITS.items() if re.search(mark, f"{dimension} {name}")), "")


def all_series(results: Results) -> list[Series]:
    """Every series, ordered by dimension, node and name. A sample needs a time and a finite value.

    All series of a dimension have one unit. For that, a name stands in for an empty dimension, and
    SageMaker's `type` where both are missing.
    """
    texts = ("node", "dimension", "name", "type", "slave")
    table = current(require_results(results), "system", [*texts, "value", "time_ns"], encoded=True)
    if table["time_ns"].null_count:
        table = table.filter(table["time_ns"].is_valid()).combine_chunks()
    if not table.num_rows:
        return []
    codes, labels = [], []
    for column in (table[name].chunk(0) for name in texts):
        if not pa.types.is_dictionary(column.type):  # Only SageMaker's files have a `type`.
            column = pa.nulls(len(column), pa.string()).dictionary_encode()
        words = column.dictionary.to_pylist()
        codes.append(column.indices.fill_null(words.index("") if "" in words else len(words)).to_numpy())
        labels.append([*words, ""])
    values, times = table["value"].to_numpy(), table["time_ns"].to_numpy()
    bare = np.logical_and(*(codes[column] == labels[column].index("") for column in (1, 2)))
    parts = [*codes[:3], np.where(bare, codes[3], 0)]
    key = np.ravel_multi_index(parts, [len(words) for words in labels[:4]])
    order = np.argsort(key.astype(np.min_scalar_type(key.max())), kind="stable")  # A radix sort, if narrow.
    order = order[np.isfinite(values)[order]]
    found = []
    for rows in np.split(order, np.flatnonzero(np.diff(key[order])) + 1) if len(order) else []:
        node, dimension, name, kind = (labels[column][codes[column][rows[0]]] for column in range(4))
        rows = rows[np.argsort(times[rows], kind="stable")]
        writers = codes[4][rows]
        if (writers != writers[0]).any():
            rows = rows[_one_copy(times[rows], writers)]
        node = {"": "unknown", NODE_TOTAL: f"{NODE_TOTAL} (a node)"}.get(node, node)
        # Without names, all cores are one series, and their samples would seem milliseconds apart.
        own_times = _by_round(times[rows]) if kind and not name else times[rows]
        dimension = dimension or name or kind or "unnamed"
        name = name or dimension
        found.append(Series(node, dimension, name, _unit(dimension, name), own_times, values[rows]))
    return sorted(_with_one_unit_each(found), key=_place)


def _with_one_unit_each(found: list[Series]) -> list[Series]:
    units: dict[str, set[str]] = {}
    for each in found:
        units.setdefault(each.dimension, set()).add(each.unit)
    return [
        each if len(units[each.dimension]) == 1 else replace(each, dimension=f"{each.dimension} {each.name}")
        for each in found
    ]


def _place(series: Series) -> tuple[object, ...]:
    rank = _ORDER.index(series.dimension) if series.dimension in _ORDER else len(_ORDER)
    return rank, series.dimension, natural(series.node), series.node, natural(series.name)


def by_dimension_and_node(series: list[Series]) -> dict[str, dict[str, list[Series]]]:
    return {
        dimension: {node: list(own) for node, own in groupby(same, lambda each: each.node)}
        for dimension, same in groupby(series, lambda each: each.dimension)
    }


def _matcher(what: str, patterns: list[str]) -> Callable[[str], bool]:
    """A pattern may match anywhere, but not a part of a number: `cpu` finds cpu10, and `cpu1` does not."""
    compiled = []
    for pattern in patterns:
        try:
            compiled.append(re.compile(pattern))
        except (re.error, TypeError, OverflowError, RecursionError) as error:
            raise UsageError(f"{what}: {pattern!r:.80} is not a regular expression: {error}") from error

    def matches(text: str) -> bool:
        inside = {place for place in range(1, len(text)) if text[place - 1 : place + 1].isdigit()}
        return not compiled or any(
            each.fullmatch(text) or any(inside.isdisjoint(found.span()) for found in each.finditer(text))
            for each in compiled
        )

    return matches


@dataclass(frozen=True)
class Selection:
    series: list[Series]
    by_dimension: bool = False  # Whether the caller chose dimensions.
    by_name: bool = False  # Whether the caller chose series by name, and so wants to see each.
    only_totals: bool = False
    note: str | None = None  # Why there is no series, as a sentence.


def choose(results: Results, dimensions: Patterns, names: Patterns) -> Selection:
    """The series whose dimension matches one of `dimensions` and whose name matches one of `names`."""
    dimensions, names = (
        [given] if isinstance(given, str) else list(given or ()) for given in (dimensions, names)
    )
    is_dimension, is_name = _matcher("dimensions", dimensions), _matcher("names", names)
    series = all_series(results)
    if not series:
        return Selection([], note="There are no system metrics here; SystemMetrics and watch record them.")
    wanted = set(filter(is_dimension, {each.dimension for each in series}))
    if not wanted:
        return _nothing("dimension", dimensions, (each.dimension for each in series))
    series = [each for each in series if each.dimension in wanted]
    wanted = set(filter(is_name, {each.name for each in series}))
    if wanted:
        return Selection([each for each in series if each.name in wanted], bool(dimensions), bool(names))
    if is_name(TOTAL):
        return Selection(series, bool(dimensions), only_totals=True)
    return _nothing("name", names, (each.name for each in series))


def _nothing(what: str, patterns: list[str], present: Iterable[str]) -> Selection:
    listed = listing(dict.fromkeys(present), 16, verbatim=True)
    return Selection([], note=f"No {what} matches {' or '.join(map(repr, patterns))}; there are {listed}.")


class Line(NamedTuple):
    """A row of the heatmap or the terminal's table: one series, a node's total, or the total of all nodes."""

    node: str
    name: str
    members: list[list[Series]]  # By node. Each node counts the same in a mean.


def lines_of(chosen: Selection) -> dict[str, list[Line]]:
    """For each dimension: `node_total` if there are several nodes, then each node's total and series."""
    unfolded, per_node = _unfolded_by(chosen)

    def lines(dimension: str, nodes: dict[str, list[Series]]) -> Iterator[Line]:
        if len(nodes) > 1:
            yield Line(NODE_TOTAL, TOTAL, list(nodes.values()))
        for node, series in nodes.items() if dimension in per_node or len(nodes) == 1 else ():
            if len(series) > 1:
                yield Line(node, TOTAL, [series])
            if dimension in unfolded or len(series) == 1:
                yield from (Line(node, each.name, [[each]]) for each in series)

    return {name: list(lines(name, nodes)) for name, nodes in by_dimension_and_node(chosen.series).items()}


def _unfolded_by(chosen: Selection) -> tuple[set[str], set[str]]:
    """The dimensions that show each series, and those that show each node: as many as stay readable."""
    groups = by_dimension_and_node(chosen.series)
    everything = set(groups)
    if chosen.by_name:
        return everything, everything
    not_cores = {
        dimension
        for dimension, nodes in groups.items()
        if not (chosen.only_totals or any(_CORE.fullmatch(series[0].name) for series in nodes.values()))
    }
    processes = not_cores & {"ProcessCPU"}
    for unfolded, most in ((not_cores, 140 if chosen.by_dimension else 70), (processes, 140), (set(), 140)):
        count = sum(
            1 + (len(series) if dimension in unfolded and len(series) > 1 else 0)
            for dimension, nodes in groups.items()
            for series in nodes.values()
        )
        if count <= most:
            return unfolded, everything
    leading = everything.intersection(_LEADING) or {next(iter(groups))}
    return set(), everything if chosen.by_dimension else leading
