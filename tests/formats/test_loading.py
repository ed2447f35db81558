import codecs
import decimal
import gzip
import json
import os
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import metricsunits as mu
from metricsunits.formats import reading
from tests.formats.samples import column, record, refusal, saved

TRACE = {"traceEvents": [{"ph": "X", "name": "é", "cat": "op", "pid": 1, "ts": 1234567.125, "dur": 2}]}
PIPELINE = [[{"type": "F", "stage": 0, "minibatch": 0, "start_time": 0.5, "completion_time": 123456.5}]]
SAMPLE = {"Type": "cpu", "Dimension": "CPU", "Value": 1, "NodeId": "é", "Timestamp": 1700000000.25}
TEXTS = [
    json.dumps(TRACE, indent=1, ensure_ascii=False),
    json.dumps(PIPELINE, indent=1),
    2 * (json.dumps(SAMPLE, ensure_ascii=False) + "\n"),
]


def everything(results):
    return [results.table(name).to_pylist() for name in results.table_names]


def test_a_run_opens_by_its_folder_its_journal_or_its_pickle(tmp_path):
    run = record(tmp_path / "run", [3.0, 2.0])
    shutil.copytree(run, tmp_path / "bare", ignore=shutil.ignore_patterns("journal"))
    for path in (run, str(run / "journal"), run / "results.pickle", tmp_path / "bare"):
        results = mu.load(path)
        assert (column(results, "scalars", "value"), results.complete) == ([3.0, 2.0], True)


def test_a_run_counts_once_however_it_is_named(tmp_path):
    run = record(tmp_path / "run", [3.0, 2.0])
    copy = shutil.copy(run / "results.pickle", tmp_path / "copy")
    for paths in ([run, run], [run / "results.pickle", run / "journal", run], [copy, run / "results.pickle"]):
        assert column(mu.load(*paths), "scalars", "value") == [3.0, 2.0]


def test_a_file_counts_once_also_through_a_link(tmp_path):
    trace = saved(tmp_path / "a.json", TRACE)
    (tmp_path / "link").symlink_to(trace)
    assert everything(mu.load(trace, tmp_path / "link", trace)) == everything(mu.load(trace))


@pytest.mark.parametrize("second", [{}, {"writer": "rank1", "attempt": 0}])
def test_a_later_pickle_adds_only_its_new_writers(tmp_path, second):
    run = record(tmp_path / "run", [1.0], writer="rank0")
    early = shutil.copytree(run, tmp_path / "early")
    record(run, [2.0], **second)
    for first in (early, early / "results.pickle"):
        results = mu.load(first, run / "results.pickle")
        assert sorted(column(results, "scalars", "value")) == [1.0, 2.0]
        assert len(results.meta["writers"]) == 2


def test_different_runs_and_formats_merge(tmp_path):
    a, b = record(tmp_path / "a", [1.0]), record(tmp_path / "b", [2.0])
    results = mu.load(a, b / "results.pickle", saved(tmp_path / "trace.pickle", TRACE))
    assert column(results, "scalars", "value") == [1.0, 2.0]
    assert column(results, "spans", "name") == ["é"]


@pytest.mark.parametrize("text", TEXTS)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    clean = everything(mu.load(saved(tmp_path / "clean", text)))
    assert any(clean)
    data = text.encode()
    for variant in (
        codecs.BOM_UTF8 + data,
        data.replace(b"\n", b"\r\n"),
        data.replace(b"\n", b"\r"),
        b"\n\n" + data + b"\n \n",
    ):
        assert everything(mu.load(saved(tmp_path / "plain", variant))) == clean
        assert everything(mu.load(saved(tmp_path / "zipped", gzip.compress(variant, mtime=0)))) == clean
    with decimal.localcontext(prec=3):
        assert everything(mu.load(tmp_path / "clean")) == clean
    assert "UTF-8" in refusal(saved(tmp_path / "wide", text.encode("utf-16")))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b" \n", "empty"),
        (b"[]", "no events"),
        (b"hello", "unknown format"),
        (b"\x89PNG\r\n", "unknown format"),
        (b'{"a": 1}', "unknown format"),
        (b'[{"a": 1}]', "unknown format"),
        (b"[[1, 2]]", "unknown format"),
        (b'{"traceEvents": [\n{"name": "\xe9"}]}', "line 2: the text is not UTF-8"),
        (gzip.compress(TEXTS[0].encode(), mtime=0)[:-9], "gzip data is damaged or cut short"),
        (b'{"a":' + b"[" * 100_000, "nested too deeply"),
        (b'{"a":' + b"9" * 100_000 + b"}", "number of extreme size"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_content_is_named(tmp_path, content, cause):
    assert cause in refusal(saved(tmp_path / "file", content))


def test_paths_that_hold_nothing_are_named(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent")
    assert "no journal" in refusal(tmp_path)
    os.mkfifo(tmp_path / "pipe.json")
    assert "neither a regular file" in refusal(tmp_path / "pipe.json")
    record(tmp_path / "first", [1.0])
    assert f"such as {tmp_path / 'first'}" in refusal(tmp_path)


def test_bad_arguments_are_usage_errors(tmp_path):
    for paths, options in ([(), {}], [([tmp_path],), {}], [("",), {}], [(tmp_path,), {"time_unit": "h"}]):
        with pytest.raises(mu.UsageError):
            mu.load(*paths, **options)


def test_a_gzip_that_expands_hugely_is_refused(tmp_path):
    bomb = gzip.compress(b'{"traceEvents": [', mtime=0) + gzip.compress(b" " * (16 << 20)) * 20
    assert "expands past the limit" in refusal(saved(tmp_path / "bomb.json.gz", bomb))


def test_json_past_the_size_limit_is_refused_unread(tmp_path):
    path = saved(tmp_path / "huge.json", TRACE)
    os.truncate(path, reading.MAX_TEXT_BYTES + 1)
    assert "past the limit of 2 GiB" in refusal(path)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(
    text=st.sampled_from(TEXTS),
    place=st.integers(0, 200),
    cut=st.integers(0, 9),
    insert=st.sampled_from(["", "null", "[]", "{}", '"', "true", "NaN", "1e999", "-", "e9999999", "\\ud800"]),
)
def test_edited_json_loads_or_is_a_format_error(tmp_path, text, place, cut, insert):
    path = saved(tmp_path / "edited", text[:place] + insert + text[place + cut :])
    try:
        assert sum(map(len, everything(mu.load(path)))) <= 2
    except mu.FormatError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)
