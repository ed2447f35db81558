"""A user's settings as plain values of bounded size, without secrets."""

import dataclasses
import os
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from types import SimpleNamespace
from typing import Any

from metricsunits.recording.masking import MASK, masked_arguments, masked_text, names_a_secret
from metricsunits.recording.values import PLAIN, plain_value

MOST_VALUES, MOST_DEPTH, MOST_TEXT = 10_000, 16, 2_000
CUT = "…"
_LARGEST_ARRAY = 64


def as_mapping(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Namespace | SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value if isinstance(value, Mapping) else None


class PlainConfig:
    """`values` is `given` as JSON can hold it, and `secrets` are the texts that were masked in it."""

    def __init__(self, given: Any) -> None:
        self.secrets: list[str] = []
        self._room = MOST_VALUES
        self.values = self._plain(given, 0)

    def _plain(self, value: Any, depth: int) -> Any:
        self._room -= 1
        try:
            return CUT if depth > MOST_DEPTH else self._converted(value, depth + 1)
        except Exception:  # A user's object may raise anything.
            return f"<{type(value).__name__}>"

    def _converted(self, value: Any, depth: int) -> Any:
        if value is os.environ:
            return MASK
        if (mapping := as_mapping(value)) is not None:
            return self._of_mapping(mapping, depth)
        if isinstance(value, Enum):
            return self._plain(value.value, depth) if isinstance(value, str) else value.name
        if hasattr(value, "dtype") and len(getattr(value, "shape", ())):
            small = value.ndim == 1 and len(value) <= _LARGEST_ARRAY
            value = value.tolist() if small else f"{type(value).__name__} of shape {tuple(value.shape)}"
        if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes | range):
            return self._of_list(sorted(value, key=repr) if isinstance(value, Set) else value, depth)
        value = os.fspath(value) if isinstance(value, os.PathLike) else plain_value(value)
        if type(value) not in PLAIN or (type(value) is int and value.bit_length() > 63):
            value = re.sub(r" at 0x[0-9a-f]+", "", repr(value))  # An address would differ in each run.
        if isinstance(value, str):
            return masked_text(value[:MOST_TEXT]) + CUT * (len(value) > MOST_TEXT)
        return value

    def _of_mapping(self, mapping: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        plain: dict[str, Any] = {}
        for key in mapping:
            if self._room <= 0:
                return plain | {CUT: CUT}
            name = str(key)[:MOST_TEXT]
            try:
                value = mapping[key]
            except Exception:  # As for a setting that is declared, and left to be filled in.
                value = None
            if names_a_secret(name) and not isinstance(value, bool | None):
                self.secrets += [value] if isinstance(value, str) else []
                value = MASK
            plain[name] = self._plain(value, depth)
        return plain

    def _of_list(self, values: Sequence[Any], depth: int) -> list[Any]:
        plain: list[Any] = []
        for value in values:
            if self._room <= 0:
                plain.append(CUT)
                break
            plain.append(self._plain(value, depth))
        return masked_arguments(plain) if all(isinstance(each, str) for each in plain) else plain
