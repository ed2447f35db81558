"""`lost-slave`: slaves that died or fell silent, and what became of their jobs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from metricsunits.analysis.cluster import applied_among, slave_events
from metricsunits.diagnosis.evidence import Evidence
from metricsunits.diagnosis.findings import Finding, NotChecked
from metricsunits.store.schemas import SlaveEvent

ORDER = 115
READS = ("slaves", "jobs")
IS_CHEAP = True


@dataclass(frozen=True)
class Thresholds:
    losses: int = 3  # From so many lost slaves on, it keeps happening.
    per_job: int = 2  # A job that cost so many slaves is what kills them.


@dataclass
class LostSlaves(Finding):
    slaves: list[str]
    hosts: list[str]
    jobs: list[int]
    not_redone: list[int]
    reason: str | None
    deadly_job: int | None = None
    _: KW_ONLY
    victims: int


def check(evidence: Evidence, limits: Thresholds) -> Iterator[Finding]:
    if not (events := slave_events(evidence.results)):
        raise NotChecked("no master has recorded its slaves")
    if not (lost := [each for each in events if each["event"] == SlaveEvent.LOST]):
        return
    costs = Counter(each["job"] for each in lost if each["job"] is not None)
    job, victims = costs.most_common(1)[0] if costs else (None, 0)
    deadly = job if victims >= limits.per_job else None
    first = next(each for each in lost if deadly is None or each["job"] == deadly)
    yield LostSlaves(
        [each["slave"] for each in lost],
        list(dict.fromkeys(each["host"] for each in lost)),
        list(costs),
        sorted(costs.keys() - applied_among(evidence.results, list(costs))),
        first["reason"],
        deadly,
        victims=victims,
        severity="warning" if deadly is not None or len(lost) >= limits.losses else "info",
        place={"slave": first["slave"], "job": first["job"]},
    )
