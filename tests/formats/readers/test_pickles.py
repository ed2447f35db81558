import array
import math
import pickle
import random
import struct
from collections import defaultdict

import numpy as np
import pytest

import metricsunits as mu
from metricsunits.store.results_pickle import write_results_pickle
from tests.formats.samples import cells, column, expected, refusal, saved

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)


def ours(**changes):
    return {"format": "metricsunits", "version": 1, "meta": {}, "tables": {}, **changes}


def dumped(tmp_path, content, protocol=4):
    return saved(tmp_path / "file.pickle", pickle.dumps(content, protocol))


def original(rows):
    scalars = {
        "slave": [f"slave{row % 2}" for row in range(rows)],
        "step": range(rows),
        "name": [f"é{row % 500}" + "x" * (row % 300) for row in range(rows)],
        "value": [[math.nan, -math.inf, 0.1][row % 3] for row in range(rows)],
        "time_ns": [1_700_000_000_000_000_001 + row for row in range(rows)],
    }
    own = {"flag": [True, None], "count": [-(2**63), 2**63 - 1], "note": [None, None]}
    meta = {"params": {"seed": 2**100, "rates": [0.1, None]}}
    return mu.Results({"scalars": scalars, "own": own}, meta=meta, complete=False)


@pytest.mark.parametrize("protocol", [None, *PROTOCOLS])
def test_our_pickle_reads_back_also_when_dumped_again(tmp_path, protocol):
    results, path = original(12_000), tmp_path / "file.pickle"
    write_results_pickle(results, path)
    if protocol is not None:
        dumped(tmp_path, pickle.loads(path.read_bytes()), protocol)
    loaded = mu.load(path)
    assert (loaded.meta, loaded.complete, loaded.table_names) == (results.meta, False, results.table_names)
    for name in results.table_names:
        assert loaded.table(name).schema == results.table(name).schema
        assert cells(loaded.table(name)) == cells(results.table(name))


@pytest.mark.parametrize("typecode", "bBhHiIlLqQfd")
def test_an_array_of_any_numbers_is_a_column(tmp_path, typecode):
    values = array.array(typecode, [1, 100])
    results = mu.load(dumped(tmp_path, ours(tables={"scalars": {"value": values, "mine": values}})))
    assert cells(results.table("scalars"), "value", "mine") == [(1, 1), (100, 100)]


def test_real_veles_files_have_the_expected_values(shared_data):
    known = expected(shared_data / "veles")
    wanted = [
        (unit, attr, step, record["delta"], record["abs"])
        for unit, attrs in known["values"].items()
        for attr, records in attrs.items()
        for step, record in enumerate(records, 1)
    ]
    for name in known["files"]:
        rows = mu.load(shared_data / "veles" / name).table("arrays")
        assert sorted(cells(rows, "unit", "attr", "step", "delta", "abs")) == sorted(wanted)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_veles_records_hold_numpy_scalars_of_any_width(tmp_path, protocol):
    values = [np.float16(0.5), np.float32(0.1), np.float64("inf"), np.uint64(2**63), np.int8(-3), 2]
    records = [{"delta": value, "abs": np.float32("nan")} for value in values * 400]
    content = {"format": defaultdict(list, {"w": records}), "empty": defaultdict(list)}
    rows = cells(mu.load(dumped(tmp_path, content, protocol)).table("arrays"), "step", "delta", "abs", "l2")
    assert rows == [(step, float(value), "NaN", None) for step, value in enumerate(values * 400, 1)]


def test_python_2_names_are_utf_8(tmp_path):
    data = b"\x80\x02}U\x02\xc3\xa9}U\x01w]}(U\x05deltaK\x01U\x03absK\x02uass."
    rows = mu.load(saved(tmp_path / "old", data)).table("arrays")
    assert cells(rows, "unit", "attr", "delta", "abs") == [("é", "w", 1.0, 2.0)]


def test_our_veles_layout_keeps_slave_job_and_step(tmp_path):
    content = {"fc": {"w": [{"delta": 1.0, "abs": 2.0, "slave": "slave1", "job": 4, "step": 10}]}}
    rows = mu.load(dumped(tmp_path, content)).table("arrays")
    assert cells(rows, "slave", "job", "step") == [("slave1", 4, 10)]


def test_several_veles_files_stay_apart(tmp_path):
    data = pickle.dumps({"fc": {"w": [{"delta": 1.0, "abs": 2.0}]}})
    results = mu.load(saved(tmp_path / "a.pickle", data), saved(tmp_path / "b.pickle", data))
    assert column(results, "arrays", "slave") == ["a", "b"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_pickle_that_would_call_a_function_is_refused_by_name(tmp_path, protocol):
    class Call:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    for content in (Call(), ours(meta={"x": Call()})):
        assert "io.open'" in refusal(dumped(tmp_path, content, protocol))
    assert not (tmp_path / "made").exists()
    assert "the global 'numpy." in refusal(dumped(tmp_path, {"a": np.zeros((2, 2))}, protocol))


@pytest.mark.parametrize("protocol", [None, 0, 2, 4])
def test_a_cut_at_any_byte_is_called_a_cut(tmp_path, protocol):
    path = tmp_path / "file.pickle"
    write_results_pickle(original(1), path)
    content = {"fc": defaultdict(list, w=[{"delta": np.float32(1), "abs": np.float64(2)}])}
    data = path.read_bytes() if protocol is None else pickle.dumps(content, protocol)
    for size in range(3, len(data), 7 if protocol is None else 1):
        assert "cut short" in refusal(saved(path, data[:size])), size


DOUBLING = b"2\x86" * 60
COSTLY = {
    "binary memo index": (b"}r\xff\xff\xff\x7f.", "memo index"),
    "text memo index": (b"}p2000000000\n.", "memo index"),
    "declared bytes": (b"\x8e" + struct.pack("<Q", 1 << 40) + b".", "cut short"),
    "declared bytearray": (b"\x96" + struct.pack("<Q", 1 << 40) + b".", "cut short"),
    "deep tuple as a key": (b"})" + b"\x85" * 500_000 + b"Ns.", "a tuple"),
    "shared tuple as a key": (b"})" + DOUBLING + b"Ns.", "a tuple"),
    "tuples nested by way of calls": (
        b"ccollections\ndefaultdict\nq\x00)q\x01R" + b"h\x00h\x01\x85q\x01R" * 9 + b".",
        "damaged",
    ),
    "set": (b"(\x91.", "FROZENSET"),
    "colliding keys": (b"}" + (b"\x8a\x09" + b"\x01" * 9 + b"Ns") * 2000 + b".", "exceed 64 bits"),
    "an attribute set on a stand-in": (b"cnumpy\ndtype\nN}\x8c\x05_makeNs\x86b.", "damaged"),
    "two pickles": (b"}.}.", "more data follows"),
}


@pytest.mark.parametrize(("body", "cause"), COSTLY.values(), ids=COSTLY)
def test_a_small_file_cannot_cost_much(tmp_path, body, cause):
    assert cause in refusal(saved(tmp_path / "file", b"\x80\x04" + body))


def test_shared_values_cannot_unfold_without_bound(tmp_path):
    records = [{"delta": 1.0, "abs": 1.0}] * 5000
    tree, loop = [], []
    loop.append(loop)
    for _ in range(60):
        tree = [tree, tree]
    for content in (
        {"fc": dict.fromkeys(map(str, range(5000)), records)},
        {"x" * 100_000: {"w": records}},
        dict.fromkeys(map(str, range(5000)), {str(attr): [] for attr in range(5000)}),  # noqa: RUF024
        ours(tables={"t": dict.fromkeys(map(str, range(5000)), array.array("d", range(5000)))}),
        ours(tables={"scalars": {"name": ["x" * 100_000] * 5000}}),
        ours(meta={"tree": tree}),
    ):
        assert "repeats shared values" in refusal(dumped(tmp_path, content))
    assert "nested past the limit" in refusal(dumped(tmp_path, ours(meta={"loop": loop})))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ours(version=2), "version 2 is newer"),
        (ours(version="1"), "'version' should be"),
        (ours(format="other"), "unknown format 'other'"),
        ([1], "unknown format"),
        (ours(tables={str(name): {} for name in range(1001)}), "limit of 1,000 tables"),
        (ours(tables={"t": {str(name): [] for name in range(10_001)}}), "limit of 10,000 columns"),
        (ours(tables=None), "'tables' should be a mapping"),
        (ours(meta={"writers": [{"id": 1}]}), "a writer's 'id'"),
        (ours(tables={"scalars": {"step": [1, 1.5]}}), "table 'scalars': column 'step': row 1 should be"),
        (ours(tables={"scalars": {"step": array.array("d", [1.5])}}), "column 'step': row 0"),
        (ours(tables={"scalars": {"step": [2**63]}}), "exceeds 64 bits"),
        (ours(tables={"scalars": {"step": [1], "value": []}}), "differ in length"),
        (ours(tables={"own": {"x": [[1]]}}), "column 'x': row 0"),
        ({"fc": {"w": [{"delta": 1.0}]}}, "unit 'fc', attribute 'w': record 1: 'abs' should be a number"),
        ({"fc": {"w": [{"delta": np.complex64(1), "abs": 1}]}}, "type 'c8'"),
        ({"fc": {"w": 3}}, "should be a list"),
    ],
)
def test_a_wrong_shape_is_named_with_its_place(tmp_path, content, cause):
    assert cause in refusal(dumped(tmp_path, content))


def test_damaged_bytes_load_or_are_a_format_error(tmp_path):
    path, chance = tmp_path / "file.pickle", random.Random(0)
    write_results_pickle(original(2), path)
    veles = {"fc": defaultdict(list, w=[{"delta": np.float32(1), "abs": np.float64(2)}] * 2)}
    whole = [path.read_bytes(), *(pickle.dumps(veles, protocol) for protocol in (0, 2, 5))]
    outcomes = set()
    for _ in range(600):
        data = bytearray(chance.choice(whole))
        data[chance.randrange(len(data))] = chance.choice(data)
        try:
            results = mu.load(saved(path, bytes(data)))
        except mu.FormatError:
            outcomes.add("refused")
            continue
        for name in results.table_names:
            results.table(name).validate(full=True)
        outcomes.add("loaded")
    assert outcomes == {"loaded", "refused"}
