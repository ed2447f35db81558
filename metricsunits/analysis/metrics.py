"""The merged metrics as they last stood."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.query.attempts import pieces
from metricsunits.query.results import Results
from metricsunits.store.schemas import METRICS
from metricsunits.store.tables import types_of


def last_metrics(results: Results) -> list[dict[str, Any]]:
    """Each one's `name`, its last `step`, and its `parts` by key; a single number has the empty key."""
    types = types_of(results, METRICS)
    if (types.get("name"), types.get("value")) != (pa.string(), pa.float64()) or "key" not in types:
        return []  # There is none, or a user's own table of this name.
    found: dict[str, dict[str, Any]] = {}
    for piece in pieces(results, METRICS, ["name", "step", "key", "value"], encoded=False):
        latest = piece.group_by("name").aggregate([("step", "max")]).rename_columns({"step_max": "step"})
        steps = dict(zip(latest["name"].to_pylist(), latest["step"].to_pylist(), strict=True))
        for name, step, key, value in map(
            dict.values, piece.filter(pc.is_in(piece["step"], latest["step"])).to_pylist()
        ):
            if step == steps[name]:
                if found.get(name, {}).get("step", -1) != step:
                    found[name] = {"name": name, "step": step, "parts": {}}
                found[name]["parts"][str(key or "")] = value
    return list(found.values())
