"""`generate_graph` and `metricsunits graph`."""

from xml.etree import ElementTree

import pytest
from matplotlib.image import imread

import metricsunits as mu
from tests.conftest import ROOT

ODD = 'a "b" <c> $d$ \\'


@pytest.fixture
def workflow():
    workflow = mu.Workflow()
    repeater = mu.Repeater(workflow).link_from(workflow.start_point)
    own = mu.Unit(workflow, ODD).link_from(repeater)
    repeater.link_from(own)
    done = mu.Bool()
    workflow.end_point.link_from(own).gate_block, repeater.gate_block = ~done, done
    return workflow


def test_dot_has_each_link_and_gate(workflow, tmp_path):
    dot = workflow.generate_graph(tmp_path / "graph.dot")
    assert dot == (tmp_path / "graph.dot").read_text()
    assert dot.count("->") == 4
    assert "blocked if flag 1" in dot
    assert "blocked if not flag 1" in dot
    assert 'a \\"b\\" <c> $d$ \\\\' in dot


def test_a_picture_needs_no_other_program_and_keeps_names_as_text(workflow, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    workflow.generate_graph(tmp_path / "graph.svg")
    workflow.generate_graph(tmp_path / "graph.png")
    assert ElementTree.parse(tmp_path / "graph.svg").getroot().tag.endswith("svg")
    assert imread(tmp_path / "graph.png").std() > 0


def test_an_unknown_suffix_is_refused(workflow, tmp_path):
    with pytest.raises(mu.UsageError, match="svg"):
        workflow.generate_graph(tmp_path / "graph.docx")
    assert not list(tmp_path.iterdir())


def test_the_command_draws_without_running(cli, tmp_path):
    cli("graph", ROOT / "examples" / "kmeans.py", "-o", "graph.dot", check=True)
    assert "Rounds" in (tmp_path / "graph.dot").read_text()
    assert [each.name for each in tmp_path.iterdir()] == ["graph.dot"]
