import json

import numpy as np

import metricsunits as mu


def record(out, last=1.0):
    x = np.ones(3)
    with mu.watch({"x": x}, out=out) as run:
        for step in range(1, 21):
            x += last if step == 20 else 1
            run.step()


def test_diagnose_exits_with_1_on_a_finding_and_prints_strict_json(cli, tmp_path):
    record(tmp_path / "good")
    record(tmp_path / "bad", np.nan)
    good, bad = cli("diagnose", "good"), cli("diagnose", "bad", "--json")
    assert (good.returncode, bad.returncode) == (0, 1)
    assert good.stdout.startswith("No findings") and "Not checked:" in good.stdout
    (finding,) = json.loads(bad.stdout)["findings"]
    assert finding.keys() >= {
        "rule",
        "severity",
        "message",
        "slave",
        "unit",
        "attr",
        "step",
        "figures",
        "advice",
    }
    assert (finding["rule"], finding["attr"], finding["step"]) == ("non-finite", "x", 20)


def test_thresholds_can_be_set_and_a_bad_one_is_bad_usage(cli, tmp_path):
    record(tmp_path / "run", 6.0)
    assert cli("diagnose", "run", "--threshold", "spike.factor=5").returncode == 1
    for bad in ("spike.factor", "spike.size=5"):
        refused = cli("diagnose", "run", "--threshold", bad)
        assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)


def test_diff_exits_with_1_on_a_difference_beyond_the_tolerance(cli, tmp_path):
    record(tmp_path / "good")
    record(tmp_path / "bad", 1.001)
    parted = cli("diff", "good", "bad", "--json")
    assert (parted.returncode, json.loads(parted.stdout)["first_difference"]["step"]) == (1, 20)
    alike = cli("diff", "good", "bad", "--tolerance", "0.01", "--min-ms", "1000")
    assert (alike.returncode, alike.stdout.splitlines()[0]) == (0, "No difference in 1 array.")
