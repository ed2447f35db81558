import copy
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
from zope.interface import implementer
from zope.interface.verify import verifyObject

import metricsunits as mu


@implementer(mu.IUnit)
class Life(mu.Unit):
    def __init__(self, workflow, name, log, **outcomes):
        super().__init__(workflow, name)
        self.log, self.outcomes = log, outcomes

    def event(self, method):
        self.log.append(f"{self.name}.{method}")
        outcome = self.outcomes.get(method)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome() if outcome else None

    def initialize(self, **kwargs):
        self.kwargs = kwargs
        return self.event("initialize")

    def run(self):
        self.event("run")

    def stop(self):
        self.event("stop")

    def generate_data_for_slave(self, slave):
        self.event("hook")


def chain(workflow, *units):
    for source, target in zip((workflow.start_point, *units), (*units, workflow.end_point), strict=True):
        target.link_from(source)
    return workflow


def test_a_standalone_run_initializes_runs_and_stops_once_and_calls_no_hook():
    workflow, log = mu.Workflow(), []
    second, first = Life(workflow, "b", log), Life(workflow, "a", log)
    chain(workflow, first, second).initialize(device="cpu")
    workflow.run()
    workflow.stop()
    assert log == ["a.initialize", "b.initialize", "a.run", "b.run", "a.stop", "b.stop"]
    assert first.kwargs == {"device": "cpu"}
    assert (first.is_standalone, first.is_master, first.is_slave) == (True, False, False)
    assert verifyObject(mu.IUnit, first)
    assert verifyObject(mu.IDistributable, first)


def test_a_unit_that_returns_true_is_asked_again_after_the_others():
    workflow, log = mu.Workflow(), []
    patient = Life(workflow, "a", log, initialize=lambda: "b.initialize" not in log)
    chain(workflow, patient, Life(workflow, "b", log)).initialize()
    assert log == ["a.initialize", "b.initialize", "a.initialize"]


def test_no_progress_in_initialize_is_an_error_that_names_the_unit():
    workflow = mu.Workflow()
    Life(mu.Workflow(workflow, "outer"), "stubborn", [], initialize=lambda: True)
    with pytest.raises(mu.GraphError, match="'outer/stubborn' keeps asking"):
        workflow.initialize()


def test_a_demand_may_be_met_by_a_later_unit_outside_the_nested_workflow():
    workflow, log = mu.Workflow(), []
    nested = mu.Workflow(workflow, "nested")
    giver = Life(workflow, "giver", log, initialize=lambda: setattr(giver, "size", 0))
    Life(nested, "taker", log).link_attrs(giver, "size").demand("size")
    chain(workflow, nested, giver).initialize()
    assert log == ["giver.initialize", "nested/taker.initialize"]


def test_an_unmet_demand_fails_initialize():
    workflow = mu.Workflow()
    Life(workflow, "taker", []).demand("size")
    with pytest.raises(mu.GraphError, match="'taker' demands 'size'"):
        workflow.initialize()


@pytest.mark.parametrize(
    ("method", "wrong"),
    [
        ("run", lambda self, extra: None),
        ("initialize", lambda self: None),
        ("initialize", lambda self, device, **kwargs: None),
        ("apply_data_from_slave", lambda self: None),
        ("stop", True),
        ("run", lambda self: (yield)),
    ],
)
def test_a_wrong_signature_is_found_before_anything_runs(method, wrong):
    workflow, log = mu.Workflow(), []
    chain(workflow, Life(workflow, "fine", log), type("Wrong", (mu.Unit,), {method: wrong})(workflow))
    with pytest.raises(mu.GraphError, match=f"'Wrong': {method}"):
        workflow.run()
    assert log == ["fine.stop"]


@pytest.mark.parametrize("method", ["initialize", "run", "stop"])
def test_every_unit_stops_whichever_method_fails_and_the_first_failure_is_raised(method):
    workflow, log, original = mu.Workflow(), [], ValueError("boom")
    units = Life(workflow, "a", log, **{method: original}), Life(workflow, "b", log, stop=OSError())
    with pytest.raises(
        mu.UnitError, match=rf"'a' failed in {method}\(\) on local: ValueError: boom"
    ) as caught:
        chain(workflow, *units, Life(workflow, "c", log)).run()
    assert caught.value.__cause__ is original
    assert [event for event in log if "stop" in event] == ["a.stop", "b.stop", "c.stop"]
    assert not workflow.results.complete


def test_ctrl_c_stops_the_units_and_stays_a_keyboard_interrupt():
    workflow, log = mu.Workflow(), []
    with pytest.raises(KeyboardInterrupt):
        chain(workflow, Life(workflow, "a", log, run=KeyboardInterrupt())).run()
    assert log[-1] == "a.stop"


def test_stop_from_within_a_unit_ends_the_run_cleanly():
    workflow, log = mu.Workflow(), []
    chain(workflow, Life(workflow, "a", log, run=workflow.stop), Life(workflow, "b", log)).run()
    assert log[2:] == ["a.run", "a.stop", "b.stop"]
    assert workflow.results.complete


def test_a_workflows_own_stop_is_called_once_also_when_a_unit_calls_it():
    class Own(mu.Workflow):
        def stop(self):
            log.append("own.stop")
            super().stop()

    workflow, log = Own(), []
    chain(workflow, Life(workflow, "a", log, run=workflow.stop)).run()
    assert log[2:] == ["own.stop", "a.stop"]


def test_importing_the_package_loads_and_starts_nothing():
    code = """
import signal, sys, threading
handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)]
import metricsunits
assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)]
print(threading.active_count(), *{"numpy", "numba", "pyarrow", "twisted", "matplotlib", "torch"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1"]


class Rebuilt(mu.Unit):
    def init_unpickled(self):
        self.built_ = [*getattr(self, "built_", []), (self.name, self.is_slave, getattr(self, "rate", None))]


@pytest.mark.parametrize("root", ["", "Rebuilt", "inner/Rebuilt"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda unit: pickle.loads(pickle.dumps(unit))])
def test_init_unpickled_runs_once_and_sees_the_whole_graph(root, clone):
    workflow = mu.Workflow()
    Rebuilt(workflow).link_attrs(workflow, "rate")
    Rebuilt(mu.Workflow(workflow, "inner")).link_attrs(workflow, "rate")
    workflow.rate = 3
    loaded = clone(workflow[root] if root else workflow)
    while loaded.workflow:
        loaded = loaded.workflow
    for name in ("Rebuilt", "inner/Rebuilt"):
        assert loaded[name].built_ == [(name, False, 3)]


def test_a_queue_whose_hooks_are_called_by_hand_keeps_the_item_it_was_given():
    master, slave = (mu.JobQueue(mu.Workflow(), "abc") for _ in range(2))
    for name in ("first", "second"):
        slave.apply_data_from_master(master.generate_data_for_slave(SimpleNamespace(id=name)))
    slave.run()
    assert (slave.item, bool(slave.done)) == ("b", True)


@pytest.mark.parametrize("step", [1e30, float("inf"), float("nan"), 0.5])
def test_a_float_that_no_integer_column_can_hold_is_refused_at_once(step):
    with pytest.raises(mu.UsageError, match="column 'step'"):
        mu.Collector(mu.Workflow()).record("t", step=step)
