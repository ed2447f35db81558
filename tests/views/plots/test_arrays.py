import numpy as np
import pytest

import metricsunits as mu
from metricsunits.store.results_pickle import write_results_pickle
from metricsunits.views.plots.arrays import arrays
from metricsunits.views.plots.figure import save
from tests.views.runs import SPARSE_SOURCES, array_columns, run_of


def titles(figure):
    return [title for axes in figure.axes if (title := axes.get_title("left"))]


def marked(axes):
    return {
        line.get_marker(): list(line.get_xdata()) for line in axes.lines if line.get_linestyle() == "None"
    }


def test_a_long_series_keeps_its_one_spike_and_marks_its_one_nan_and_inf():
    columns = array_columns(slaves=1, arrays=1, steps=100_000)
    columns["delta"][[31_336, 50_000, 70_000], 0, 0] = 77, np.nan, np.inf
    figure = arrays(run_of(columns), statistics="delta")
    x, y = figure.axes[0].lines[0].get_data()
    assert len(x) < 1000 and (x[np.nanargmax(y)], np.nanmax(y)) == (31_337, 77)
    assert marked(figure.axes[0]) == {"x": [50_001], "^": [70_001]}
    assert "thinned" in figure.get_supxlabel()


def test_of_many_arrays_the_unusual_are_drawn_and_the_picture_says_so():
    columns = array_columns(arrays=300)
    columns["abs"][40, 1, 250] = np.nan
    columns["delta"][60, 0, 111] *= 30
    figure = arrays(run_of(columns), most=2)
    assert titles(figure) == ["layer111.weight", "layer250.weight"]
    assert "2 most unusual of 300 arrays" in figure.get_supxlabel()


def test_statistics_arrays_and_slaves_are_chosen():
    columns = array_columns(slaves=3, arrays=3)
    figure = arrays(
        run_of(columns, ["a[0]", "b", "c"]),
        statistics=["update_ratio"],
        arrays=["a[0].weight", "c.*"],
        slaves="*2",
    )
    assert titles(figure) == ["a[0].weight", "c.weight"]
    (line,) = figure.axes[1].lines
    np.testing.assert_array_equal(line.get_ydata(), (columns["delta_l2"] / columns["l2"])[:, 2, 2])


def test_an_array_with_no_change_shows_its_l2_norm_instead():
    rows = {"attr": ["w", "w.grad"], "step": [1, 1], "delta": [1.0, None], "l2": [2.0, 3.0]}
    panels = arrays(mu.Results({"arrays": rows})).axes
    assert [(each.get_ylabel(), each.lines[0].get_ydata()[0]) for each in panels] == [("delta", 1), ("l2", 3)]


def test_many_slaves_share_one_line_that_keeps_the_spike_of_any():
    columns = array_columns(slaves=40, arrays=1)
    columns["delta"][50, 39, 0] = 77
    figure = arrays(run_of(columns))
    (line,) = figure.axes[0].lines
    assert max(line.get_ydata()) == 77 and figure.legends[0].texts[0].get_text() == "all 40 slaves"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistics": "norm"}, "no statistic 'norm'; there are delta"),
        ({"statistics": ["delta", "unchanged"]}, "no values of unchanged"),
        ({"arrays": "fc*"}, "no array matches 'fc\\*'; there are layer0.weight"),
        ({"slaves": "rank7"}, "no slave matches 'rank7'"),
        ({"most": 1000}, "1 to 64 arrays"),
    ],
)
def test_a_choice_that_cannot_be_drawn_says_why(options, message):
    with pytest.raises(mu.UsageError, match=message):
        arrays(run_of(array_columns()), **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("source", SPARSE_SOURCES)
def test_any_source_is_drawn_or_said_to_have_nothing_to_draw(source, tmp_path):
    results = mu.Results(SPARSE_SOURCES[source])
    if source in ("veles", "one row", "no steps"):
        save(arrays(results), tmp_path / "a.png")
        assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    else:
        with pytest.raises(mu.UsageError, match=r"no rows of arrays|no values of delta or abs"):
            arrays(results)


def test_the_command_draws_huge_values_and_names_that_look_like_mathematics(cli, tmp_path):
    columns = array_columns(arrays=2, steps=20)
    columns["l2"][:, 0, 0], columns["std"][:, 1, 0] = np.logspace(-300, 308, 20), np.logspace(0, 308, 20)
    write_results_pickle(run_of(columns, [r"$\broken{$", "b"]), tmp_path / "run.pickle")
    done = cli("plot", "arrays", "run.pickle", "-o", "a.svg", "--statistics", "l2, std", "--arrays", "$*")
    assert (done.returncode, done.stderr) == (0, "")
    picture = (tmp_path / "a.svg").read_text()
    assert "standard deviation" in picture and "capped" in picture and "b.weight" not in picture
