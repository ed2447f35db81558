import copy
import pickle
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import metricsunits as mu
from metricsunits.kernels.native.meter import NativeMeter
from tests.kernels.reference import assert_right, sample


def watching(value, collector=None, **options):
    """A unit `layer` that holds `value` as `w`, and an initialized collector of it."""
    workflow = mu.Workflow()
    layer = mu.Unit(workflow, "layer")
    layer.w = value
    stats = (collector or mu.DiffStats)(workflow, arrays={layer: ["w"]}, **options)
    workflow.initialize()
    return layer, stats


def feed(layer, stats, *values):
    for layer.w in values:
        stats.run()


def records_of(*values, **options):
    layer, stats = watching(values[0], **options)
    feed(layer, stats, *values)
    return stats.stats[layer]["w"]


def column(records, name):
    return [record[name] for record in records]


def test_a_record_has_every_column_as_plain_values():
    before, after = sample("float32", (30, 70), seed=1), sample("float32", (30, 70), seed=2)
    (record,) = records_of(mu.Array(before), mu.Array(after))
    assert_right(record, after, before)
    assert (record["slave"], record["attempt"], record["job"], record["step"]) == ("local", 0, None, 1)
    assert record["time_ns"] > 1e18
    assert {type(value) for value in record.values()} == {str, int, float, type(None)}


def test_attributes_are_read_as_python_reads_them_after_a_link_a_deletion_or_under_a_property():
    class Plain(mu.Unit):
        pass

    class Doubling(mu.Unit):
        a = property(lambda self: 2 * vars(self)["a"])

    workflow = mu.Workflow()
    plain, doubling = Plain(workflow, "plain"), Doubling(workflow, "doubling")
    for unit in plain, doubling:
        vars(unit).update(a=np.ones(1), b=np.full(1, 5.0))
    stats = mu.DiffStats(workflow, {plain: ["a", "b"], doubling: ["a", "b"]})
    workflow.initialize()
    stats.run()
    stats.run()
    plain.link_attrs(doubling, "a")
    stats.run()
    del plain.b
    stats.run()
    found = {
        (unit.name, attr): column(records, "abs")
        for unit, own in stats.stats.items()
        for attr, records in own.items()
    }
    assert found == {
        ("plain", "a"): [1, 2, 2],
        ("plain", "b"): [5, 5],
        ("doubling", "a"): [2, 2, 2],
        ("doubling", "b"): [5, 5, 5],
    }


@pytest.mark.parametrize(
    ("before", "after", "delta", "magnitude"),
    [
        (np.array([5], np.uint8), np.array([3], np.uint8), 2, 3),
        (np.array([100], np.int8), np.array([-100], np.int8), 200, 100),
        (np.array([0], np.int8), np.array([-128], np.int8), 128, 128),
        (np.zeros(70_000, np.float16), np.ones(70_000, np.float16), 70_000, 70_000),
        (np.full(2, -3e38, np.float32), np.full(2, 3e38, np.float32), 12e38, 6e38),
        (np.array([True, False, True]), np.array([False, True, True]), 2, 2),
        (np.array(1.5), np.array(-1.0), 2.5, 1),
    ],
)
@pytest.mark.parametrize("holder", [mu.Array, np.asarray])
def test_nothing_wraps_or_overflows(before, after, delta, magnitude, holder):
    (record,) = records_of(holder(before), holder(after))
    assert (record["delta"], record["abs"]) == pytest.approx((delta, magnitude), rel=1e-6)


def test_an_update_in_place_is_a_change():
    layer, stats = watching(np.zeros(4))
    for _ in range(3):
        stats.run()
        layer.w += 1
    assert column(stats.stats[layer]["w"], "delta") == [4, 4]


@pytest.mark.parametrize("other", [np.ones(1, int), np.ones((3, 1), int), np.ones(3, float)])
def test_a_new_shape_or_dtype_only_sets_the_baseline(other):
    records = records_of(np.zeros(3, int), np.ones(3, int), other, other + 2)
    assert [(record["step"], record["delta"]) for record in records] == [(1, 3), (3, 2 * other.size)]


@pytest.mark.parametrize("nothing", [None, np.zeros(0), mu.Array(), mu.Array(np.zeros((0, 2)))])
def test_none_and_empty_arrays_are_passed_over(nothing):
    assert column(records_of(nothing, nothing, np.zeros(2), np.ones(2), nothing), "step") == [3]


def test_an_array_is_mapped_before_it_is_read():
    class OnDevice(mu.Array):
        def map_read(self):
            self.mem = self.mem + 1

    array = OnDevice(np.zeros(2))
    assert column(records_of(array, array), "abs") == [4]


def test_an_attribute_may_change_between_an_array_and_its_holder():
    records = records_of(np.zeros(1), mu.Array(np.ones(1)), np.full(1, 3.0), mu.Array(np.full(1, 6.0)))
    assert column(records, "delta") == [1, 2, 3]


def test_a_tensor_is_read_and_let_go():
    torch = pytest.importorskip("torch")
    layer, stats = watching(None)
    weight = torch.ones(100_001, dtype=torch.bfloat16, requires_grad=True)
    feed(layer, stats, weight * 3, weight * 1)
    alive, layer.w = weakref.ref(layer.w), None
    assert alive() is None
    assert column(stats.stats[layer]["w"], "delta") == [200_002]


def test_every_records_multiples_with_the_change_of_one_step():
    records = records_of(*(np.array([step**2]) for step in range(11)), every=5)
    assert [(record["step"], record["delta"]) for record in records] == [(5, 9), (10, 19)]


def test_every_leaves_the_arrays_alone_on_other_steps():
    class Counted(mu.Array):
        reads = 0

        def map_read(self):
            self.reads += 1

    array = Counted(np.ones(2))
    assert len(records_of(*[array] * 21, every=10)) == 2
    assert array.reads == 5


@pytest.mark.parametrize("every", [0, -1, 1.5, "2", True, None])
def test_every_must_be_a_positive_whole_number(every):
    with pytest.raises(mu.UsageError, match="every must be"):
        mu.DiffStats(mu.Workflow(), every=every)


def test_register_takes_a_unit_not_named_at_construction_and_others_keep_their_baseline():
    layer, stats = watching(np.zeros(2))
    stats.run()
    late = mu.Unit(layer.workflow, "late")
    late.b = np.ones(3)
    stats.register(late, "b")
    feed(layer, stats, np.ones(2), np.ones(2))
    assert column(stats.stats[layer]["w"], "delta") == [2, 0]
    assert column(stats.stats[late]["b"], "step") == [2]
    assert stats.size == 3


@pytest.mark.parametrize("unregister", [True, False])
def test_registering_again_starts_from_a_fresh_baseline(unregister):
    layer, stats = watching(None)
    feed(layer, stats, np.zeros(1), np.ones(1))
    if unregister:
        stats.unregister(layer, "w")
    stats.register(layer, "w")
    feed(layer, stats, np.full(1, 100.0), np.full(1, 102.0))
    assert column(stats.stats[layer]["w"], "delta") == [1, 2]


def test_an_unregistered_array_keeps_its_records_and_gets_no_more():
    layer, stats = watching(None)
    feed(layer, stats, np.zeros(1), np.ones(1))
    stats.unregister(layer, "w")
    stats.run()
    assert column(stats.stats[layer]["w"], "step") == [1]


def test_one_string_means_one_attribute():
    workflow = mu.Workflow()
    layer = mu.Unit(workflow)
    layer.bias = np.ones(2)
    stats = mu.DiffStats(workflow, arrays={layer: "bias"})
    workflow.initialize()
    stats.run()
    stats.run()
    assert list(stats.stats[layer]) == ["bias"]


def test_a_misspelt_attribute_fails_at_initialize():
    workflow = mu.Workflow()
    layer = mu.Unit(workflow, "layer")
    layer.weights = None
    mu.DiffStats(workflow, arrays={layer: ["wieghts"]})
    with pytest.raises(mu.MetricsUnitsError, match=r"'layer' has no attribute 'wieghts'"):
        workflow.initialize()


@pytest.mark.parametrize(
    ("value", "cause"), [(np.ones(2, object), "has dtype object"), ([1.0], "holds a list")]
)
def test_a_value_without_statistics_is_named_on_the_first_step(value, cause):
    _, stats = watching(value, every=1000)
    with pytest.raises(mu.UsageError, match=rf"DiffStats: layer\.w {cause}"):
        stats.run()


def test_every_run_of_a_job_is_sent_once():
    layer, on_slave = watching(None)
    master_layer, on_master = watching(None)
    for job, values in enumerate([[0, 1, 3], [], [6, 10]]):
        on_slave._node.session.recording.job = job
        feed(layer, on_slave, *(np.array([value]) for value in values))
        data = pickle.loads(pickle.dumps(on_slave.generate_data_for_master()))
        on_master.apply_data_from_slave(data, SimpleNamespace(id="s1"))
    merged = [(r["slave"], r["job"], r["step"], r["delta"]) for r in on_master.stats[master_layer]["w"]]
    assert merged == [("s1", 0, 1, 1), ("s1", 0, 2, 2), ("s1", 2, 3, 3), ("s1", 2, 4, 4)]
    assert (on_slave.size, on_master.size) == (0, 4)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda workflow: pickle.loads(pickle.dumps(workflow))])
def test_a_cloned_workflow_keeps_its_records_and_takes_a_new_baseline(clone):
    layer, stats = watching(None)
    feed(layer, stats, np.zeros(1), np.ones(1))
    twin = clone(layer.workflow)
    feed(twin["layer"], twin["DiffStats"], np.full(1, 5.0), np.full(1, 7.0))
    assert column(twin["DiffStats"].stats[twin["layer"]]["w"], "delta") == [1, 2]
    assert stats.size == 1


@pytest.mark.parametrize("journalled", [True, False])
def test_size_and_stats_hold_only_this_collectors_rows_of_this_run(journalled, tmp_path):
    for steps in 5, 3:
        layer, stats = watching(np.ones(2))
        other, recording = mu.ArrayStats(layer.workflow, {layer: "w"}), layer._node.session.recording
        if journalled:
            recording.write_to(tmp_path)
        assert (stats.size, stats.stats) == (0, {layer: {}})
        for _ in range(steps):
            stats.run()
            other.run()
        recording.finish()
        assert stats.size == steps - 1
        assert column(stats.stats[layer]["w"], "step") == list(range(1, steps))


def test_a_meter_that_is_in_use_or_was_interrupted_is_not_used_again(monkeypatch):
    layer, stats = watching(np.zeros(3))
    feed(layer, stats, np.zeros(3))
    meters, real = [], NativeMeter.measure

    def measure(meter, *arguments):
        meters.append(meter)
        if len(meters) == 1:
            stats.run()  # As another thread would.
        elif layer.w[0] == 2:
            raise KeyboardInterrupt
        return real(meter, *arguments)

    monkeypatch.setattr(NativeMeter, "measure", measure)
    feed(layer, stats, np.ones(3))
    assert meters[0] is not meters[1]
    with pytest.raises(KeyboardInterrupt):
        feed(layer, stats, np.full(3, 2.0))
    feed(layer, stats, np.full(3, 3.0), np.full(3, 4.0))
    assert column(stats.stats[layer]["w"], "delta") == [3, 3]  # Never the change of two steps.
