"""What the rules read."""

from metricsunits.store.results import Results


class Evidence:
    def __init__(self, results: Results) -> None:
        self.results = results
