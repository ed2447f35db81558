// All arrays at once: each one's value over the run, against its own median.

const OVERVIEW_ROWS = 320;
const OVERVIEW_COLUMNS = 160;
// From a hundredth to a hundred times the median. Red is kept for NaN and inf.
const SHADES = ["#123f8c", "#6ea3e6", "#f4f5f7", "#f5b544", "#7a3b00"];

const shade = (ratio) => Math.sign(ratio - 1) * Math.min(1, (Math.abs(Math.log10(ratio)) / 2) ** 0.75);

// For each column, the point of one array that says most: a NaN, else a deep dip, else the highest.
function overviewRow({ set, name, statistic }, slaves) {
  const width = set.buckets.width * columnsJoined(set);
  const lines = slaves.map((slave) => statistic.line(name, slave));
  const sizes = Float64Array.from(
    lines.flatMap(({ y }) => y.filter((value) => value && Number.isFinite(value))),
  );
  const usual = sizes.map(Math.abs).sort()[sizes.length >> 1] ?? 1;
  const cells = new Map();
  lines.forEach(({ x, y }, line) => {
    y.forEach((value, point) => {
      const column = Math.floor((Math.round(x[point] * set.ticks) - set.buckets.start) / width);
      const ratio = Math.abs(value) / usual;
      // Values that cross zero come near it by chance, so only norms can dip.
      const dip = ratio < 0.1 && !["mean", "min", "max"].includes(statistic.name);
      let weight = dip ? 1 / Math.max(ratio, 0.011) : Math.min(ratio, 1e9);
      if (!Number.isFinite(value)) weight = 2e9;
      const known = cells.get(column);
      if (!known || weight > known.weight || (weight === known.weight && x[point] < known.x)) {
        cells.set(column, { weight, ratio, value, x: x[point], slave: slaves[line], name, statistic });
      }
    });
  });
  return cells;
}

const columnsJoined = (set) => Math.ceil(set.buckets.number / OVERVIEW_COLUMNS);
const isBroken = (cell) => Boolean(cell) && !Number.isFinite(cell.value);
const isLoud = (cell) => cell?.weight >= 10;

// Higher for an array that deserves a look: an early NaN, else a lone spike or dip. 0 for any other.
function urgency(cells) {
  let most = 0;
  for (const [at, cell] of cells) {
    if (isBroken(cell)) most = Math.max(most, 3e9 - at);
    else if (isLoud(cell) && !isLoud(cells.get(at - 1)) && !isLoud(cells.get(at + 1)))
      most = Math.max(most, cell.weight);
  }
  return most;
}

function drawOverview(element, cards, matching) {
  const { page } = cards;
  const set = cards.sets[0];
  element.parentElement.hidden = !matching.length;
  if (!matching.length) return;
  const joined = columnsJoined(set);
  const [width, columns] = [set.buckets.width * joined, Math.ceil(set.buckets.number / joined)];
  const each = Math.ceil(matching.length / OVERVIEW_ROWS);
  const rows = [];
  matching.forEach((array, at) => {
    const row = (rows[Math.floor(at / each)] ??= Array(columns).fill(null));
    for (const [column, cell] of array.cells) {
      if (!row[column] || cell.weight > row[column].weight) row[column] = cell;
    }
  });
  const grid = (pick) => rows.map((row) => row.map((cell) => cell && pick(cell)));
  const text = (cell) =>
    `<b>${plain(shortened(set.names[cell.name], 100))}</b><br>${cell.statistic.name} ${number(cell.value)}` +
    (isBroken(cell) ? "" : `, ${number(Number(cell.ratio.toPrecision(2)))} × its median`) +
    `<br>${plain(set.slaves[cell.slave])}, ${set.axis} ${whole(cell.x)}`;
  const x = Array.from(
    { length: columns + 1 },
    (_, edge) => (set.buckets.start - 0.5 + edge * width) / set.ticks,
  );
  const cells = { type: "heatmap", x, y0: 0, dy: 1, showscale: false, hoverongaps: false, hoverinfo: "text" };
  cells.text = grid(text);
  const pitch = Math.max(2, Math.min(20, Math.floor(640 / rows.length)));
  const ygap = pitch >= 8 ? 1 : 0;
  const colorscale = SHADES.map((colour, at) => [at / (SHADES.length - 1), colour]);
  const shades = grid((cell) => (isBroken(cell) ? null : shade(cell.ratio)));
  const traces = [{ ...cells, z: shades, zmin: -1, zmax: 1, colorscale, ygap }];
  if (rows.some((row) => row.some(isBroken))) {
    const z = grid((cell) => (isBroken(cell) ? 1 : null));
    traces.push({ ...cells, z, ygap, colorscale: [0, 1].map((at) => [at, page.broken]) });
  }
  // In thin rows, one cell is easy to miss.
  const lone = rows.flatMap((row, y) =>
    row.flatMap((cell, at) =>
      pitch < 8 && isLoud(cell) && !isLoud(row[at - 1]) && !isLoud(row[at + 1]) ? [{ ...cell, y, at }] : [],
    ),
  );
  const rings = lone.sort((one, other) => other.weight - one.weight).slice(0, 40);
  traces.push({
    x: rings.map(({ at }) => (x[at] + x[at + 1]) / 2),
    y: rings.map(({ y }) => y),
    text: rings.map(text),
    mode: "markers",
    hoverinfo: "text",
    cliponaxis: false,
    marker: {
      symbol: "circle-open",
      size: 15,
      color: rings.map((cell) => (isBroken(cell) ? page.broken : INK)),
    },
  });
  const labelled = [...rows.keys()].filter((row) => row % Math.ceil(16 / pitch) === 0);
  const labels = rowLabels(
    element,
    labelled.map((row) => set.names[matching[row * each].name]),
  );
  draw(element, traces, {
    height: rows.length * pitch + 48,
    margin: { l: labels.margin, r: 16, t: 8, b: 40 },
    xaxis: {
      ...runAxis(set, cards.ranges.get(set) ?? [x[0], x.at(-1)]),
      title: { text: set.axis },
      showgrid: false,
    },
    yaxis: { range: [rows.length - 0.5, -0.5], tickvals: labelled, ticktext: labels.text, showgrid: false },
    shapes: cards.mark === null ? [] : [upright(cards.mark)],
  });
  onZoom(element, (range) => cards.zoom(set, range));
  element.removeAllListeners("plotly_click");
  element.on("plotly_click", ({ points: [point] }) => {
    const cell = Array.isArray(point.pointIndex)
      ? rows[point.pointIndex[0]][point.pointIndex[1]]
      : rings[point.pointIndex];
    if (cell)
      later(cards, () => cards.show({ set: 0, name: cell.name, statistic: cell.statistic.name, x: cell.x }));
  });
}
