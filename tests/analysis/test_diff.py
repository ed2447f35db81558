import numpy as np
import pytest

import metricsunits as mu
from metricsunits.views.terminal.diff import print_diff
from tests.analysis.synthetic import NAN, Run, lockstep, table, veles


def solve(out, change=None, steps=20, **options):
    arrays = {"grid.u": np.array([1.0, -1, 3]), "grid.v": np.ones(3)}
    with mu.watch(arrays, out=out, **options) as run:
        for step in range(1, steps + 1):
            arrays["grid.v"] += arrays["grid.u"] / 8
            arrays["grid.u"] *= 1.25
            if step == 12 and change:
                change(arrays["grid.u"])
            run.step(total=arrays["grid.v"].sum(), step_time=np.random.default_rng().random())
    return run.results


def where(figures):
    first = figures["first_difference"]
    return first and (first["step"], first["unit"], first["attr"])


def test_equal_runs_do_not_differ_and_clocks_are_left_out(tmp_path):
    figures = mu.diff(solve(tmp_path / "a"), solve(tmp_path / "b"), min_ms=1e6)
    assert (figures["differs"], figures["first_difference"], figures["slower"]) == (False, None, [])
    assert figures["compared"]["arrays"] == 2
    assert [each["name"] for each in figures["not_compared"]] == ["step_time"]


def test_one_bit_parts_two_runs_unless_a_tolerance_allows_it(tmp_path):
    good, bad = solve(tmp_path / "a"), solve(tmp_path / "b", lambda u: np.nextafter(u, 99, out=u))
    assert where(mu.diff(good, bad)) == (12, "grid", "u")
    assert where(mu.diff(good, bad, tolerance=1e-6)) is None
    worse = solve(tmp_path / "c", lambda u: np.multiply(u, 1.01, out=u))
    assert where(mu.diff(good, worse, tolerance=0.005)) == (12, "grid", "u")
    assert where(mu.diff(good, worse, tolerance=0.02)) is None


def test_a_checksum_parts_runs_whose_statistics_agree(capsys):
    figures = mu.diff(
        Run().results(),
        Run().set("arrays", {"unit": "head", "attr": "bias", "step": 7}, checksum=0).results(),
    )
    assert where(figures) == (7, "head", "bias")
    print_diff(figures)
    assert "at step 7, in head.bias: the statistics agree" in capsys.readouterr().out


def test_only_common_steps_are_compared_and_the_rest_is_listed(tmp_path):
    figures = mu.diff(solve(tmp_path / "a"), solve(tmp_path / "b", steps=30, every=5, include="grid.u"))
    assert figures["first_difference"] is None
    assert {"kind": "array", "name": "grid.v", "reason": "only in the good run"} in figures["not_compared"]
    assert {each["reason"] for each in figures["not_compared"] if each["kind"] == "steps"} == {
        "only in the good run",
        "only in the bad run",
    }


def test_gradients_come_before_weights_and_the_rank_is_named():
    ranks = ("rank0", "rank1")
    bad = Run(slaves=ranks).set("arrays", {"slave": "rank1", "step": 9}, l2=3.0, checksum=0)
    first = mu.diff(Run(slaves=ranks).results(), bad.results())["first_difference"]
    assert (first["slave"], first["name"], first["statistic"], first["bad"]) == (
        "rank1",
        "head.bias.grad",
        "l2",
        3,
    )


def test_nan_equals_nan_and_nothing_else_at_any_tolerance():
    sound, spoilt = veles(a=([1, 1], [5, 5])), veles(a=([1, NAN], [5, NAN]))
    assert where(mu.diff(spoilt, spoilt)) is None
    assert where(mu.diff(sound, spoilt, tolerance=1e9)) == (2, "a", "weights")


def test_a_scalar_is_the_first_difference_where_no_array_differs():
    first = mu.diff(Run().results(), Run().set("scalars", {"step": 4}, value=9.0).results())[
        "first_difference"
    ]
    assert (first["name"], first["step"], first["unit"]) == ("loss", 4, None)


def test_jobs_are_matched_whichever_slave_did_them():
    def run(owner, odd_job=None):
        rows, steps = [], {}
        for job in range(10):
            slave = f"slave{owner(job)}"
            steps[slave] = steps.get(slave, 0) + 1
            values = {"abs": job + (job == odd_job) / 2, "delta": float(owner(job))}
            rows.append(
                {"slave": slave, "step": steps[slave], "job": job, "unit": "a", "attr": "w", **values}
            )
        return mu.Results({"arrays": table(rows)})

    good = run(lambda job: job % 2)
    assert not mu.diff(good, run(lambda job: job // 5))["differs"]
    assert mu.diff(good, run(lambda job: job // 5, 6))["first_difference"]["job"] == 6


def test_operations_that_slowed_are_a_difference(capsys):
    good, bad = (lockstep(lambda *_: 1, lambda *_, ms=ms: ms) for ms in (5, 12))
    figures = mu.diff(good, bad)
    assert (figures["differs"], [each["name"] for each in figures["slower"]]) == (True, ["forward"])
    assert not mu.diff(bad, good)["differs"]
    assert not mu.diff(good, bad, slowdown=2)["differs"]
    print_diff(figures)
    assert "from 5 ms to 12 ms, 2.4 times as long" in capsys.readouterr().out


def test_runs_with_nothing_in_common_do_not_pass_as_equal():
    assert mu.diff(veles(a=([1], [5])), veles(b=([1], [5])))["differs"]


def test_a_bad_tolerance_is_refused():
    with pytest.raises(mu.UsageError, match="tolerance"):
        mu.diff(mu.Results(), mu.Results(), tolerance=-1)


def test_equal_timings_do_not_pass_runs_whose_arrays_have_no_partner():
    spans = lockstep(lambda *_: 1, lambda *_: 5).table("spans")
    good, bad = (
        mu.Results({"arrays": veles(**{unit: ([1], [5])}).table("arrays"), "spans": spans}) for unit in "ab"
    )
    assert mu.diff(good, bad)["differs"]
    assert not mu.diff(good, mu.Results({"spans": spans}))["differs"]
