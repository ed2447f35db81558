from itertools import combinations

import numpy as np
import pytest

import metricsunits as mu
from benchmarks.latency import LAWS, run_of
from metricsunits.analysis.timing.latency import Fitted, check_ranges, fit_ranges
from metricsunits.analysis.timing.latency_evidence import chance_of_exceeding


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def slow(before, after, **options):
    found = check_ranges(run_of(after), fit_ranges(run_of(before)), **options)["slow"]
    return {each["name"]: each for each in found}


def test_a_range_is_numpys_mean_deviation_and_percentile_in_milliseconds(rng):
    durations = rng.integers(1, 10**4, (2, 3, 41)).astype(float)
    for own, fitted in zip(durations, fit_ranges(run_of(durations)).values(), strict=True):
        expected = [own.mean(), own.std(), np.percentile(own, 99), own.size]
        assert [fitted.pooled[key] for key in ("mean", "std", "p99", "count")] == pytest.approx(expected)


def test_open_nameless_and_redone_spans_are_left_out():
    spans = {
        "name": ["a", "a", None, "open", "a"],
        "attempt": [1, 1, 1, 1, 0],
        "step": [1] * 5,
        "start_ns": [0] * 5,
        "end_ns": [2_000_000, None, 5, None, 9_000_000],
    }
    ranges = fit_ranges(mu.Results({"spans": spans}))
    assert {name: (each.pooled["mean"], each.pooled["count"]) for name, each in ranges.items()} == {
        "a": (2, 1)
    }
    assert fit_ranges(mu.Results()) == {}


@pytest.mark.parametrize(("above", "rank"), [(6, 7), (6, 4), (4, 5), (2, 7), (5, 3)])
def test_the_chance_equals_a_count_over_all_interleavings(above, rank):
    new, old = 6, 7
    counts = [new - (places[rank - 1] - (rank - 1)) for places in combinations(range(new + old), old)]
    assert chance_of_exceeding(above, new, rank, old) == pytest.approx(np.mean(np.array(counts) >= above))


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_a_rerun_of_hundreds_of_noisy_operations_passes_even_with_no_tolerance(law, rng):
    shape = (300, 2, 40)
    assert not slow(law(rng, shape), law(rng, shape), tolerance=0, min_ms=0)


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_slowdowns_are_named_with_their_slave_and_no_others(law, rng):
    before, after = 5 * law(rng, (2, 100, 4, 100))
    after[3] *= 2
    after[7, 2] *= 3
    found = slow(before, after)
    assert sorted(found) == ["op3", "op7"]
    assert (found["op7"]["slave"], found["op7"]["slaves"]) == ("slave2", ["slave2"])
    assert len(found["op3"]["slaves"]) > 1


def test_a_finding_says_by_how_much(rng):
    before, after = 10 * rng.lognormal(0, 0.05, (2, 1, 1, 200))
    found = slow(before, after * 1.5)["op0"]
    assert [found[key] for key in ("ratio", "baseline_ms", "ms")] == pytest.approx([1.5, 10, 15], 0.02)
    assert (found["slave"], found["part"]) == ("slave0", "typical")


def test_frequent_stalls_are_a_slowdown_and_one_stall_is_only_a_worst_span(rng):
    before, after = 10 * rng.lognormal(0, 0.1, (2, 2, 1, 300))
    after[0, 0, ::10] *= 10
    after[1, 0, 5] = 60_000
    figures = check_ranges(run_of(after), fit_ranges(run_of(before)))
    assert [(each["name"], each["part"]) for each in figures["slow"]] == [("op0", "tail")]
    assert [each["ms"] for each in figures["worst_spans"]] == pytest.approx(np.sort(after[0, 0])[:-11:-1])
    after[0] = before[0]
    figures = check_ranges(run_of(after), fit_ranges(run_of(before)))
    assert not figures["slow"]
    assert [figures["worst_spans"][0][key] for key in ("name", "slave", "ms")] == ["op1", "slave0", 60_000]


def test_small_changes_pass_however_many_samples_show_them():
    constant = np.ones((1, 1, 5000))
    assert not slow(10 * constant, 11.5 * constant)
    assert slow(10 * constant, 11.5 * constant, tolerance=0.1)
    assert not slow(0.002 * constant, 0.02 * constant)
    assert slow(0.002 * constant, 0.02 * constant, min_ms=0)
    assert not slow(10 * constant, constant)
    with pytest.raises(mu.UsageError, match="tolerance"):
        slow(constant, constant, tolerance=float("nan"))


def test_slaves_that_always_differed_are_each_held_to_their_own_range(rng):
    before, after = rng.lognormal(0, 0.1, (2, 1, 4, 80)) * np.array([2, 2, 2, 20])[:, None]
    assert not slow(before, after)
    assert not slow(before, after[:, ::-1])  # They joined in another order.
    for slave in (1, 3):
        slowed = after.copy()
        slowed[0, slave] *= 2
        found = slow(before, slowed)["op0"]
        assert (found["slaves"], found["ratio"]) == ([f"slave{slave}"], pytest.approx(2, 0.1))


def test_slaves_with_few_spans_each_are_judged_together(rng):
    before, after = 5 * rng.lognormal(0, 0.1, (2, 1, 30, 3))
    assert slow(before, 2 * after)["op0"]["slave"] is None


def test_too_few_samples_and_unknown_names_are_not_checked():
    many, few = np.ones((2, 1, 50)), np.ones((2, 1, 4))
    for before, after in ((many, few), (few, many)):
        figures = check_ranges(run_of(100 * after), fit_ranges(run_of(before)))
        assert not figures["slow"] and not figures["checked"]
        assert ["too few samples: 4" in each["reason"] for each in figures["not_checked"]] == [True, True]
    fitted = Fitted({"mean": 1, "std": 0}, {})
    figures = check_ranges(run_of(many), {"op0": fitted, "gone": fitted})
    assert (figures["checked"], figures["not_seen"]) == (["op0"], ["gone"])
    assert figures["not_checked"] == [{"name": "op1", "count": 50, "reason": "it has no range"}]


def test_samples_that_could_never_stand_out_are_not_called_checked():
    ten = np.ones((400, 1, 10))
    assert len(check_ranges(run_of(9 * ten), fit_ranges(run_of(ten)))["not_checked"]) == 400


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_ranges_with_only_a_trimmed_mean_and_deviation_work_too(law, rng):
    before, after = 5 * law(rng, (2, 100, 1, 300))
    kept = [each[each < np.percentile(each, 99)] for each in before]
    ranges = {f"op{n}": Fitted({"mean": each.mean(), "std": each.std()}, {}) for n, each in enumerate(kept)}
    after[5] *= 4
    assert [each["name"] for each in check_ranges(run_of(after), ranges)["slow"]] == ["op5"]


def test_a_recorded_sleep_that_got_longer_is_named(clock):
    timelines = [mu.Timeline(mu.Workflow()) for _ in range(2)]
    for _ in range(30):
        for timeline, seconds in zip(timelines, (0.002, 0.03), strict=True):
            with timeline.span("steady"):
                clock.sleep(0.002)
            with timeline.span("load"):
                clock.sleep(seconds)
    good, bad = (timeline.workflow.results for timeline in timelines)
    assert [each["name"] for each in check_ranges(bad, fit_ranges(good))["slow"]] == ["load"]


def test_pytorchs_numbered_steps_are_one_operation(tmp_path):
    names = [f"ProfilerStep#{number}" for number in range(12)] + ["other#1", None]
    results = mu.Results({"spans": {"name": names, "start_ns": [0] * 14, "end_ns": [10**6] * 14}})
    fitted = mu.latency.fit(results, tmp_path)["operations"]
    assert {each["name"]: each["count"] for each in fitted} == {"ProfilerStep": 12, "other#1": 1}
