"""The rules of `diagnose`: one module each, with its `Thresholds` and its `RULE`."""

from metricsunits.diagnosis.rules import (
    exploding,
    frozen,
    idle_node,
    incomplete,
    loader_starved,
    lost_updates,
    memory_growth,
    non_finite,
    replica_drift,
    spike,
    straggler,
    vanishing,
)

# Findings of one severity are listed in this order.
RULES = (
    non_finite.RULE,
    frozen.RULE,
    lost_updates.RULE,
    exploding.RULE,
    vanishing.RULE,
    spike.RULE,
    replica_drift.RULE,
    straggler.RULE,
    loader_starved.RULE,
    memory_growth.RULE,
    idle_node.RULE,
    incomplete.RULE,
)
