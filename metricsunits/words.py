"""Durations, counts and lists of names, as every message and view writes them."""

from collections.abc import Iterable


def listing(names: Iterable[str | None], most: int = 3) -> str:
    """`a`, `a and b`, `a, b and c`, or `a, b and 5 more`."""
    distinct = [name or "an unnamed slave" for name in dict.fromkeys(names)]
    if len(distinct) > most:
        distinct[most - 1 :] = [f"{len(distinct) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(distinct[:-1]), *distinct[-1:]]))


def duration(seconds: float) -> str:
    """`12.5 ms`, `3.2 s` or `1,200 s`."""
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
