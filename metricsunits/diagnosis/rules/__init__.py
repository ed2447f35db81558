"""The rules of `diagnose`. Each module here is one, and is named as the rule is.

It has `check(evidence, limits)`, which yields findings. It may also have:

- `Thresholds`, a frozen dataclass of numbers that `limits` is an instance of;
- `ORDER`, its place among findings of one severity;
- `READS`, the tables in which a gap keeps it from counting as checked;
- `IS_CHEAP`, if it takes little time however long the run.

A finding that is a cause names its symptoms in `Finding.EXPLAINS`. Its words go in any module of `wording`.
"""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import make_dataclass
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from metricsunits.diagnosis.evidence import Evidence
from metricsunits.diagnosis.findings import Finding, rule_name


class Rule(NamedTuple):
    name: str
    thresholds: type
    check: Callable[[Evidence, Any], Iterable[Finding]]
    reads: tuple[str, ...]
    is_cheap: bool


def all_rules() -> list[Rule]:
    return list(_rules_in(*__path__))


@cache
def _rules_in(*folders: str) -> list[Rule]:
    modules = [import_module(each.name) for each in pkgutil.iter_modules(folders, f"{__name__}.")]
    modules.sort(key=lambda module: getattr(module, "ORDER", 1000))
    none = make_dataclass("Thresholds", [])
    return [
        Rule(
            rule_name(each.__name__),
            getattr(each, "Thresholds", none),
            each.check,
            getattr(each, "READS", ()),
            getattr(each, "IS_CHEAP", False),
        )
        for each in modules
    ]
