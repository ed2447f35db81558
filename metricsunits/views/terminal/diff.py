"""The difference between two runs in the terminal."""

from collections.abc import Mapping
from typing import Any

from metricsunits.diagnosis.wording.phrases import at, on, times
from metricsunits.views.text import say
from metricsunits.words import count, duration, listing

_MOST_LINES, _MOST_SETTINGS = 10, 30


def _values(difference: Mapping[str, Any]) -> str:
    good, bad, statistic = (difference[key] for key in ("good", "bad", "statistic"))
    if statistic == "checksum":
        return "the statistics agree, but the elements' bits or order do not"
    digits = next((digits for digits in range(4, 17) if f"{good:.{digits}g}" != f"{bad:.{digits}g}"), 17)
    words = {"value": "it", "nans": "its count of NaNs", "infs": "its count of infs"}
    subject = words.get(statistic, f"its {statistic}")
    return f"{subject} is {good:.{digits}g} in the good run and {bad:.{digits}g} in the bad one"


def print_diff(figures: Mapping[str, Any]) -> None:
    if settings := figures["settings"]:
        say("Settings that differ, from the good run to the bad one:", "bold")
        for each in settings[:_MOST_SETTINGS]:
            before, after = (
                "unset" if each[key] is None else f"{each[key]!r:.100}" for key in ("good", "bad")
            )
            say(f"  {each['name'].removeprefix('config.')}: {before} -> {after}")
        if more := len(settings[_MOST_SETTINGS:]):
            say(f"  and {more:,} more, which --json lists")
    compared, first = figures["compared"], figures["first_difference"]
    values = [count(compared[kind], kind[:-1]) for kind in ("arrays", "scalars") if compared[kind]]
    if first:
        place = f"{at(first)}, in {first['name']}{on([first['slave']])}"
        say(f"The runs part{place}: {_values(first)}.", "bold red")
        if (arrays := figures["arrays_differing"])["in_all"]:
            say(
                f"  Of {count(compared['arrays'], 'array')}, {arrays['at_first']:,} differed there "
                f"and {arrays['in_all']:,} at some step."
            )
        for each in [each for each in figures["scalars_differing"] if each != first][:_MOST_LINES]:
            say(f"  {each['name']}{on([each['slave']])} differs{at(each, 'from')}: {_values(each)}.")
    elif values:
        say(f"No difference in {listing(values)}.", "bold green")
    else:
        say("The runs have no array or scalar to compare.", "bold yellow")
    if slower := figures["slower"]:
        say(f"{len(slower):,} of {count(compared['operations'], 'operation')} slowed:", "bold red")
        for each in slower[:_MOST_LINES]:
            before, after = (duration(each[key] / 1e3) for key in ("baseline_ms", "ms"))
            change = f"from {before} to {after}, {times(each['ratio'])} as long"
            say(f"  {each['name']}{on(each['slaves'])}: {change}")
    elif compared["operations"]:
        say(f"Nothing slowed among {count(compared['operations'], 'operation')}.", "bold green")
    for note in figures["notes"]:
        say(note, "yellow")
    left_out: dict[tuple[str, str], list[str]] = {}
    for each in figures["not_compared"]:
        left_out.setdefault((each["kind"], each["reason"]), []).append(each["name"])
    if left_out:
        say("Not compared:", "dim")
    for (kind, reason), names in left_out.items():
        label = "" if kind == "steps" else f"{kind}s " if names[1:] else f"{kind} "
        say(f"  {label}{listing(names, 6)}: {reason}", "dim")
