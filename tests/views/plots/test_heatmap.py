import io
from itertools import pairwise

import numpy as np
import pytest

import metricsunits as mu
from metricsunits.views.plots.heatmap import heatmap
from tests.analysis.system.test_figures import CPU, EPOCH, results_of, series


def drawn(results, **options):
    figure = heatmap(results, **options)
    figure.savefig(io.BytesIO(), format="png")
    return figure, figure.axes[0]


def test_colours_run_from_0_to_100_with_a_bar_and_rates_name_their_peak():
    results = results_of(
        series("$a$\x1b", "", "MemoryUsedPercent", range(1, 11), 6),
        series("b", "Algorithm", "ReceiveBytesPerSecond", range(1, 6), 2e6),
        scalars={"step": [1, 2], "time_ns": [EPOCH + 4 * 10**9, EPOCH + 8 * 10**9]},
    )
    _, axes = drawn(results)
    (image,) = axes.images
    assert image.get_clim() == (0, 100) and image.colorbar is not None
    memory, network = (image.get_array()[int(place)] for place in axes.get_yticks())
    assert memory.filled(-1) == pytest.approx(6)
    assert network.filled(-1) == pytest.approx(np.repeat([100, -1], len(network) // 2))
    labels = [each.get_text() for each in axes.get_yticklabels()]
    assert labels == [r"\$a\$\x1b", "b ReceiveBytesPerSecond (peak 2 MB/s)"]
    assert axes.child_axes[0].get_xticks().tolist() == [4, 8]


def test_64_nodes_of_64_cores_stay_readable():
    parts = [series(f"algo-{n}", CPU, f"cpu{core}", range(3), n) for n in range(64) for core in range(64)]
    parts += [
        series(f"algo-{n}", "", name, range(3), 5)
        for n in range(64)
        for name in ("IOPS", "MemoryUsedPercent")
    ]
    results = results_of(*parts)
    _, axes = drawn(results)
    labels = axes.get_yticklabels()
    assert [each.get_text() for each in labels[:65]] == [
        "node_total",
        *(f"algo-{n} total" for n in range(64)),
    ]
    assert all(a.get_window_extent().y0 >= b.get_window_extent().y1 for a, b in pairwise(labels))
    assert heatmap(results, names="cpu").get_figheight() < 25


def test_one_sample_draws_and_none_is_a_sentence():
    _, axes = drawn(results_of(series("a", "", "IOPS", [0], 0)))
    assert axes.images[0].get_array().max() == 0
    with pytest.raises(mu.UsageError, match="no system metrics"):
        heatmap(mu.Results())
