"""SageMaker Debugger's system metrics: a JSON object per line, and a file per node and minute."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from metricsunits.formats.json_cursor import DECODER, EXTREMES, exact_arithmetic
from metricsunits.formats.readers import File
from metricsunits.formats.reading import (
    Invalid,
    checked,
    nanoseconds,
    read_head,
    read_text_bytes,
    shown,
    table_of,
)
from metricsunits.query.results import Results

ORDER = 1  # After the pickles, whose text may hold a line that looks like a sample.

# From a job's output folder: profiler-output/system/incremental/YYYYMMDDHH/FILE.
_DEPTH = 5
_COLUMNS = ("node", "dimension", "name", "value", "time_ns", "type")
_USUAL_NAME = re.compile(r"[0-9]+\.algo-[0-9]+\.json")
_FIRST_KEY = re.compile(rb'\{\s*"(Type|Dimension|NodeId)"')
_SAMPLE = re.compile(rb'^[ \t]*\{[^{}\n]*"NodeId"\s*:', re.MULTILINE)


def recognises(file: File) -> bool:
    return _has_sample(file.head)


def _has_sample(head: bytes) -> bool:
    """Any sample will do, so that a broken first line is reported as such."""
    return not head.startswith(b"[") and bool(_FIRST_KEY.match(head) or _SAMPLE.search(head))


def files_in(folder: Path) -> list[Path]:
    """The metrics files below `folder`. One that was only just created is still empty, and is passed over."""
    found = (path for depth in range(_DEPTH) for path in sorted(folder.glob("*/" * depth + "*.json*")))
    return [path for path in found if path.is_file() and _holds_metrics(path)]


def _holds_metrics(path: Path) -> bool:
    if path.name.startswith(".") or not path.name.endswith((".json", ".json.gz")):
        return False
    try:
        head = read_head(path)
    except Invalid:
        return _USUAL_NAME.match(path.name) is not None
    # A file with the usual name is never left out silently, unless it was cut before its first key.
    return _has_sample(head) or bool(_USUAL_NAME.match(path.name) and not b'{"Type"'.startswith(head))


def _text(sample: dict[str, Any], key: str, *, optional: bool = False) -> str | None:
    text = checked(sample.get(key), str, key, optional=optional)
    return text and sys.intern(text)


def _row(line: bytearray) -> tuple[Any, ...]:
    try:
        sample = checked(DECODER.decode(line.decode("utf-8-sig")), dict, "a sample")
    except json.JSONDecodeError as error:
        raise Invalid(f"broken JSON at column {error.colno} ({error.msg.removesuffix(' at')})") from error
    except UnicodeDecodeError as error:
        raise Invalid("the text is not UTF-8") from error
    except EXTREMES as error:
        raise Invalid("the JSON is nested too deeply or holds a number of extreme size") from error
    try:
        value = float(checked(sample.get("Value"), float, "Value"))
    except OverflowError as error:
        raise Invalid(f"Value is {shown(sample['Value'])}..., which is out of range") from error
    return (
        _text(sample, "NodeId"),
        _text(sample, "Dimension"),
        _text(sample, "Name", optional=True),
        value,
        nanoseconds(sample.get("Timestamp"), 10**9, "Timestamp"),
        _text(sample, "Type", optional=True),
    )


def read(file: File) -> Results:
    cells: list[Any] = []
    notes = []
    lines = read_text_bytes(file.path).rstrip().splitlines()
    with exact_arithmetic():
        for number, line in enumerate(lines, 1):
            try:
                if line.strip(b"\xef\xbb\xbf \t\r\n"):
                    cells += _row(line)
            except Invalid as error:
                if line.rstrip().endswith(b"}") or b"{" not in line or number < len(lines):
                    raise Invalid(f"line {number}: {error}") from error
                notes.append(f"{file.path}: line {number}, the last, is cut short and was left out")
    columns = {column: cells[number :: len(_COLUMNS)] for number, column in enumerate(_COLUMNS)}
    return Results({"system": table_of("system", columns)}, meta={"notes": notes})
