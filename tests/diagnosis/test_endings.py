"""How a run ended, or that it has not."""

import time

import pytest

import metricsunits as mu
from tests.conftest import ROOT
from tests.loop.conftest import in_own_folder  # noqa: F401
from tests.loop.test_writers import eventually, faults, paused, record, script

LIVE = "run = mu.watch({}, out='run'); run.step(loss=1); pause()"
SIMULATED = f"""
sys.path.insert(0, {str(ROOT)!r})
from benchmarks.simulated_clock import SimulatedClock
from unittest import mock
mock.patch("metricsunits.recording.recording.Clock", return_value=(clock := SimulatedClock())).start()
run = mu.watch({{}}, out="run")
"""


def test_a_live_run_passes_diagnose_and_a_killed_one_fails_it_at_once(cli):
    with paused(LIVE) as process:
        assert (mu.load("run").status, mu.load("run").complete) == ("running", False)
        assert cli("diagnose", "run").returncode == 0
        process.kill()
        eventually(lambda: mu.load("run").status == "killed")  # before its parent has waited for it
    assert cli("diagnose", "run").returncode == 1
    assert mu.runs("run")["status"].to_pylist() == ["killed"]
    assert record([1], writer="eval").status == "killed"
    assert record([1]).status == "complete"


def test_from_another_host_a_kill_shows_within_30_seconds(monkeypatch):
    with paused("import socket; socket.gethostname = lambda: 'far-away'\n" + LIVE):
        assert mu.load("run").status == "running"
    later = time.time_ns() + 30 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    monkeypatch.setattr(time, "time", lambda: later / 1e9)
    assert mu.load("run").status == "killed"


@pytest.mark.parametrize(
    ("block", "usual", "last", "hung"),
    [
        ("run.span('backward')", 0.1, 0.6, None),
        ("run.span('backward')", 20, 30, None),
        ("run.span('backward')", 0.1, 90, 90),
        ("run.phase('validation')", 0.1, 90, 90),
        ("memoryview(b'')", 0.1, 90, 90),
    ],
)
def test_a_hang_is_told_from_a_sudden_death_and_has_its_length(block, usual, last, hung):
    code = f"""
for _ in range(6):
    with {block}: clock.sleep({usual})
    run.step(loss=1)
with {block}: clock.sleep({last}); os.kill(os.getpid(), 9)
"""
    script(SIMULATED + code, -9)
    ((rule, message, figures),) = faults(mu.load("run"), ["rule", "message", "figures"])
    assert (rule, figures["status"], "hung" in message) == ("incomplete", "killed", bool(hung))
    assert figures.get("hung_s") == (hung and pytest.approx(hung, abs=1))
    assert hung or "stayed" not in message


@pytest.mark.parametrize(
    ("error", "status"), [(OSError("full"), "failed"), (KeyboardInterrupt(), "interrupted")]
)
def test_an_error_given_to_close_is_not_undone_by_the_end_of_with(error, status):
    with mu.watch({}, out="run") as run:
        run.step(loss=1)
        run.close(error=error)
    for results in (run.results, mu.load("run/results.pickle")):
        assert (results.status, results.complete) == (status, False)
        assert faults(results, ["rule"]) == [("incomplete",)]


@pytest.mark.parametrize(
    ("ending", "exit_code", "status", "noted"),
    [
        ("try: 1 / 0\nfinally: run.close()", 1, "failed", True),
        ("try: 1 / 0\nexcept ZeroDivisionError: pass", 0, "complete", True),
        ("try: pass\nfinally: run.close()\n1 / 0", 1, "complete", False),
    ],
)
def test_a_script_without_with_is_never_called_clean_after_an_exception(ending, exit_code, status, noted):
    script("run = mu.watch({}, out='run'); run.step(loss=1)\n" + ending, exit_code)
    for results in (mu.load("run"), mu.load("run/results.pickle")):
        verdict = mu.diagnose(results)
        assert (verdict["status"], bool(verdict["findings"] or verdict["caveats"])) == (status, noted)


def test_a_crash_that_passes_through_finally_and_is_caught_further_up_is_noted():
    with pytest.raises(MemoryError):
        run = mu.watch({}, out="run")
        try:
            raise MemoryError
        finally:
            run.close()
    assert "MemoryError" in str(mu.diagnose(run.results))
