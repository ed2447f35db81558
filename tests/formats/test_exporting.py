import csv
import errno
import json
import math
import sys

import pyarrow.parquet as pq
import pytest

import metricsunits as mu
from metricsunits.formats.exports import tables as table_export
from tests.formats.samples import cells, record, saved

TABLES = {
    "scalars": {
        "slave": ["a", "a", "a", "../b"],
        "step": [2, 1, 3, 1],
        "name": ["loss"] * 4,
        "value": [-0.5, math.nan, None, -math.inf],
        "time_ns": [1_700_000_000_000_000_001] * 4,
    },
    "arrays": {"slave": ["a"], "step": [5], "unit": ["fc"], "attr": ["w"], "l2": [2.0], "checksum": [-7]},
    "system": {"node": ["n", "n"], "dimension": ["CPU"] * 2, "value": [9.0, 8.0], "time_ns": [2000, 1000]},
    "own": {"step": [1], "split": ["test"], "right": [True], "nothing": [None]},
}


def sheet(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_csv_keeps_numbers_exact_and_nan_apart_from_null(tmp_path):
    files = mu.export(mu.Results(TABLES), "csv", tmp_path / "new" / "out")
    assert [file.name for file in files] == [
        "arrays.csv",
        "scalars.csv",
        "spans.csv",
        "system.csv",
        "own.csv",
    ]
    rows = sheet(files[1])
    assert [row["value"] for row in rows] == ["-0.5", "nan", "", "-inf"]
    assert rows[0]["time_ns"] == "1700000000000000001"
    assert sheet(files[2]) == [] and files[2].read_text().startswith('"slave",')


def test_csv_formulas_stay_text_in_cells_and_headers(tmp_path):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t1", "\r=1", "\uff1d1", "'=1"]
    plain = ['a,"b"\n=c', "é-1", "'quoted'", ""]
    (path,) = mu.export(mu.Results({"t": {"=x": formulas + plain}}), "csv", tmp_path / "t.csv", table="t")
    assert [row["'=x"] for row in sheet(path)] == [f"'{text}" for text in formulas] + plain


def test_parquet_holds_the_same_tables_as_a_run_of_mixed_sources(tmp_path):
    mixed = {"Type": "cpu", "Dimension": "", "Value": 1, "NodeId": "n", "Timestamp": 1}
    for results in (
        mu.Results(TABLES),
        mu.load(record(tmp_path / "run", [1.0]), saved(tmp_path / "m", mixed)),
    ):
        for name, file in zip(results.table_names, mu.export(results, "parquet", tmp_path), strict=True):
            table = pq.read_table(file)
            assert (table.schema, cells(table)) == (results.table(name).schema, cells(results.table(name)))


def test_table_names_cannot_leave_the_folder_or_collide(tmp_path):
    names = ["../up", "..", "", "Arrays", "x" * 300, "x" * 301]
    files = mu.export(mu.Results({name: {"step": [1]} for name in names}), "csv", tmp_path / "out")
    assert {file.parent for file in files} == {tmp_path / "out"}
    assert len({file.name.lower() for file in (tmp_path / "out").iterdir()}) == 4 + len(names)


def test_tensorboard_reads_the_curves(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_multiplexer")
    for _ in range(2):
        mu.export(mu.Results(TABLES), "tensorboard", tmp_path)
    board = reader.EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    curves = {
        (run, tag): [(point.step, str(point.value)) for point in board.Scalars(run, tag)]
        for run, tags in board.Runs().items()
        for tag in tags["scalars"]
    }
    assert curves == {
        ("a", "loss"): [(1, "nan"), (2, "-0.5")],
        ("a", "fc.w/l2"): [(5, "2.0")],
        ("_..%2Fb", "loss"): [(1, "-inf")],
        ("n", "system/CPU"): [(0, "8.0"), (1, "9.0")],
        ("local", "own/test/right"): [(1, "1.0")],
    }
    assert board.Scalars("a", "loss")[0].wall_time == 1_700_000_000


def test_tensorboard_shows_a_redone_step_once(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run = record(record(tmp_path / "run", [9.0, 9.0]), [2.0, 1e300])
    (file,) = mu.export(mu.load(run), "tensorboard", tmp_path / "board")
    assert [point.value for point in reader.EventAccumulator(str(file)).Reload().Scalars("loss")] == [
        2,
        math.inf,
    ]


def test_without_tensorboard_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    with pytest.raises(mu.UsageError, match="extra 'tensorboard'"):
        mu.export(mu.Results(TABLES), "tensorboard", tmp_path)


@pytest.mark.parametrize(
    ("format", "options", "cause"),
    [
        ("xlsx", {}, "one of csv, parquet"),
        ("csv", {"table": "nope"}, "no table 'nope'"),
        ("chrome-trace", {"table": "spans"}, "only for csv and parquet"),
        ("csv", {"steps": 3}, "a pair"),
        ("csv", {"steps": (3, 2)}, "no step from 3 to 2"),
    ],
)
def test_bad_options_write_nothing(tmp_path, format, options, cause):
    with pytest.raises(mu.UsageError, match=cause):
        mu.export(mu.Results(TABLES), format, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_runs_own_files_are_never_replaced(tmp_path):
    run = record(tmp_path / "run", [1.0])
    (tmp_path / "link.csv").symlink_to(run / "results.pickle")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    for target in (*before, tmp_path / "link.csv", run / "journal"):
        with pytest.raises(mu.UsageError, match="run's own record"):
            mu.export(mu.load(run), "csv", target, table="scalars")
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before
    assert mu.export(mu.load(run), "csv", run, table="scalars") == [run / "scalars.csv"]


def test_a_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fill_the_disk(file, *_):
        file.write(b"part")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setitem(table_export.FORMATS, "csv", fill_the_disk)
    path = saved(tmp_path / "out.csv", "earlier")
    with pytest.raises(mu.UsageError, match=r"out\.csv: No space left"):
        mu.export(mu.Results(TABLES), "csv", path, table="scalars")
    with pytest.raises(mu.UsageError, match="is not a folder"):
        mu.export(mu.Results(TABLES), "parquet", path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])


def test_the_command_exports_a_window(tmp_path, cli):
    record(tmp_path / "run", [1.0, 2.0, 3.0])
    done = cli(
        "export", "run", "--format", "csv", "--table", "scalars", "--steps", "1:", "-o", "s.csv", "--json"
    )
    assert (done.returncode, json.loads(done.stdout)) == (0, {"files": ["s.csv"]})
    assert [row["value"] for row in sheet(tmp_path / "s.csv")] == ["2", "3"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["trace.json", "-o", "./trace.json"], "one of the inputs"),
        (["trace.json", "-o", "out.json", "--steps", "1..2"], "--steps takes"),
        (["absent", "-o", "out.json"], "absent: No such file"),
    ],
)
def test_the_command_fails_in_one_line(tmp_path, cli, arguments, cause):
    trace = saved(tmp_path / "trace.json", '[{"ph": "X", "ts": 1}]')
    done = cli("export", "--format", "chrome-trace", *arguments)
    assert done.returncode == 2 and cause in done.stderr and done.stderr.count("\n") == 1
    assert (list(tmp_path.iterdir()), trace.read_text()) == ([trace], '[{"ph": "X", "ts": 1}]')
