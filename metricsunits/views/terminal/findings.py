"""A diagnosis in the terminal."""

from collections.abc import Mapping
from typing import Any

from rich.text import Text

from metricsunits.views.text import console, printable

_STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "bold cyan"}


def print_findings(diagnosis: Mapping[str, Any], *, reasons: bool = True) -> None:
    """Each finding with what to try, then the rules that could not be checked, and with `reasons`, why."""
    out = console()
    for finding in diagnosis["findings"]:
        label = (f"{finding['severity']} [{finding['rule']}]", _STYLES[finding["severity"]])
        out.print(Text.assemble(label, " ", printable(finding["message"]), "."), soft_wrap=True)
        out.print(f"  Try: {printable(finding['advice'])}", soft_wrap=True)
    if not diagnosis["findings"]:
        checked = diagnosis["checked"]
        if checked:
            out.print(
                Text.assemble(("No findings", "bold green"), f" from {', '.join(checked)}."), soft_wrap=True
            )
        else:
            out.print("No rule has the data that it needs.")
    if not reasons:
        if names := ", ".join(diagnosis["not_checked"]):
            out.print(f"Not checked: {names} (diagnose says what they lack).", style="dim", soft_wrap=True)
        return
    lacking: dict[str, list[str]] = {}
    for rule, reason in diagnosis["not_checked"].items():
        lacking.setdefault(reason, []).append(rule)
    if lacking:
        out.print("Not checked:", style="dim")
    for reason, rules in lacking.items():
        out.print(f"  {', '.join(rules)}: {printable(reason)}", style="dim", soft_wrap=True)
