// The timeline: one path for each colour, since thousands of bars would draw slowly.

const TIME_UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];
const timeUnit = (nanoseconds) => TIME_UNITS.find(([size]) => nanoseconds >= size) ?? TIME_UNITS.at(-1);

function lasting(nanoseconds) {
  const [size, unit] = timeUnit(nanoseconds);
  return `${Number((nanoseconds / size).toPrecision(3))} ${unit}`;
}

// An open span may have begun at the last moment on record, so it is drawn on beyond it, by this share.
const overhang = (view) => (view.boxes.open.includes(1) ? 0.12 : 0);

function inkOn(fill) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(fill.slice(at, at + 2), 16));
  return 0.3 * red + 0.59 * green + 0.11 * blue > 150 ? "#1f2328" : "#fff";
}

class Timeline {
  constructor(page) {
    Object.assign(this, { page, section: byId("timeline"), chosen: 0, range: null });
    this.buttons = [...this.section.querySelectorAll(".views button")];
    this.buttons.forEach((button, at) => button.addEventListener("click", () => this.show(at)));
    this.element = this.section.querySelector(".lanes");
    this.tip = this.section.querySelector(".tip");
    this.element.addEventListener("pointermove", (event) => this.point(event));
    this.element.addEventListener("pointerdown", (event) => this.point(event));
    this.element.addEventListener("mouseleave", () => (this.tip.hidden = true));
  }

  show(chosen) {
    Object.assign(this, { chosen, range: null });
    this.render();
  }

  // The lanes of the chosen slave, each with its `top`, and their boxes in the units of the chart.
  layOut(view, size) {
    const lanes = [];
    const tops = new Map();
    const beyond = overhang(view) * (view.end - view.start);
    let height = 0;
    for (const lane of view.lanes.filter(({ slave }) => [null, slave].includes(this.page.slave))) {
      lanes.push({ ...lane, top: height });
      for (let row = 0; row < lane.rows; row++) tops.set(lane.first_row + row, height + row);
      height += lane.rows + 0.4;
    }
    const boxes = view.boxes.row.flatMap((row, at) => {
      if (!tops.has(row)) return [];
      const box = Object.fromEntries(Object.entries(view.boxes).map(([key, values]) => [key, values[at]]));
      const left = (view.start + box.start * view.grain) / size;
      const [bottom, top] = [box.low, box.high].map((share) => tops.get(row) + 0.95 - 0.009 * share);
      const name =
        view.names[box.name] === "step" && box.step >= 0 ? `step ${box.step}` : view.names[box.name];
      const length = box.length * view.grain + (box.open ? beyond : 0);
      return [{ ...box, left, right: left + length / size, top, bottom, name, at }];
    });
    return { lanes, boxes, height };
  }

  render() {
    const { element } = this;
    const view = this.page.timeline[this.chosen];
    const [size, unit] = timeUnit(view.end / 2);
    const { lanes, boxes, height } = this.layOut(view, size);
    const range = this.range ?? [
      view.start / size,
      (view.start + Math.max(1, view.end - view.start) * (1 + overhang(view))) / size,
    ];
    const labels = rowLabels(
      element,
      lanes.map((lane) => lane.label),
    );
    const waiting = lanes.filter((lane) => lane.wait_share !== null);
    const margin = { l: labels.margin, r: waiting.length ? 76 : 8, t: 8, b: 40 };
    const pitch = height > 30 ? 15 : 24;
    const perPixel = (range[1] - range[0]) / (element.clientWidth - margin.l - margin.r);
    const visible = boxes.filter((box) => box.right >= range[0] && box.left <= range[1]);
    const labelled = [];
    for (const box of visible) {
      const pixels = (box.right - box.left) / perPixel;
      // A hairline between neighbours, and never less than a hairline of a box.
      box.edge = box.left + perPixel * (pixels > 4 && !box.merged ? pixels - 1 : Math.max(pixels, 0.6));
      const [from, to] = [Math.max(box.left, range[0]), Math.min(box.right, range[1])];
      const text = box.open ? `${box.name} (open)` : box.name;
      if (!box.merged && (to - from) / perPixel > 6 * text.length + 6)
        labelled.push({ ...box, text, x: (from + to) / 2 });
    }
    const outline = (own, style) => {
      const corners = ({ left, edge, top, bottom }) => {
        const [from, to] = [Math.max(left, range[0]), Math.min(edge, range[1])].map((time) =>
          time.toFixed(9),
        );
        return `M${from},${top}H${to}V${bottom}H${from}Z`;
      };
      return own.length
        ? [{ type: "path", path: own.map(corners).join(""), layer: "between", ...style }]
        : [];
    };
    const shapes = [
      ...view.colours.flatMap(([, fillcolor], colour) =>
        outline(
          visible.filter((box) => box.colour === colour),
          { fillcolor, fillrule: "nonzero", line: { width: 0 } },
        ),
      ),
      ...outline(
        visible.filter((box) => box.open),
        { line: { color: "#1f2328", width: 1.5, dash: "dot" } },
      ),
    ];
    const texts = {
      x: labelled.map(({ x }) => x),
      y: labelled.map(({ top, bottom }) => (top + bottom) / 2),
      mode: "text",
      hoverinfo: "skip",
      text: labelled.map(({ text }) => plain(text)),
      textfont: { size: 10, color: labelled.map(({ colour }) => inkOn(view.colours[colour][1])) },
    };
    const middle = (lane) => lane.top + lane.rows / 2;
    draw(element, [texts], {
      height: Math.max(height, 1) * pitch + margin.t + margin.b,
      margin,
      shapes,
      hovermode: false,
      xaxis: { range: [...range], title: { text: `${unit} since the first span` }, tickformat: ",~f" },
      yaxis: {
        range: [Math.max(height, 1) - 0.2, -0.2],
        tickvals: lanes.map(middle),
        ticktext: labels.text,
        showgrid: false,
      },
      annotations: waiting.map((lane) => ({
        text: `waited ${(100 * lane.wait_share).toFixed(0)}%`,
        y: middle(lane),
        showarrow: false,
        xref: "paper",
        x: 1,
        xanchor: "left",
        xshift: 4,
      })),
    });
    onZoom(element, (zoomed) => {
      this.range = zoomed;
      later(this, () => this.render());
    });
    this.drawn = { view, visible, range, margin, pitch, perPixel };
    this.buttons.forEach((button, at) => button.setAttribute("aria-pressed", at === this.chosen));
    legend(
      this.section.querySelector(".legend"),
      view.colours.map(([name, fill]) => [shortened(name, 40), fill]),
    );
    this.section.querySelector(".hint").textContent = [
      lanes.length ? "Nested spans lie below their parents." : "This slave has no spans here.",
      boxes.some((box) => box.merged)
        ? "Where spans crowd, each colour is as high as its share of the time."
        : "",
      overhang(view) ? "A span with a dotted edge never ended." : "",
      ...view.notes,
    ].join(" ");
  }

  point(event) {
    if (!this.drawn) return;
    const { view, visible, range, margin, pitch, perPixel } = this.drawn;
    const frame = this.element.getBoundingClientRect();
    const [across, down] = [event.clientX - frame.left, event.clientY - frame.top];
    const [x, y] = [range[0] + (across - margin.l) * perPixel, (down - margin.t) / pitch - 0.2];
    const box = visible.find(
      (each) => each.left - perPixel <= x && x <= each.edge + perPixel && each.top <= y && y <= each.bottom,
    );
    this.tip.hidden = !box;
    if (!box) return;
    const step = box.step >= 0 ? `, step ${whole(box.step)}` : "";
    this.tip.textContent = box.merged
      ? `${view.colours[box.colour][0]}\n${counted(box.count, "span")}, ${box.high - box.low}% of this stretch`
      : `${view.names[view.boxes.name[box.at]]}\n${box.open ? "never ended" : lasting(box.length * view.grain)}${step}`;
    this.tip.style.left = `${Math.max(0, Math.min(across + 24, frame.width - this.tip.offsetWidth))}px`;
    this.tip.style.top = `${this.element.offsetTop + down + 16}px`;
  }
}
