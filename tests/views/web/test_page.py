"""The report in a real browser. Every test fails on a console message or a network request."""

import numpy as np
import pytest

import metricsunits as mu
from metricsunits.views.web import packing
from tests.views.runs import (
    SPARSE_SOURCES,
    array_columns,
    run_of,
    scalar_columns,
    span_columns,
    system_columns,
)
from tests.views.web.browser import CHROMIUM, chromium, open_report, settle

pytest.importorskip("playwright")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")

HOSTILE = "</script><b>x</b>&amp;%{y}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, or a report of results, and in the end checks that the page had no trouble."""
    opened = []

    def open_page(source, width=1200, **device):
        if isinstance(source, mu.Results):
            mu.report(source, source := tmp_path / "report.html")
        page = browser.new_page(viewport={"width": width, "height": 800}, **device)
        opened.append((page, open_report(page, source)))
        return page

    yield open_page
    for page, trouble in opened:
        page.close()
        assert trouble == []


@pytest.fixture(scope="module")
def broken_run(tmp_path_factory):
    """Every section, with a NaN in layer2 on rank1 from step 70 and a loader that starves."""
    columns = array_columns(arrays=3)
    for name, value in {"delta": np.nan, "abs": np.nan, "l2": np.nan, "nans": 1}.items():
        columns[name][69:, 1, 2] = value
    path = tmp_path_factory.mktemp("report") / "broken.html"
    spans = span_columns(steps=400, wait_ms=40)
    mu.report(run_of(columns, scalars=scalar_columns(), spans=spans, system=system_columns()), path)
    return path


def names(page, section="arrays"):
    settle(page)
    return page.locator(f"#{section} .card .name").all_text_contents()


def chart(page, selector="#arrays .chart"):
    """The traces and the layout of the first such chart."""
    settle(page)
    script = "(e) => ({traces: e.data.map(({x, y, text}) => ({x, y, text})), layout: e.layout})"
    return page.locator(selector).first.evaluate(script)


def test_findings_come_first_and_the_filters_work(show, broken_run):
    page = show(broken_run)
    order = page.locator("section").evaluate_all("(all) => all.map((each) => each.id)")
    assert order == ["findings", "arrays", "scalars", "timeline", "latency", "system"]
    assert len(names(page)) == 3 and len(chart(page)["traces"]) == 2

    page.fill("#arrays .search", "LAY*1 weight")
    assert names(page) == chart(page, ".overview")["layout"]["yaxis"]["ticktext"] == ["layer1.weight"]
    page.select_option("#slave", label="rank1")
    page.select_option(".statistic", "mean")
    (line,) = chart(page)["traces"]
    assert line["x"] == list(range(1, 101))
    np.testing.assert_allclose(line["y"], array_columns(arrays=3)["mean"][:, 1, 1], rtol=1e-3)
    assert len(chart(page, "#scalars .chart")["traces"]) == 1
    assert chart(page, ".lanes")["layout"]["yaxis"]["ticktext"] == ["rank1"]

    page.fill("#arrays .search", "nothing (like) [this")
    assert names(page) == [] and page.text_content("#arrays .count") == "No array matches."


def test_each_finding_leads_to_its_evidence_whatever_was_filtered(show, broken_run):
    page = show(broken_run)
    assert page.locator(".finding").count() == page.locator("a.evidence").count() >= 2
    page.select_option("#slave", label="rank0")
    page.fill("#arrays .search", "layer0")
    settle(page)
    page.click(".finding:has-text('non-finite') a.evidence")
    assert set(names(page)) == {"layer2.weight"} and len(names(page)) == 9
    drawn = chart(page)
    assert drawn["layout"]["shapes"][0]["x0"] == 70
    assert drawn["traces"][-1]["text"][0] == "<b>NaN</b><br>rank1, step 70"
    assert 0 < page.locator("#arrays .card").first.bounding_box()["y"] < 400

    page.click(".finding:has-text('loader-starved') a.evidence")
    assert 0 < page.locator(".lanes").bounding_box()["y"] < 700
    assert page.text_content(".views [aria-pressed=true]").startswith("From step")
    page.locator(".lanes .textpoint", has_text="wait").first.hover(force=True)
    assert page.text_content(".tip").startswith("wait\n39")


def test_dragging_zooms_every_chart_and_a_click_on_the_overview_opens_an_array(show, broken_run):
    page = show(broken_run)
    page.locator("#arrays .chart").first.scroll_into_view_if_needed()
    box = page.locator("#arrays .chart").first.bounding_box()
    page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 80)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.7 * box["width"], box["y"] + 80, steps=4)
    page.mouse.up()
    page.wait_for_selector("#arrays .reset:visible")
    low, high = chart(page, "#arrays .card:last-child .chart")["layout"]["xaxis"]["range"]
    assert 20 < low < 40 and 55 < high < 80
    assert chart(page, ".overview")["layout"]["xaxis"]["range"] == [low, high]
    page.click("#arrays .reset")
    assert chart(page)["layout"]["xaxis"]["range"][1] > 100

    page.locator(".overview").click(position={"x": 500, "y": 38}, delay=120)
    page.wait_for_selector("#arrays .all:visible")
    assert set(names(page)) == {"layer1.weight"}


def test_a_phone_needs_no_sideways_scrolling_and_a_swipe_zooms(show, broken_run):
    page = show(broken_run, width=375, is_mobile=True, has_touch=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    widths = page.locator(".main-svg").evaluate_all("(all) => all.map((each) => each.clientWidth)")
    assert min(widths) > 280 and max(widths) < 375

    page.locator("#scalars .chart").scroll_into_view_if_needed()
    y = page.locator("#scalars .chart").bounding_box()["y"] + 80
    screen = page.context.new_cdp_session(page)
    for kind, x in [("Start", 150), ("Move", 200), ("Move", 250), ("End", None)]:
        points = [{"x": x, "y": y}] if x else []
        screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    page.wait_for_selector("#scalars .reset:visible")
    low, high = chart(page, "#scalars .chart")["layout"]["xaxis"]["range"]
    assert 20 < low < 35 and 60 < high < 75


def test_users_text_stays_text_everywhere(show):
    columns = array_columns(arrays=1, steps=30)
    columns["abs"][5:], columns["nans"][5:] = np.nan, 1
    scalars = scalar_columns(slaves=1, steps=2, name=HOSTILE) | {"slave": [HOSTILE, "__proto__"]}
    spans = span_columns(steps=1, name=HOSTILE)
    page = show(run_of(columns, [HOSTILE], scalars=scalars, spans=spans, system=system_columns(node=HOSTILE)))
    places = [
        ".finding h3",
        "#arrays .name",
        ".overview",
        "#scalars .name",
        "#slave",
        ".lanes",
        "table",
        ".heat",
    ]
    for place in places:
        assert HOSTILE in page.locator(place).first.text_content(), place
    page.locator(".overview").hover(position={"x": 500, "y": 18})
    assert HOSTILE in page.text_content(".overview .hovertext")
    assert page.locator("b:text-is('x')").count() == 0 and page.locator("body script").count() == 3


def test_a_large_run_fits_in_10_mb_and_keeps_its_one_spike_and_nan(show, tmp_path):
    # The size does not depend on the steps once there are more than fit; the benchmark takes 2,000.
    columns = array_columns(slaves=8, arrays=300, steps=250)
    columns["delta"][136, 5, 217] = 4321
    columns["delta"][201, 7, 299] = np.nan
    page = show(run_of(columns))
    assert 5e6 < (tmp_path / "report.html").stat().st_size < 8.5e6
    assert names(page)[:2] == ["layer299.weight", "layer217.weight"]
    assert chart(page)["traces"][-1]["text"] == ["<b>NaN</b><br>rank7, step 202"]
    spiked = chart(page, "#arrays .card:nth-child(2) .chart")["traces"][5]
    assert len(spiked["x"]) < 250 and "<b>4321</b><br>rank5, step 137" in spiked["text"]
    assert chart(page, ".overview")["traces"][-1]["y"] == [299, 217]
    page.click("#arrays .more")
    assert page.locator("#arrays .card").count() == 36


def test_past_the_limits_slaves_are_pooled_and_the_unusual_arrays_stay(show, monkeypatch):
    monkeypatch.setattr(packing, "MOST_NAMES", 2)
    monkeypatch.setattr(packing, "MOST_LINES", 20)
    columns = array_columns(slaves=4, arrays=6)
    columns["delta"][50, 3, 5] = 4321
    page = show(run_of(columns))
    assert "layer5.weight" in names(page) and len(names(page)) == 2
    (line,) = chart(page, "#arrays .card:has-text('layer5') .chart")["traces"]
    assert "<b>4321</b><br>all 4 slaves, step 51" in line["text"]
    assert "4 least unusual are left out" in page.text_content("#arrays .hint")


def test_a_killed_run_leads_to_the_span_that_never_ended(show):
    spans = {name: list(values) for name, values in span_columns(slaves=1, steps=400).items()}
    stuck = {
        "slave": "rank0",
        "step": 401,
        "lane": "main",
        "name": "save",
        "kind": "span",
        "start_ns": 40 * 10**9,
    }
    for name, values in spans.items():
        values.append(stuck.get(name))
    page = show(mu.Results({"spans": spans}, complete=False))
    page.click(".finding:has-text('incomplete') a.evidence")
    assert page.text_content(".views [aria-pressed=true]") == "Last moments"
    assert {"step 400", "save (open)"} <= set(chart(page, ".lanes")["traces"][0]["text"])


def test_a_finding_on_a_slaves_own_step_is_marked_at_its_job(show):
    rows = {"slave": ["a", "a", "b", "b", "a", "a"], "job": [0, 0, 1, 1, 2, 2], "step": [1, 2, 1, 2, 3, 4]}
    values = {"unit": ["u"] * 6, "attr": ["w"] * 6, "abs": [1, 2, 3, np.nan, np.nan, np.nan]}
    drawn = chart(show(mu.Results({"arrays": rows | values})), ".preview .chart")
    assert drawn["layout"]["shapes"][0]["x0"] == 1.5 and drawn["traces"][0]["x"] == [0, 0.5, 2, 2.5]


@pytest.mark.parametrize(
    "sources", [["all null"], ["veles", "some jobs", "trace", "system"], ["no steps"]], ids=", ".join
)
def test_any_source_gives_a_page_that_opens(show, sources):
    page = show(mu.Results({name: rows for each in sources for name, rows in SPARSE_SOURCES[each].items()}))
    assert page.get_attribute("body", "data-state") == "ready" and page.is_hidden("#status")
