from collections import Counter

import pytest

import metricsunits as mu
from tests.formats.samples import cells, column, expected, refusal, saved

PLANNED = {"type": "F", "stage": 0, "minibatch": 3, "start_time": 0.25, "completion_time": 1.5}


def test_real_files_have_the_expected_events_and_busy_times(shared_data):
    for name, known in expected(shared_data / "pipeline")["files"].items():
        results = mu.load(shared_data / "pipeline" / name)
        assert Counter(column(results, "spans", "kind")) == known["by_type"]
        busy = Counter()
        for slave, kind, start, end in cells(results.table("spans"), "slave", "kind", "start_ns", "end_ns"):
            busy[slave] += (end - start) * (kind in ("F", "B", "W"))
        scale = {"us": 1000, "ns": 1}[results.meta["time_unit"]]
        wanted = zip(*(each["busy"] for each in known.get("iterations", [known])), strict=True)
        assert busy == {f"device{number}": scale * sum(times) for number, times in enumerate(wanted)}
        if "vague_events" in known:
            assert len(results.table("spans", vague_time=True)) == known["vague_events"]


def test_a_schedule_is_in_microseconds_and_keeps_fractions(tmp_path):
    newer = {**PLANNED, "type": "OFFLOAD_SEND_START", "microbatch": 4.0, "chunk": 1, "seq_split_idx": 2}
    del newer["minibatch"]
    results = mu.load(saved(tmp_path / "plan", [[{**PLANNED, "rollback": True}], [], [newer]]))
    names = "slave", "lane", "start_ns", "end_ns", "minibatch", "chunk", "sequence", "rollback"
    assert cells(results.table("spans"), *names) == [
        ("device0", "compute", 250, 1500, 3, None, None, True),
        ("device2", "offload", 250, 1500, 4, 1, 2, None),
    ]
    assert (results.meta["time_unit"], results.meta["empty_devices"]) == ("us", ["device1"])


def test_the_older_export_is_in_nanoseconds(tmp_path):
    events = [[{"type": "Optimizer", "start_time": 2**60 + 1, "completion_time": 2**60 + 8}]]
    spans = mu.load(saved(tmp_path / "old", events)).table("spans")
    assert cells(spans, "lane", "start_ns", "end_ns", "minibatch") == [
        ("compute", 2**60 + 1, 2**60 + 8, None)
    ]


def test_the_newer_export_has_fields_for_none_one_or_several_microbatches(tmp_path):
    fields = [{"microbatch": 5, "chunk": 1, "sequence": 0}, {"microbatch": 6, "chunk": 0, "sequence": 0}]
    events = [
        {"type": "SEND_FORWARD,RECV_BACKWARD", "fields": fields, "start_time": 1, "end_time": 2},
        {"type": "W", "fields": [{"microbatch": None}], "start_time": 2, "end_time": 3, "vague_time": True},
        {"type": "Optimizer", "fields": [], "start_time": 3, "end_time": 4},
    ]
    spans = mu.load(saved(tmp_path / "new", [events])).table("spans")
    assert cells(spans, "lane", "end_ns", "minibatch", "chunk", "vague_time") == [
        ("communication", 2, 5, 1, None),
        ("compute", 3, None, None, True),
        ("compute", 4, None, None, None),
    ]


@pytest.mark.parametrize(("unit", "end"), [("us", 1500), ("ms", 1_500_000), ("s", 1_500_000_000)])
def test_the_unit_can_be_given(tmp_path, unit, end):
    results = mu.load(saved(tmp_path / "plan", [[PLANNED]]), time_unit=unit)
    assert (column(results, "spans", "end_ns"), results.meta["time_unit"]) == ([end], unit)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"completion_time": None}, "'completion_time' should be a number, but is missing"),
        ({"completion_time": 0}, "it ends at 0, before its start at 0.25"),
        ({"start_time": float("nan")}, "'start_time' is nan"),
        ({"completion_time": 1e30}, "'completion_time' is 1E+30, which is out of range"),
        ({"minibatch": 3.5}, "the microbatch should be a 64-bit integer, but is 3.5"),
        ({"type": 1}, "'type' should be text"),
        ({"minibatch": "3"}, "the microbatch should be"),
    ],
)
def test_a_bad_event_is_named_by_device_and_number(tmp_path, change, cause):
    path = saved(tmp_path / "plan", [[PLANNED], [PLANNED, PLANNED, PLANNED | change]])
    assert f"device 1, event 2: {cause}" in refusal(path)


def test_the_devices_of_several_files_stay_apart(tmp_path):
    figures = mu.pipeline(mu.load(*(saved(tmp_path / name, [[PLANNED]]) for name in ("a.json", "b.json"))))
    assert (figures["devices"], figures["busy"]) == (["a · device0", "b · device0"], [1.25, 1.25])
