"""Keeping our failures from the training."""

import logging
from collections.abc import Callable
from typing import Any

from metricsunits.errors import MetricsUnitsError, first_line

_log = logging.getLogger(__name__)


class Guard:
    """Warns once of each thing. It logs, because a `warnings` filter can turn a warning into an exception."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def warn(self, topic: str, message: str) -> None:
        if topic not in self._told and message not in self._told:
            self._told |= {topic, message}
            _log.warning("metricsunits.watch: %s", message)

    def call(self, what: str, function: Callable[..., object], *arguments: Any) -> None:
        try:
            function(*arguments)
        except MetricsUnitsError as error:  # The user can mend these, so each place gets its say.
            self.warn(what, f"{error}; the training goes on without those rows")
        except Exception as error:
            self.warn(
                "", f"recording {what} failed ({first_line(error)}); the training goes on without those rows"
            )
