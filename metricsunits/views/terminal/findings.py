"""A diagnosis in the terminal."""

from collections.abc import Mapping
from typing import Any

from rich.text import Text

from metricsunits.views.text import console, printable, say

_STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "bold cyan"}


def print_findings(diagnosis: Mapping[str, Any], *, reasons: bool = True) -> None:
    """Each finding with what to try, then the rules that could not be checked, and with `reasons`, why."""
    out = console()
    for finding in diagnosis["findings"]:
        label = (f"{finding['severity']} [{finding['rule']}]", _STYLES[finding["severity"]])
        out.print(Text.assemble(label, " ", printable(finding["message"]), "."), soft_wrap=True)
        say(f"  Try: {finding['advice']}")
    if not diagnosis["findings"]:
        if checked := ", ".join(diagnosis["checked"]):
            out.print(Text.assemble(("No findings", "bold green"), f" from {checked}."), soft_wrap=True)
        else:
            out.print("No rule has the data that it needs.")
    if not reasons:
        if names := ", ".join(diagnosis["not_checked"]):
            say(f"Not checked: {names} (diagnose says what they lack).", "dim")
        return
    lacking: dict[str, list[str]] = {}
    for rule, reason in diagnosis["not_checked"].items():
        lacking.setdefault(reason, []).append(rule)
    if lacking:
        say("Not checked:", "dim")
    for reason, rules in lacking.items():
        say(f"  {', '.join(rules)}: {reason}", "dim")
