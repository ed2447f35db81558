"""`incomplete`: a run that did not stop cleanly."""

from collections.abc import Iterator
from dataclasses import dataclass

from metricsunits.analysis.evidence import Evidence
from metricsunits.analysis.rules.base import Finding, Rule


@dataclass(frozen=True)
class Thresholds:
    """This rule has none."""


def check(evidence: Evidence, limits: Thresholds) -> Iterator[Finding]:
    if not evidence.results.complete:
        yield Finding("incomplete", "warning", "The run did not stop cleanly", "Read its log.", {})


RULE = Rule("incomplete", Thresholds, check)
