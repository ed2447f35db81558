"""Durations, counts and lists of names, as every message and view writes them, and the words in a name."""

import re
from collections.abc import Iterable

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def listing(names: Iterable[str | None], most: int = 3, *, verbatim: bool = False) -> str:
    """`a`, `a and b`, `a, b and c`, or `a, b and 5 more`.

    `verbatim` is for items that are to be copied: the first `most` as given, as `a, b, c` or `a, b, c and 4 more`.
    """
    if verbatim:
        items = list(map(str, names))
        return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
    distinct = [name or "an unnamed slave" for name in dict.fromkeys(names)]
    if len(distinct) > most:
        distinct[most - 1 :] = [f"{len(distinct) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(distinct[:-1]), *distinct[-1:]]))


def duration(seconds: float, *, in_minutes: bool = False) -> str:
    """`40 µs`, `12.5 ms`, `3.2 s` or `1,200 s`. With `in_minutes`, a long time is `20 min` or `3 h 5 min`."""
    if in_minutes and seconds >= 120:
        minutes = round(seconds / 60)
        return f"{minutes} min" if minutes < 120 else f"{minutes // 60} h {minutes % 60} min"
    if 0 < seconds < 1e-4:
        return f"{seconds * 1e6:.3g} µs"
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def size(number_of_bytes: float) -> str:
    """`512 B` or `1.25 GB`."""
    power = sum(abs(number_of_bytes) >= 999.5 * 1000**power for power in range(5))
    return f"{number_of_bytes / 1000**power:.3g} {' kMGTP'[power].strip()}B"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def words_in(name: str) -> list[str]:
    """`val/top1Loss` has `val`, `top` and `loss`."""
    return [word.lower() for word in _WORD.findall(name)]


def natural(name: str | None) -> list[str | tuple[int, str]]:
    """A sort key that puts rank2 before rank10."""
    parts = re.split(r"([0-9]+)", name or "")
    return [(len(part), part) if number % 2 else part for number, part in enumerate(parts)]


def percent(share: float) -> str:
    """A share that is not quite 0 or 1 never reads as if it were."""
    if 0 < share < 0.0001:
        return "<0.01%"
    return ">99%" if 0.995 <= share < 1 else f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"
