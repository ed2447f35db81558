import operator
import pickle
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import metricsunits as mu


class Note(mu.Unit):
    def __init__(self, workflow, name, log, action=None):
        super().__init__(workflow, name)
        self.log, self.action = log, action

    def run(self):
        self.log.append(self.name)
        if self.action:
            self.action()


def looped(workflow, tail, loop, done):
    loop.link_from(workflow.start_point, tail)
    workflow.end_point.link_from(tail)
    loop.gate_block = done
    workflow.end_point.gate_block = ~done


def test_a_unit_waits_for_all_its_sources_and_branches_run_in_link_order():
    workflow, log = mu.Workflow(), []
    late, early, longer, join = (Note(workflow, name, log) for name in ("late", "early", "longer", "join"))
    early.link_from(workflow.start_point)
    late.link_from(workflow.start_point)
    workflow.end_point.link_from(join.link_from(longer.link_from(early), late))
    workflow.run()
    assert log == ["early", "late", "longer", "join"]


def test_ignores_gate_fires_on_every_signal():
    workflow, log = mu.Workflow(), []
    a, b = (Note(workflow, name, log).link_from(workflow.start_point) for name in "ab")
    Note(workflow, "any", log).link_from(a, b).ignores_gate <<= True
    workflow.end_point.link_from(a)
    workflow.run()
    assert log == ["a", "b", "any", "any"]


def test_a_skipped_unit_passes_the_signal_on_and_a_blocked_one_drops_it():
    workflow, log = mu.Workflow(), []
    skipped = Note(workflow, "skipped", log).link_from(workflow.start_point)
    blocked = Note(workflow, "blocked", log).link_from(workflow.start_point)
    skipped.gate_skip <<= True
    blocked.gate_block = True
    Note(workflow, "never", log).link_from(blocked)
    workflow.end_point.link_from(Note(workflow, "after", log).link_from(skipped))
    workflow.run()
    assert log == ["after"]


def test_side_branches_finish_within_their_iteration_and_may_end_the_loop():
    workflow, log, done = mu.Workflow(), [], mu.Bool()
    loop = mu.Repeater(workflow)
    body = Note(workflow, "body", log).link_from(loop)
    looped(workflow, body, loop, done)
    side = Note(workflow, "side", log).link_from(body)
    Note(workflow, "judge", log, lambda: done.__ilshift__(len(log) == 6)).link_from(side)
    workflow.run()
    assert log == ["body", "side", "judge"] * 2


def test_a_long_loop_and_a_long_chain_need_no_recursion_and_pickle():
    workflow, log = mu.Workflow(), []
    loop = mu.Repeater(workflow)
    tail = queue = mu.JobQueue(workflow, range(3)).link_from(loop)
    length = 2 * sys.getrecursionlimit()
    for _ in range(length):
        tail = Note(workflow, None, log).link_from(tail)
    looped(workflow, tail, loop, queue.done)
    copy = pickle.loads(pickle.dumps(workflow))
    copy.run()
    assert len(copy["Note"].log) == 3 * length
    assert log == []


@pytest.mark.parametrize("items", [[], [None], "abc", [0, 0]], ids=str)
def test_standalone_a_job_queue_takes_each_item_once(items):
    items = list(items)
    workflow, seen = mu.Workflow(), []
    loop = mu.Repeater(workflow)
    queue = mu.JobQueue(workflow, iter(items)).link_from(loop)
    looped(
        workflow, Note(workflow, "n", [], lambda: seen.append(queue.item)).link_from(queue), loop, queue.done
    )
    workflow.run()
    assert seen == items
    assert queue.done


def test_a_stall_names_who_waits_for_whom():
    workflow = mu.Workflow()
    join = mu.Unit(workflow, "join").link_from(workflow.start_point, mu.Unit(workflow, "orphan"))
    workflow.end_point.link_from(join)
    with pytest.raises(mu.GraphError, match=r"'join' waits for 'orphan'.*'end_point' waits for 'join'"):
        workflow.run()


def test_unlinking_returns_the_unit_and_removes_both_directions():
    workflow, log = mu.Workflow(), []
    a, b = (Note(workflow, name, log).link_from(workflow.start_point) for name in "ab")
    workflow.end_point.link_from(workflow.start_point, a, b)
    assert a.unlink_all() is a
    assert b.unlink_from(workflow.start_point) is b
    workflow.end_point.unlink_from(b)
    workflow.run()
    assert log == []


def test_units_of_different_workflows_cannot_be_linked():
    with pytest.raises(mu.GraphError, match="its own workflow"):
        mu.Unit(mu.Workflow()).link_from(mu.Workflow().start_point)


def test_names_are_unique_and_nest():
    workflow, log = mu.Workflow(), []
    assert [mu.Unit(workflow).name for _ in range(3)] == ["Unit", "Unit_2", "Unit_3"]
    with pytest.raises(mu.GraphError, match="already has a unit named 'Unit_2'"):
        mu.Unit(workflow, name="Unit_2")
    outer = mu.Workflow(workflow, name="outer").link_from(workflow.start_point)
    inner = Note(outer, "inner", log).link_from(outer.start_point)
    outer.end_point.link_from(inner)
    workflow.end_point.link_from(Note(workflow, "inner", log).link_from(outer))
    workflow.run()
    assert log == ["outer/inner", "inner"]
    assert workflow["outer/inner"] is outer["inner"] is inner
    assert len(workflow) == len(list(workflow)) == 7
    with pytest.raises(KeyError, match="no unit 'nobody'"):
        workflow["nobody"]


@given(st.data())
def test_in_any_acyclic_graph_each_unit_initializes_and_runs_once_after_its_sources(data):
    class Both(Note):
        def initialize(self, **kwargs):
            initialized.append(self.name)

    workflow, ran, initialized = mu.Workflow(), [], []
    units = data.draw(
        st.permutations([Both(workflow, str(n), ran) for n in range(data.draw(st.integers(1, 8)))])
    )
    edges = []
    for position, unit in enumerate(units):
        sources = data.draw(st.sets(st.integers(0, position - 1))) if position else ()
        unit.link_from(*[units[n] for n in sources] or [workflow.start_point])
        edges += [(units[n].name, unit.name) for n in sources]
    workflow.end_point.link_from(units[0])
    workflow.run()
    for log in (ran, initialized):
        assert sorted(log) == sorted(unit.name for unit in units)
        assert all(log.index(source) < log.index(target) for source, target in edges)


@given(
    st.sampled_from([operator.and_, operator.or_, operator.xor]),
    st.lists(st.booleans(), min_size=4, max_size=4),
)
def test_bool_expressions_stay_live_through_pickling(operation, values):
    a, b = mu.Bool(values[0]), mu.Bool(values[1])
    a, b, expression = pickle.loads(pickle.dumps((a, b, operation(~a, b))))
    assert bool(expression) == operation(not values[0], values[1])
    a <<= values[2]
    b <<= values[3]
    assert bool(expression) == operation(not values[2], values[3])
    with pytest.raises(mu.GraphError):
        expression <<= True
