import pytest

from tests.cluster.harness import Cluster


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = Cluster(tmp_path)
    yield made
    made.end_all()
