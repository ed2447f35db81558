"""Chrome traces as spans: those of PyTorch, Horovod, TensorFlow and SageMaker, and our own exports."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from decimal import Decimal
from operator import itemgetter
from typing import Any

from metricsunits.formats.json_cursor import Cursor, open_json
from metricsunits.formats.readers import File
from metricsunits.formats.reading import Invalid, checked, nanoseconds, shown, table_of
from metricsunits.query.results import Results
from metricsunits.store.schemas import STANDARD

ORDER = 2  # Last, because any JSON object may turn out to be a trace.

# The key under which our exports keep what the format has no place for, in the file and in its metadata.
OURS = "metricsunits"
VERSION = 1
# The columns that an exported event says in its own way. The others are its `args`.
IMPLIED = ("slave", "lane", "name", "kind", "start_ns", "end_ns")

_STEP = re.compile(r"ProfilerStep#([0-9]{1,18})")
# A label is given once and then stands in each row of its thread.
_LABEL_LENGTH = 1000
_MAX_EXTRA_COLUMNS = 64
_IDS = {int, str, type(None)}

Thread = tuple[Any, Any]


def recognises(file: File) -> bool:
    return re.match(rb"\{|\[\s*\{", file.head) is not None


class _Trace:
    """The spans of one file, gathered event by event."""

    def __init__(self) -> None:
        self.is_trace = False
        self.ours = False
        self.origin = 0
        self.rank: int | None = None
        self.complete = True
        self.meta: dict[str, Any] = {}
        self._floats: set[str] = set()
        self.names: list[str | None] = []
        self.kinds: list[str | None] = []
        self.starts: list[int] = []
        self.ends: list[int | None] = []
        self.threads: list[Thread] = []
        self.steps: dict[int, int] = {}
        self.extras: dict[str, dict[int, Any]] = defaultdict(dict)
        self.labels: dict[tuple[str, Any, Any], str] = {}
        self.exported: dict[Thread, tuple[str | None, str | None]] = {}
        self._once: dict[Any, Any] = {}
        # By thread or by async id: each begin with its row, and each end with None.
        self._marks: dict[Any, list[tuple[int, int | None]]] = defaultdict(list)

    def add(self, event: dict[str, Any]) -> None:
        phase = event.get("ph")
        self.is_trace |= phase is not None
        if phase not in ("X", "B", "E", "b", "e", "M"):
            return
        thread = event.get("pid"), event.get("tid")
        if type(thread[0]) not in _IDS or type(thread[1]) not in _IDS:
            raise Invalid("'pid' and 'tid' should be integers or text")
        if phase == "M":
            if type(args := event.get("args")) is dict:
                self._describe(event.get("name"), thread, args)
            return
        start = nanoseconds(event.get("ts"), 1000, "'ts'")
        if phase == "X":
            self._span(event, thread, start, self._end(event))
            return
        key: Any = thread
        if phase in "be":
            ids = event["id2"].values() if type(event.get("id2")) is dict else [event.get("id")]
            key = (thread[0], *map(shown, (event.get("cat"), event.get("name"), *ids)))
            thread = thread[0], "async"
        self._marks[key].append((start, len(self.starts) if phase in "Bb" else None))
        if phase in "Bb":
            self._span(event, thread, start, None)

    @staticmethod
    def _end(event: dict[str, Any]) -> int | None:
        length = event.get("dur", 0)
        if type(length) is not int and type(length) is not Decimal:
            nanoseconds(length, 1000, "'dur'")  # Says why this is no time.
        if length < 0:
            if length == -1:  # Perfetto's mark for a span that never ended.
                return None
            raise Invalid(f"'dur' is negative: {shown(length)}")
        # Rounded once, so that spans that end together still do.
        return nanoseconds(event["ts"] + length, 1000, "'ts' plus 'dur'")

    def _span(self, event: dict[str, Any], thread: Thread, start: int, end: int | None) -> None:
        name, kind, args = event.get("name"), event.get("cat"), event.get("args")
        if type(name) is not str or type(kind) is not str:
            name = str(name) if type(name) is int else checked(name, str, "'name'", optional=True)
            checked(kind, str, "'cat'", optional=True)
        row, once = len(self.starts), self._once.setdefault
        self.names.append(once(name, name))
        self.kinds.append(once(kind, kind))
        self.threads.append(once(thread, thread))
        self.starts.append(start)
        self.ends.append(end)
        if self.ours:
            for column, value in (checked(args, dict, "'args'", optional=True) or {}).items():
                self._keep(row, column, value)
        elif name and name.startswith(("ProfilerStep#", "Step:")):
            number = f"ProfilerStep#{args.get('step_num')}" if name[0] == "S" and type(args) is dict else name
            if match := _STEP.fullmatch(number):
                self.steps[row] = int(match[1])

    def _keep(self, row: int, column: str, value: Any) -> None:
        if column in IMPLIED:
            return
        if column in self._floats and value in ("NaN", "Infinity", "-Infinity"):
            value = float(value)
        kind = STANDARD["spans"].get(column) or (type(value) if type(value) in (bool, int, str) else float)
        checked(value, kind, shown(column), optional=True)
        self.extras[column][row] = float(value) if kind is float and value is not None else value
        if len(self.extras) > _MAX_EXTRA_COLUMNS:
            raise Invalid(f"the spans have more than the limit of {_MAX_EXTRA_COLUMNS} different arguments")

    def _describe(self, what: Any, thread: Thread, args: dict[str, Any]) -> None:
        if "start_time_since_epoch_in_micros" in args:
            self.origin = nanoseconds(args["start_time_since_epoch_in_micros"], 1000, "the start time")
        label = args.get("labels" if what == "process_labels" else "name")
        if what in ("process_name", "process_labels", "thread_name") and type(label) is str:
            tid = thread[1] if what == "thread_name" else None
            self.labels[what, thread[0], tid] = label.strip()[:_LABEL_LENGTH]
        if self.ours and what == "thread_name":
            slave, lane = (checked(args.get(key), str, repr(key), optional=True) for key in ("slave", "lane"))
            self.exported[thread] = slave and slave[:_LABEL_LENGTH], lane and lane[:_LABEL_LENGTH]

    def note(self, key: str, value: Any) -> None:
        """Take in a member of the file's outer object."""
        if key == "baseTimeNanoseconds":
            self.origin = nanoseconds(value, 1, repr(key))
        elif key == "distributedInfo" and type(value) is dict:
            self.rank = checked(value.get("rank"), int, "the rank", optional=True)
        elif key == OURS and type(value) is dict:
            if (version := checked(value.get("version"), int, "the version")) > VERSION:
                raise Invalid(
                    f"trace version {version} is newer than this release reads; upgrade metricsunits"
                )
            self.ours, self.complete = True, value.get("complete") is not False
            floats = checked(value.get("floats", []), list, "'floats'")
            self._floats = {checked(column, str, "each of 'floats'") for column in floats}
            if unit := checked(value.get("time_unit"), str, "'time_unit'", optional=True):
                self.meta["time_unit"] = unit

    def pair(self) -> None:
        """Close each begin by its end. An end whose begin came before the recording is passed over."""
        for marks in self._marks.values():
            stack = []
            for time, row in sorted(marks, key=itemgetter(0)):
                if row is not None:
                    stack.append(row)
                elif stack:
                    self.ends[stack.pop()] = time

    def lanes(self) -> dict[Thread, str]:
        """A name for each thread that no other thread has."""
        names = {}
        label = self.labels.get
        for pid, tid in dict.fromkeys(self.threads):
            process = label(("process_labels", pid, None)) or label(("process_name", pid, None))
            thread = label(("thread_name", pid, tid))
            parts = process or _id("process", pid), thread or _id("thread", tid)
            names[pid, tid] = " / ".join(filter(None, parts)) or "main"
        uses = Counter(names.values())
        return {key: name if uses[name] == 1 else f"{name} {key!r}" for key, name in names.items()}

    def step_column(self) -> list[int | None]:
        """The step in which each span starts: by its own process's steps, or else by those of the file."""
        known: dict[Any, list[tuple[int, float, int]]] = defaultdict(list)
        everywhere = []
        for row in sorted(self.steps, key=self.starts.__getitem__):
            if self.kinds[row] != "gpu_user_annotation":
                end = self.ends[row]
                everywhere.append((self.starts[row], float("inf") if end is None else end, self.steps[row]))
                known[self.threads[row][0]].append(everywhere[-1])
        column: list[int | None] = [None] * len(self.starts)
        first = itemgetter(0)
        for row, start in enumerate(self.starts if everywhere else ()):
            steps = known.get(self.threads[row][0], everywhere)
            if (after := bisect_right(steps, start, key=first)) and start < steps[after - 1][1]:
                column[row] = steps[after - 1][2]
        for row, step in self.steps.items():
            column[row] = step
        return column


def _id(what: str, value: int | str | None) -> str | None:
    return f"{what} {value}" if isinstance(value, int) else value


def _events(cursor: Cursor, trace: _Trace, *, may_stay_open: bool) -> None:
    for number, event in enumerate(cursor.values(may_stay_open=may_stay_open)):
        try:
            trace.add(event if type(event) is dict else checked(event, dict, "an event"))
        except Invalid as error:
            raise Invalid(f"event {number}: {error}") from error


def read(file: File) -> Results | None:
    """None for JSON that is no trace. The file's label is the slave of a trace without a rank."""
    cursor, trace = open_json(file.path), _Trace()
    with cursor.whole():
        if cursor.peek() == "[":
            # The format lets a writer that may be killed leave out the closing bracket.
            _events(cursor, trace, may_stay_open=True)
            trace.complete = not cursor.cut_short
        else:
            for key in cursor.members():
                if key == "traceEvents":
                    trace.is_trace = True
                    _events(cursor, trace, may_stay_open=False)
                else:
                    trace.note(key, cursor.value())
    if not trace.is_trace:
        return None
    del cursor
    trace.pair()
    slave = file.label if trace.rank is None or trace.rank < 0 else f"rank{trace.rank}"
    places = {thread: (slave, lane) for thread, lane in trace.lanes().items()}
    places |= {thread: (name or slave, lane) for thread, (name, lane) in trace.exported.items()}
    rows, origin = range(len(trace.starts)), trace.origin
    columns = {
        "slave": [places[thread][0] for thread in trace.threads],
        "lane": [places[thread][1] for thread in trace.threads],
        "name": trace.names,
        "kind": trace.kinds,
        "start_ns": [origin + start for start in trace.starts],
        "end_ns": [None if end is None else origin + end for end in trace.ends],
        "step": trace.step_column(),
    }
    for column, values in trace.extras.items():
        columns[column.encode(errors="backslashreplace").decode()] = list(map(values.get, rows))
    return Results({"spans": table_of("spans", columns)}, meta=trace.meta, complete=trace.complete)
