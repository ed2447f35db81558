// What all charts share.

const byId = (id) => document.getElementById(id);
const INK = "#59636e";
const GRID = "#eceff2";
const TOUCH = matchMedia("(pointer: coarse)").matches;
// Plotly cannot place ticks near the limits of a float. Labels still give the true value.
const LARGEST = 1e300;

// Users' text reaches the page only through textContent, and Plotly only through this.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function make(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
}

const GROUPED = new Intl.NumberFormat("en");
const whole = (value) => GROUPED.format(Math.floor(value + 1e-9));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function number(value) {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "inf" : "-inf";
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e6) ? value.toExponential(2) : String(Number(value.toPrecision(4)));
}

function shortened(text, longest) {
  const letters = [...text];
  return letters.length > longest ? `…${letters.slice(1 - longest).join("")}` : text;
}

// Room for the labels at the left of a chart, and the labels cut to fit it.
function rowLabels(element, labels) {
  const longest = Math.floor(Math.min(element.clientWidth * 0.34, 280) / 6);
  const cut = labels.map((label) => shortened(label, longest));
  return { text: cut.map(plain), margin: 14 + 6 * Math.max(4, ...cut.map((label) => label.length)) };
}

function legend(element, entries) {
  element.replaceChildren(
    ...entries.map(([text, colour]) => {
      const swatch = make("i", "");
      swatch.style.background = colour;
      const entry = make("span", "", text);
      entry.prepend(swatch);
      return entry;
    }),
  );
}

// Charts are drawn one at a time, so that the page answers meanwhile. A later task replaces one of the same key.
const tasks = new Map();

function later(key, task) {
  tasks.set(key, task);
  if (document.body.dataset.state === "busy") return;
  document.body.dataset.state = "busy";
  const channel = new MessageChannel(); // Timers are slowed in a tab that is in the background.
  channel.port1.onmessage = () => {
    const [[next, run]] = tasks;
    tasks.delete(next);
    try {
      run();
    } finally {
      if (tasks.size) channel.port2.postMessage(null);
      else document.body.dataset.state = "ready";
    }
  };
  channel.port2.postMessage(null);
}

function draw(element, traces, layout) {
  const axis = { gridcolor: GRID, zeroline: false, exponentformat: "e", automargin: false };
  if (TOUCH && !element.layout) zoomBySwiping(element);
  Plotly.react(
    element,
    traces,
    {
      font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: INK },
      paper_bgcolor: "#fff0",
      plot_bgcolor: "#fff0",
      showlegend: false,
      hovermode: "closest",
      hoverlabel: {
        bgcolor: "#1f2328",
        bordercolor: "#1f2328",
        font: { color: "#fff", size: 12 },
        align: "left",
      },
      dragmode: TOUCH ? false : "zoom",
      width: element.clientWidth,
      ...layout,
      xaxis: { ...axis, ...layout.xaxis },
      yaxis: { ...axis, fixedrange: true, ticks: "", ticklabelstandoff: 4, ...layout.yaxis },
    },
    // The bar of buttons would hide the marks for NaN.
    { displayModeBar: false, typesetMath: false, showTips: false, doubleClick: "autosize" },
  );
}

// Plotly's own dragging would keep a finger from scrolling past a chart. A sideways swipe zooms instead.
function zoomBySwiping(element) {
  let start;
  element.addEventListener(
    "touchstart",
    ({ touches }) => (start = touches.length === 1 ? touches[0] : null),
    { passive: true },
  );
  element.addEventListener("touchend", ({ changedTouches: [end] }) => {
    if (!start || Math.abs(end.clientX - start.clientX) < 24 + 2 * Math.abs(end.clientY - start.clientY))
      return;
    const { margin, width, xaxis } = element.layout;
    const [from, to] = [start.clientX, end.clientX]
      .map((x) => (x - element.getBoundingClientRect().left - margin.l) / (width - margin.l - margin.r))
      .map((share) => xaxis.range[0] + share * (xaxis.range[1] - xaxis.range[0]))
      .sort((one, other) => one - other);
    Plotly.relayout(element, { "xaxis.range[0]": from, "xaxis.range[1]": to });
  });
  element.addEventListener("dblclick", () => Plotly.relayout(element, { "xaxis.autorange": true }));
}

// Calls `zoomed` with the new range of x, or with null when the zoom is undone.
function onZoom(element, zoomed) {
  element.removeAllListeners("plotly_relayout");
  element.on("plotly_relayout", (change) => {
    if (change["xaxis.autorange"]) zoomed(null);
    else if ("xaxis.range[0]" in change) zoomed([change["xaxis.range[0]"], change["xaxis.range[1]"]]);
  });
}

function clear(element) {
  element.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.purge(chart));
  element.replaceChildren();
}

function upright(x) {
  return {
    type: "line",
    x0: x,
    x1: x,
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { color: "#1f2328", width: 1, dash: "dot" },
  };
}
