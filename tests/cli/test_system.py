import json

import pytest

from metricsunits.store.results_pickle import write_results_pickle
from tests.analysis.system.test_figures import CPU, results_of, series


@pytest.fixture(autouse=True)
def two_nodes(tmp_path):
    parts = [series("[b]a", CPU, f"cpu{core}", range(5), core) for core in (1, 10)]
    parts += [series("b", CPU, "cpu1", range(5), 50), series("b", "", "IOPS", range(5), 1234)]
    write_results_pickle(results_of(*parts), tmp_path / "run.pickle")


def test_system_prints_totals_with_their_units(cli):
    lines = [line.split() for line in cli("system", "run.pickle").stdout.splitlines()]
    assert lines[1:5] == [
        [CPU, "node_total", "total", "27.8%", "1.0%", "50.0%"],
        ["[b]a", "total", "5.5%", "1.0%", "10.0%"],
        ["b", "cpu1", "50.0%", "50.0%", "50.0%"],
        ["IOPS", "b", "1,234/s", "1,234/s", "1,234/s"],
    ]


def test_json_holds_the_totals_of_the_selection(cli):
    done = cli("system", "run.pickle", "--dimensions", "CPU", "--names", "cpu1", "--json")
    assert json.loads(done.stdout)["totals"] == {"[b]a": {CPU: 1}, "b": {CPU: 50}, "node_total": {CPU: 25.5}}


def test_a_selection_that_matches_nothing_gives_a_sentence(cli, tmp_path):
    sentence = "No dimension matches 'GPU'; there are CPUUtilization, IOPS.\n"
    printed = cli("system", "run.pickle", "--dimensions", "GPU")
    assert (printed.returncode, printed.stdout) == (0, sentence)
    drawn = cli("plot", "heatmap", "run.pickle", "--dimensions", "GPU", "-o", "a.png")
    assert (drawn.returncode, drawn.stderr) == (2, f"metricsunits: {sentence}")
    assert not (tmp_path / "a.png").exists()


def test_plot_heatmap_draws_the_chosen_rows(cli, tmp_path):
    assert cli("plot", "heatmap", "run.pickle", "--names", "cpu1", "-o", "a.svg").returncode == 0
    picture = (tmp_path / "a.svg").read_text()
    assert "[b]a cpu1" in picture and "cpu10" not in picture
