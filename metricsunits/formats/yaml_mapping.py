"""YAML mappings of bounded size and depth, read from the parser's events so that refusing is quick."""

from collections.abc import Iterator, Mapping
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from metricsunits.errors import FormatError, UsageError
from metricsunits.store.atomic import atomic_write

MAX_BYTES = 32 * 2**20
MAX_VALUES = 1_000_000  # With aliases written out.

# PyYAML has the fast classes only where it was built with libyaml.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class Entry(NamedTuple):
    """A scalar is left as text: YAML 1.1 would read the name `no` as false, and `1e-3` not as a number."""

    line: int
    value: Any  # Text, or a dict of entries.


class _Reader:
    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self._path = path
        self._events = events
        self._anchors: dict[str, Any] = {}
        self._count = 0

    def refuse(self, event: Any, problem: str) -> FormatError:
        return FormatError(f"{self._path}, line {event.start_mark.line + 1}: {problem}")

    def document(self, depth: int) -> dict[str, Entry]:
        next(self._events)
        if isinstance(next(self._events), yaml.StreamEndEvent):
            return {}
        event = next(self._events)
        empty = isinstance(event, yaml.ScalarEvent) and event.value in ("", "~", "null")
        if not (empty or isinstance(event, yaml.MappingStartEvent)):
            raise self.refuse(event, "expected a mapping")
        found = {} if empty else self._mapping(depth)
        next(self._events)
        if not isinstance(event := next(self._events), yaml.StreamEndEvent):
            raise self.refuse(event, "a second document begins")
        return found

    def _mapping(self, depth: int) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, 0)
            if key in found:
                raise self.refuse(event, f"the key {key[:60]!r} is already on line {found[key].line}")
            found[key] = Entry(event.start_mark.line + 1, self._value(next(self._events), depth - 1))
        return found

    def _value(self, event: Any, depth: int) -> Any:
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = event.value
        elif isinstance(event, yaml.MappingStartEvent) and depth:
            value = self._mapping(depth)
        elif not isinstance(event, yaml.AliasEvent):
            raise self.refuse(
                event, f"expected {'a mapping' if depth else 'one value'}, not a nested collection"
            )
        elif isinstance(value := self._anchors.get(str(event.anchor)), str | dict if depth else str):
            self._count += len(value) * 2 if isinstance(value, dict) else len(value) // 32
        else:
            raise self.refuse(event, f"the alias *{event.anchor:.60} names nothing that can stand here")
        if event.anchor:
            self._anchors[event.anchor] = value
        self._count += 1
        if self._count > 2 * MAX_VALUES:
            raise self.refuse(event, f"more than the limit of {MAX_VALUES:,} values")
        return value


def _lines_up_to(data: bytes, line: int) -> str:
    """The start of `line` and of the one before it: the parser often stumbles a line after the fault."""
    lines = islice(BytesIO(data), max(line - 2, 0), line)
    return "\n".join(each[:40].rstrip().decode(errors="replace") for each in lines)


def read_mapping(path: Path, depth: int) -> dict[str, Entry]:
    """The mapping in `path`, which may nest `depth` deep. An empty file is an empty mapping."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise FormatError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        return _Reader(path, yaml.parse(data, _LOADER)).document(depth)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FormatError(
            f"{path}, line {line}: not YAML: {error.problem}, near {_lines_up_to(data, line)!r}"
        ) from error
    except yaml.reader.ReaderError as error:
        raise FormatError(f"{path}, byte {error.position}: not text in UTF-8: {error.reason}") from error


def write_mapping(path: Path, mapping: Mapping[Any, Any]) -> None:
    """Replace `path` atomically, unless the result would be past the limits of `read_mapping`."""
    count = sum(1 + len(value) if isinstance(value, dict) else 1 for value in mapping.values())
    if count > MAX_VALUES:
        raise UsageError(f"cannot write {path}: {count:,} values are more than the limit of {MAX_VALUES:,}")
    data = yaml.dump(dict(mapping), Dumper=_DUMPER, encoding="utf-8", sort_keys=False)
    if len(data) > MAX_BYTES:
        raise UsageError(f"cannot write {path}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
