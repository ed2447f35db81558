"""`Monitor`: the new findings of a live run, at a cost that does not grow with it.

The rules run on a bounded view. Once that lacks rows it can mislead them, so from then on it only raises a suspicion.
`diagnose` then reads the whole run, and only its findings are passed on.
"""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from pathlib import Path

from metricsunits.diagnosis.diagnose import diagnose
from metricsunits.diagnosis.live.causes import Causes, Published
from metricsunits.query.collecting import extent
from metricsunits.query.following import Follower
from metricsunits.query.narrowing import narrowed
from metricsunits.query.results import Results, open_folder
from metricsunits.store.schemas import HISTOGRAMS
from metricsunits.store.tables import stored_rows

UNREAD = (HISTOGRAMS,)  # By any rule.
# A run of so many rows is diagnosed in a second or two, for which a loop can wait.
QUICK_ROWS = 1 << 21
# A longer diagnosis goes on beside the later checks, so that it holds up no NaN.
_PATIENCE_SECONDS = 3.0
# After a diagnosis of the whole run, the next waits for so many times the processor time that it took: if a suspicion
# stays that it did not confirm, and if there is none. The latter finds what no view shows.
_REST_IN_DOUBT, _REST = 20, 5000


class Monitor:
    """With `only`, suspicions come from the writers of that name alone.

    With `resumed_after`, a finding that began by that step counts only if the later steps show it too.
    """

    def __init__(
        self,
        folder: Path,
        thresholds: Mapping[str, float] | None = None,
        only: str | None = None,
        resumed_after: int = 0,
    ) -> None:
        self.folder, self._thresholds, self._only, self._resumed_after = (
            folder,
            thresholds,
            only,
            resumed_after,
        )
        self._follower = Follower(folder, only, UNREAD)
        self._suspected, self.told = Causes(), Causes()
        self._whole: Future[list[Published]] | None = (
            None  # The diagnosis of the whole run that is under way.
        )
        self._has_news = False  # A suspicion that arose after the last of those began.
        self._last_ended, self._last_took = time.monotonic(), 0.0

    def move_to(self, folder: Path) -> None:
        if folder != self.folder:
            self.folder, self._follower = folder, Follower(folder, self._only, UNREAD)

    def check(self, last_step: int | None = None) -> list[Published]:
        began = time.thread_time()
        suspects = self._standing(self._follower.view(last_step))
        news = self._suspected.new_among(suspects)
        if self._follower.is_whole and self._only is None:
            self._last_ended, self._last_took = time.monotonic(), time.thread_time() - began
            return self.told.new_among(suspects)
        self._has_news |= bool(news) or self._follower.passed_over_rows
        if self._whole is None and (self._has_news or self._has_rested(suspects)):
            self._has_news, self._whole = False, _in_background(self._of_whole_run)
            wait([self._whole], _PATIENCE_SECONDS)
        if self._whole is None:
            return []
        if not self._whole.done():  # A NaN is one whichever rows are left out.
            return self.told.new_among(
                (each for each in news if each["rule"] == "non-finite"), is_whole=False
            )
        done, self._whole = self._whole, None
        return self.told.new_among(done.result())

    def check_at_once(self, last_step: int | None = None) -> list[Published]:
        """For a loop that waits. Of a large run it gives only the urgent findings of the view."""
        if whole := self._whole_if_small():
            return self.told.new_among(self._standing(whole))
        suspects = self._standing(self._follower.view(last_step))
        return self.told.new_among((each for each in suspects if _is_urgent(each, last_step)), is_whole=False)

    def check_at_end(self) -> list[Published]:
        whole = self._whole_if_small()
        return self.told.new_among(self._standing(whole)) if whole else self.check()

    def _has_rested(self, suspects: list[Published]) -> bool:
        is_in_doubt = not self.told.knows_all(suspects)
        rest = self._last_took * (_REST_IN_DOUBT if is_in_doubt else _REST)
        return (is_in_doubt or self._only is None) and time.monotonic() >= self._last_ended + rest

    def _of_whole_run(self) -> list[Published]:
        """Less a NaN that began after the view's end, since a loss scaler may be about to skip it."""
        began, ends = time.thread_time(), self._follower.closed_steps
        try:
            found = self._standing(open_folder(self.folder))
        finally:
            self._last_ended, self._last_took = time.monotonic(), time.thread_time() - began
        return [
            each
            for each in found
            if each["rule"] != "non-finite"
            or (each["step"] or 0) <= ends.get(each["slave"], each["step"] or 0)
        ]

    def _whole_if_small(self) -> Results | None:
        whole = open_folder(self.folder) if self._follower.rows_read <= QUICK_ROWS else None
        return whole if whole and stored_rows(whole) <= QUICK_ROWS else None

    def _standing(self, results: Results) -> list[Published]:
        findings: list[Published] = diagnose(results, self._thresholds)["findings"]
        start = self._resumed_after
        old = [each for each in findings if start and each["step"] is not None and each["step"] <= start]
        if not old:
            return findings
        has_later = (extent(results, "spans", "step") or (0, 0))[1] > start
        later = (
            diagnose(narrowed(results, (start + 1, None)), self._thresholds)["findings"] if has_later else []
        )
        rules = {each["rule"] for finding in later for each in (finding, *finding["folded"])}
        return [each for each in findings if each["rule"] in rules or all(each is not one for one in old)]


def _in_background(work: Callable[[], list[Published]]) -> Future[list[Published]]:
    """Not by an executor, whose thread would keep the process from ending on Ctrl-C."""
    future: Future[list[Published]] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="metricsunits-diagnosis", daemon=True).start()
    return future


def _is_urgent(finding: Published, last_step: int | None) -> bool:
    """A NaN, or what began in the step that the loop has just closed and is critical."""
    is_recent = last_step is not None and (finding["step"] or 0) >= last_step - 1
    return bool(finding["rule"] == "non-finite" or (is_recent and finding["severity"] == "critical"))
