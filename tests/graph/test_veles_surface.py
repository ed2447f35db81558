"""What a NumPy unit written for VELES uses of `Array`, `Bool`, `Workflow` and `DiffStats`."""

import pickle

import numpy as np
import pytest

import metricsunits as mu


def test_an_array_behaves_as_its_memory_does():
    mem = np.arange(6, dtype=np.float32).reshape(2, 3)
    array = mu.Array(mem)
    array.map_invalidate()
    array[1, 2] = 9
    array.unmap()
    assert mem[1, 2] == array[1][2] == 9
    assert (array.shape, array.size, array.dtype, array.sample_size) == ((2, 3), 6, np.float32, 3)
    assert len(array) == 6
    assert np.asarray(array) is mem
    assert np.array(array) is not mem
    assert array.plain.tolist() == mem.ravel().tolist()


def test_an_empty_array_has_no_shape():
    array = mu.Array()
    assert (bool(array), len(array), array.size, array.shape, array.dtype) == (False, 0, 0, None, None)


def test_an_array_refuses_a_device():
    with pytest.raises(mu.UsageError, match="device"):
        mu.Array(np.ones(2)).initialize(object())


def test_a_bool_and_its_expressions_call_back():
    flag, calls = mu.Bool(), []
    opposite = ~flag
    flag.on_true, flag.on_false = (lambda each: calls.append("true")), (lambda each: calls.append("false"))
    opposite.on_true = lambda each: calls.append("opposite")
    flag <<= True
    flag <<= False
    assert calls == ["true", "false", "opposite"]
    assert not pickle.loads(pickle.dumps(mu.Bool() & mu.Bool(True)))


def test_units_are_listed_after_those_that_they_are_linked_from():
    workflow = mu.Workflow()
    second, first = mu.Unit(workflow, "second"), mu.Unit(workflow, "first")
    workflow.end_point.link_from(second.link_from(first.link_from(workflow.start_point)))
    assert {first, second} <= set(workflow.units)
    ordered = list(workflow.units_in_dependency_order)
    assert ordered.index(first) < ordered.index(second) < ordered.index(workflow.end_point)


def test_diff_stats_is_a_plotter_and_wants_a_path():
    stats = mu.DiffStats(mu.Workflow())
    assert stats.view_group == "PLOTTER"
    with pytest.raises(TypeError, match="file_name"):
        stats.file_name = 5


class WithoutSlave(mu.Unit):
    total = 0

    def generate_data_for_slave(self):
        return 2

    def apply_data_from_master(self, data):
        self.given = data

    def generate_data_for_master(self):
        return self.given

    def apply_data_from_slave(self, data, slave):
        self.total += data


def create_workflow():
    workflow = mu.Workflow()
    queue = mu.JobQueue(workflow, range(3)).link_from(workflow.start_point)
    workflow.end_point.link_from(WithoutSlave(workflow, "own").link_from(queue))
    return workflow


def test_a_hook_need_not_take_the_slave(tmp_path):
    assert mu.run(create_workflow, slaves=1, out=tmp_path).workflow["own"].total == 6
