import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from benchmarks.simulated_clock import SimulatedClock

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture
def shared_data():
    """Real third-party files, which are kept beside the checkout and not in it."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the third-party sample files are not beside this checkout")
    return folder


@pytest.fixture
def cli(tmp_path):
    """Runs the real program in the test's own folder, and returns the finished process."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "metricsunits", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=tmp_path, **options)

    return run


@pytest.fixture
def clock(monkeypatch):
    """The clock of every recording that the test starts in its own process."""
    simulated = SimulatedClock()
    monkeypatch.setattr("metricsunits.recording.recording.Clock", lambda: simulated)
    return simulated
