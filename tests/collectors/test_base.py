import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import metricsunits as mu


class Model(mu.Unit):
    def __init__(self, workflow):
        super().__init__(workflow, "model")
        self.weights, self.loss = np.zeros(3), None

    def run(self):
        self.weights += 1
        self.loss = np.float32(1) / self.weights[0]


class Own(mu.Collector):
    def run(self):
        self.record("own", first=self.workflow["model"].weights[0], note="text")


COLLECTORS = {
    "DiffStats": ("arrays", lambda workflow, model: mu.DiffStats(workflow, arrays={model: "weights"})),
    "ArrayStats": ("arrays", lambda workflow, model: mu.ArrayStats(workflow, arrays={model: "weights"})),
    "Scalars": ("scalars", lambda workflow, model: mu.Scalars(workflow, values={model: "loss"})),
    "own": ("own", lambda workflow, model: Own(workflow)),
}


def build(make):
    workflow = mu.Workflow()
    model = Model(workflow).link_from(workflow.start_point)
    collector = make(workflow, model).link_from(model)
    workflow.end_point.link_from(collector)
    return workflow, collector


@pytest.mark.parametrize("kind", COLLECTORS)
@given(runs_per_job=st.lists(st.integers(0, 3), min_size=1, max_size=5).filter(lambda runs: sum(runs) > 1))
def test_rows_split_into_jobs_and_merged_equal_the_whole(kind, runs_per_job):
    table, make = COLLECTORS[kind]
    (whole, _), (slave, sender), (master, receiver) = build(make), build(make), build(make)
    for runs in runs_per_job:
        for _ in range(runs):
            whole.run()
            slave.run()
        data = pickle.loads(pickle.dumps(sender.generate_data_for_master()))
        receiver.apply_data_from_slave(data, SimpleNamespace(id="local"))
    assert sender.generate_data_for_master() is None
    merged, expected = (each.results.table(table).to_pydict() for each in (master, whole))
    assert expected["step"] == list(range(kind == "DiffStats", sum(runs_per_job)))
    assert merged | {"time_ns": None} == expected | {"time_ns": None}


def test_a_users_columns_may_come_and_go_and_widen():
    workflow = mu.Workflow()
    collector = mu.Collector(workflow)
    collector.record("t", table=np.int8(1), flag=np.True_)
    collector.record("t", table=2.5, name=np.str_("x"), flag=None)
    assert workflow.results.table("t").drop(["attempt", "job", "step"]).to_pylist() == [
        {"slave": "local", "table": 1.0, "flag": True, "name": None},
        {"slave": "local", "table": 2.5, "flag": None, "name": "x"},
    ]


@pytest.mark.parametrize(
    ("table", "columns", "message"),
    [
        ("t", {"x": np.ones(2)}, "not a ndarray"),
        ("t", {"x": 2**63}, "64-bit"),
        ("t", {"known": "text"}, "held numbers so far"),
        ("t", {"slave": "me"}, "filled in"),
        ("t", {"step": 1.5}, "holds int values"),
        ("scalars", {"name": "x", "value": "high"}, "holds float values"),
        ("", {}, "cannot name a table"),
    ],
)
def test_a_row_that_cannot_be_stored_is_refused_at_once_and_harms_no_other(table, columns, message):
    workflow = mu.Workflow()
    collector = mu.Collector(workflow)
    collector.record("t", known=1)
    with pytest.raises(mu.UsageError, match=message):
        collector.record(table, **columns)
    assert workflow.results.table("t")["known"].to_pylist() == [1]


def test_scalars_are_named_by_unit_and_attribute_and_pass_over_none():
    workflow = mu.Workflow()
    unit = mu.Unit(workflow, "u")
    unit.a, unit.b, unit.c, unit.d = np.array([[2]]), None, mu.Bool(True), mu.Array(np.float16(0.5))
    scalars = mu.Scalars(workflow, values={unit: list("abcd")})
    scalars.run()
    rows = workflow.results.table("scalars").to_pydict()
    assert (rows["name"], rows["value"], rows["step"]) == (["u.a", "u.c", "u.d"], [2, 1, 0.5], [0, 0, 0])
    unit.a = np.ones(2)
    with pytest.raises(mu.UsageError, match=r"u\.a is a ndarray of shape \(2,\)"):
        scalars.run()


def test_a_misspelt_scalar_fails_at_initialize_but_one_made_in_a_later_initialize_does_not():
    class Late(mu.Unit):
        def initialize(self, **kwargs):
            self.loss = 1

    workflow = mu.Workflow()
    scalars = mu.Scalars(workflow)
    scalars.register(Late(workflow), "loss")
    workflow.initialize()
    with pytest.raises(mu.GraphError, match="no attribute 'los'; did you mean 'loss'"):
        scalars.register(workflow["Late"], "los")
