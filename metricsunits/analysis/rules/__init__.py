"""The rules of `diagnose`: one module each, with its `Thresholds` and its `RULE`."""

from metricsunits.analysis.rules import incomplete

RULES = tuple(module.RULE for module in (incomplete,))
