"""A clock for the tests and the quick zoo, on which the machine's speed has no bearing."""

from metricsunits.recording.clock import Clock, Ticker


class SimulatedClock(Clock):
    """Time passes only in `sleep`, which also does the work of the recording's threads as it falls due."""

    def __init__(self) -> None:
        self._now = 0
        self._due: dict[Ticker, int] = {}
        super().__init__()

    def monotonic_ns(self) -> int:
        return self._now

    def sleep(self, seconds: float) -> None:
        end = self._now + round(seconds * 1e9)
        while self._due and self._due[ticker := min(self._due, key=self._due.get)] <= end:
            self._now = self._due[ticker]
            self._due[ticker] += round(ticker.seconds * 1e9)
            ticker.action()
        self._now = end

    def start(self, ticker: Ticker) -> Ticker:
        ticker.first()
        ticker.started.set()
        self._due[ticker] = self._now + round(ticker.seconds * 1e9)
        return ticker

    def stop(self, *tickers: Ticker, patience: float) -> bool:
        for ticker in tickers:
            del self._due[ticker]
            ticker.last()
        return True
