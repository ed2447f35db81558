// The system heatmap: a heading for each dimension, and below it a row for each node or series.

const USE = ["#eef3fa", "#b5d0f2", "#5f9be0", "#2563c9", "#0d2a63"];

function amount(row, shade) {
  const value = (shade * (row.peak ?? 100)) / 100;
  if (!row.unit.startsWith("B")) return `${GROUPED.format(Number(value.toPrecision(3)))}${row.unit}`;
  const power = Math.max(0, Math.min(5, Math.floor(Math.log10(value) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${" kMGTP"[power].trim()}${row.unit}`;
}

function drawSystem({ edges, rows, steps, steps_of: stepsOf }) {
  const element = byId("system").querySelector(".heat");
  const lines = [];
  const headings = [];
  rows.forEach((row, at) => {
    if (row.dimension !== rows[at - 1]?.dimension) headings.push([lines.push(null) - 1, row.dimension]);
    lines.push(row);
  });
  const places = [...lines.keys()].filter((at) => lines[at]);
  const labels = rowLabels(
    element,
    rows.map((row) => row.label),
  );
  const narrow = element.clientWidth < 600;
  const note = { xref: "paper", xanchor: "left", showarrow: false, borderpad: 0 };
  const marked = [];
  for (const step of steps) {
    const pixels =
      ((step[1] - (marked.at(-1)?.[1] ?? -Infinity)) / edges.at(-1)) * (element.clientWidth - labels.margin);
    if (pixels > 80) marked.push(step);
  }
  const text = (row, shade, column) =>
    `<b>${amount(row, shade)}</b> at ${number(edges[column])} s<br>${plain(row.dimension)}<br>${plain(row.label)}`;
  const heat = {
    type: "heatmap",
    x: edges,
    y0: 0,
    dy: 1,
    ygap: 1,
    zmin: 0,
    zmax: 100,
    showscale: false,
    hoverongaps: false,
    hoverinfo: "text",
    colorscale: USE.map((colour, at) => [at / (USE.length - 1), colour]),
    z: lines.map((row) => row?.shades ?? Array(edges.length - 1).fill(null)),
    text: lines.map(
      (row) => row?.shades.map((shade, column) => (shade === null ? "" : text(row, shade, column))) ?? [],
    ),
  };
  draw(element, [heat, { x: [], y: [], xaxis: "x2" }], {
    height: 17 * lines.length + 76,
    margin: { l: labels.margin, r: narrow ? 8 : 104, t: marked.length ? 36 : 4, b: 40 },
    xaxis: { title: { text: "seconds" }, showgrid: false, tickformat: ",~f" },
    xaxis2: {
      overlaying: "x",
      matches: "x",
      side: "top",
      visible: marked.length > 0,
      showgrid: false,
      zeroline: false,
      tickvals: marked.map(([, time]) => time),
      ticktext: marked.map(([step]) => whole(step)),
      ticks: "outside",
      tickangle: 0,
      title: { text: stepsOf ? `steps of ${plain(stepsOf)}` : "step", font: { size: 11 }, standoff: 0 },
    },
    yaxis: { range: [lines.length - 0.5, -0.5], tickvals: places, ticktext: labels.text, showgrid: false },
    annotations: [
      ...headings.map(([y, name]) => ({
        ...note,
        x: 0,
        y,
        text: `<b>${plain(name)}</b>`,
        font: { color: "#1f2328" },
      })),
      ...places
        .filter((y) => !narrow && lines[y].scale)
        .map((y) => ({ ...note, x: 1, xshift: 6, y, text: plain(lines[y].scale) })),
    ],
  });
}
