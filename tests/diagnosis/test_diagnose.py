import dataclasses
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import metricsunits as mu
from metricsunits.diagnosis import rules
from metricsunits.diagnosis.rules import all_rules
from metricsunits.store.schemas import STANDARD
from metricsunits.views.terminal.diff import print_diff
from metricsunits.views.terminal.findings import print_findings
from tests.analysis.synthetic import Run, findings, table, veles
from tests.conftest import ROOT

RULES = all_rules()
NAMES = [rule.name for rule in RULES]


def test_a_rule_without_its_data_is_not_checked_and_never_healthy(capsys):
    diagnosis = mu.diagnose(mu.Results())
    assert (diagnosis["checked"], list(diagnosis["not_checked"])) == ([], NAMES)
    print_findings(diagnosis)
    assert "No findings" not in capsys.readouterr().out
    checked = mu.diagnose(veles(a=([1] * 20, [5] * 20)))["checked"]
    assert checked == ["non-finite", "frozen", "exploding", "vanishing", "spike"]


@pytest.mark.parametrize(
    ("thresholds", "words"),
    [
        ({"spikes.factor": 1}, "does not start with a rule"),
        ({"spike.fator": 1}, "spike.factor"),
        ({"spike.factor": "big"}, "finite number"),
        ({"spike.factor": float("nan")}, "finite number"),
        ({"spike.window": 2.5}, "whole number"),
        ([1], "mapping"),
    ],
)
def test_a_bad_threshold_is_named(thresholds, words):
    with pytest.raises(mu.UsageError, match=words):
        mu.diagnose(mu.Results(), thresholds)


def test_the_manual_lists_every_threshold_with_its_default():
    listed = re.findall(
        r"^\| `([a-z-]+\.\w+)` \| ([\d.e-]+) \|", (ROOT / "docs/diagnose.md").read_text(), re.M
    )
    assert {name: float(value) for name, value in listed} == {
        f"{rule.name}.{name}": value
        for rule in RULES
        for name, value in dataclasses.asdict(rule.thresholds()).items()
    }


def test_the_order_of_rows_does_not_matter():
    run = Run().set("arrays", {"unit": "head", "attr": "weight.grad", "step": 60}, l2=900.0)
    before = findings(run)
    np.random.default_rng(0).shuffle(run.arrays)
    assert findings(run) == before != []


def test_names_cannot_steer_the_terminal(capsys):
    print_findings(mu.diagnose(veles(**{"[bold]\x1b[2J": ([0] * 9, [1] * 9)})))
    assert "[bold]\\x1b[2J.weights never moved" in capsys.readouterr().out


def test_the_samples_of_other_tools_give_no_finding(shared_data):
    for path in (*shared_data.glob("veles/*.pickle"), *shared_data.glob("system/*.algo-1.json")):
        assert findings(mu.load(path)) == []


_TEXTS = {
    "slave": ["rank0", "rank1"],
    "unit": ["a", "b"],
    "attr": ["weight", "weight.grad", "bias", "output"],
    "name": ["loss", "backward", "forward"],
    "kind": ["step", "wait", "span", "unit"],
    "dimension": ["ProcessMemory", "CPUUtilization"],
}


def _junk(rng):
    """Standard tables of anything, with nulls in some columns and nothing but nulls in others."""
    tables = {}
    floats = [[0.0, 1.0, -1.0, 1e300, 1e-300, 50.0, np.nan, np.inf], [0.0, 1.0, 1e-9, 1e9], [0.0]][
        rng.integers(3)
    ]
    for name, columns in STANDARD.items():
        size, made = rng.choice([0, 1, 40, 600]), {}
        for column, kind in columns.items():
            counts = (
                [0]
                if column in ("nans", "infs", "attempt") and rng.random() < 0.7
                else range(rng.choice([2, 60]))
            )
            choices = {str: _TEXTS.get(column, ["x", "y"]), float: floats, int: list(counts)}[kind]
            nulls = rng.choice([0, 0, 0, 0.2, 1])
            made[column] = [
                None if rng.random() < nulls else choices[each]
                for each in rng.integers(len(choices), size=size)
            ]
        tables[name] = made
    return mu.Results(tables, complete=bool(rng.integers(2)))


@given(st.integers(0, 2**32))
def test_any_tables_with_any_thresholds_give_plain_figures(seed):
    rng = np.random.default_rng(seed)
    lowest = {
        f"{rule.name}.{name}": 1 if isinstance(value, int) else float(rng.choice([0, 1, 1e300]))
        for rule in RULES
        for name, value in dataclasses.asdict(rule.thresholds()).items()
        if seed % 2 and rng.random() < 0.5
    }
    results = _junk(rng)
    diagnosis = mu.diagnose(results, lowest)
    assert sorted([*diagnosis["checked"], *diagnosis["not_checked"]]) == sorted(NAMES)
    assert mu.diff(results, results)["first_difference"] is None
    difference = mu.diff(results, _junk(rng), tolerance=seed % 3 / 10)
    json.dumps([diagnosis, difference])
    print_findings(diagnosis)
    print_diff(difference)


def test_a_users_own_tables_may_have_our_names():
    run = Run()
    own = table([{"slave": "local", "step": 1, "lr": "high", "role": 3}])
    assert findings(mu.Results({"arrays": table(run.arrays), "updates": own, "tensors": own})) == []


def test_a_rule_is_one_new_file(tmp_path, monkeypatch):
    (tmp_path / "too_quiet.py").write_text(
        "from dataclasses import dataclass\n"
        "from metricsunits.diagnosis.findings import Finding\n"
        "@dataclass\n"
        "class Quiet(Finding):\n"
        "    scalars: int\n"
        "def check(evidence, limits):\n"
        "    yield Quiet(len(evidence.scalars), place={'step': 3})\n"
    )
    monkeypatch.setattr(rules, "__path__", [*rules.__path__, str(tmp_path)])
    diagnosis = mu.diagnose(mu.Results())
    (found,) = diagnosis["findings"]
    assert (diagnosis["checked"], found["figures"]) == (["too-quiet"], {"scalars": 0})
    assert (found["rule"], found["message"]) == ("too-quiet", "Quiet at step 3: scalars 0")


def test_the_failed_slave_comes_from_a_field_and_not_from_the_errors_words():
    writer = {"attempt": 0, "name": "master", "status": "failed", "lost_peer": False, "unit_failed_on": "b"}
    writer["error"] = "unit u failed in run() on a"
    scalars = {"slave": ["a", "b"], "step": [1, 2], "name": ["x", "x"], "value": [1.0, 1.0]}
    results = mu.Results({"scalars": scalars}, meta={"writers": [writer]}, complete=False)
    assert [each["slave"] for each in mu.diagnose(results)["findings"]] == ["b"]
