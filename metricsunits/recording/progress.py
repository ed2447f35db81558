"""How far a writer has got, for readers who look at no rows."""

from collections.abc import Mapping

import numpy as np

from metricsunits.store.rows import Column, Labels, labels_of

MOST_SCALARS = 1000
_LONGEST_NAME = 200


class Progress:
    """The highest step among the rows that it is shown, and each scalar's latest value."""

    def __init__(self) -> None:
        self.step: int | None = None
        self.last: dict[str, float | None] = {}

    def take_in(self, table: str, columns: Mapping[str, Column]) -> None:
        steps = columns.get("step")
        if table in ("arrays", "scalars") and isinstance(steps, np.ndarray) and len(steps):
            self.step = max(self.step or 0, int(steps.max()))
        names, values = columns.get("name"), columns.get("value")
        if table == "scalars" and isinstance(names, Labels | list) and isinstance(values, np.ndarray | list):
            labels = names if isinstance(names, Labels) else labels_of(names)
            rows = np.full(len(labels.names) + 1, -1)  # A null's code is -1, the spare place.
            np.maximum.at(rows, labels.codes, np.arange(len(values)))
            for name, row in zip(labels.names, rows.tolist(), strict=False):
                if name in self.last or (len(self.last) < MOST_SCALARS and len(name) <= _LONGEST_NAME):
                    self.last[name] = None if values[row] is None else float(values[row])
