"""What a rule is, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from metricsunits.diagnosis.evidence import Evidence

Severity = Literal["critical", "warning", "info"]
SEVERITIES = ("critical", "warning", "info")


class NotChecked(Exception):
    """Raised by a rule that lacks its data. The message says what is missing."""


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    message: str
    advice: str
    figures: dict[str, Any]
    slave: str | None = None
    unit: str | None = None
    attr: str | None = None
    step: int | None = None
    job: int | None = None
    folded: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Rule:
    """`check` takes the evidence and an instance of `thresholds`, a frozen dataclass of numbers."""

    name: str
    thresholds: type
    check: Callable[[Evidence, Any], Iterable[Finding]]
