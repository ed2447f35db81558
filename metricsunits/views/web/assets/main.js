// Starting the page, the slave filter, and the links from findings to their evidence.

function drawPreviews(page) {
  for (const preview of document.querySelectorAll(".preview")) {
    const { section, set: at, name, statistic: wanted, x } = page.evidence[preview.dataset.finding];
    const set = page[section][at];
    const statistic = statisticOf(set, name, wanted) ?? statisticOf(set, name);
    preview.hidden = !statistic;
    if (!statistic) continue;
    preview.querySelector(".name").textContent = set.names[name];
    const lines = linesOf(page, set, name, statistic, [...set.slaves.keys()]);
    later(preview, () => drawCurves(preview, page, set, statistic, lines, { mark: x }));
    lineLegend(preview.querySelector(".legend"), lines.length > 1 ? lines : []);
  }
}

async function start() {
  const page = { ...JSON.parse(await inflateText("packed-data")), slave: null };
  if (byId("packed-plotly").textContent) {
    // The content security policy lets this run because it knows the hash.
    document.head.append(make("script", "", await inflateText("packed-plotly")));
  }
  await Promise.all([...page.arrays, ...page.scalars].map(unpack));
  for (const [selector, colours] of [
    [".diverging", SHADES],
    [".rising", USE],
  ]) {
    document.querySelector(selector)?.style.setProperty("background", `linear-gradient(90deg, ${colours})`);
  }
  const sections = {};
  if (page.arrays.length) sections.arrays = new Cards(page, "arrays", page.arrays, "array");
  if (page.scalars.length) sections.scalars = new Cards(page, "scalars", page.scalars, "scalar");
  if (page.timeline.length) sections.timeline = new Timeline(page);

  function filter() {
    page.slave = byId("slave").value ? page.slaves[byId("slave").value] : null;
    Object.values(sections).forEach((section) => later(section, () => section.render()));
    for (const row of document.querySelectorAll("tr[data-slave]")) {
      row.hidden = ![null, row.dataset.slave].includes(page.slave);
    }
  }

  function drawAll() {
    drawPreviews(page);
    filter();
    if (page.system) later("system", () => drawSystem(page.system));
  }

  function follow(event) {
    const finding = Number(event.currentTarget.dataset.finding);
    const place = page.evidence[finding];
    const section = sections[place.section];
    if (page.slave !== null) {
      byId("slave").value = "";
      filter();
    }
    if ("name" in place) {
      event.preventDefault();
      history.pushState(null, "", `#${place.section}`); // So that Back returns to the finding.
      section.ranges.clear();
      section.show(place);
    } else if (place.section === "timeline") {
      section.show(
        Math.max(
          0,
          page.timeline.findIndex((view) => view.findings.includes(finding)),
        ),
      );
    }
  }

  byId("slave").addEventListener("change", filter);
  document.querySelectorAll("a.evidence").forEach((link) => link.addEventListener("click", follow));
  let [width, waiting] = [innerWidth, 0];
  addEventListener("resize", () => {
    clearTimeout(waiting);
    if (innerWidth !== width) waiting = setTimeout(() => ((width = innerWidth), drawAll()), 150);
  });
  drawAll();
  later("status", () => (byId("status").hidden = true));
}

start().catch((error) => {
  Object.assign(byId("status"), {
    hidden: false,
    className: "remark",
    textContent: `The charts failed: ${error}`,
  });
  document.body.dataset.state = "failed";
  throw error;
});
