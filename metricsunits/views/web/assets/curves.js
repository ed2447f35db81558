// Charts of arrays and scalars: a line for each slave, with NaN and inf marked at the edges.

const CARDS_AT_ONCE = 12;
const ALIKE = "#2f3f56";

// The places in `set.slaves` of the slaves to show.
function chosenSlaves(page, set) {
  return [...set.slaves.keys()].filter((at) => set.pooled || [null, set.slaves[at]].includes(page.slave));
}

function slaveColour(page, name) {
  return page.colours[Math.max(0, page.slaves.indexOf(name)) % page.colours.length];
}

function lineLegend(element, lines) {
  const entries = [...new Map(lines.map(({ who, colour }) => [shortened(who, 30), colour]))];
  legend(
    element,
    entries.length > 17 ? [...entries.slice(0, 16), [`and ${entries.length - 16} more`, "none"]] : entries,
  );
}

// The statistic of that name; for none, the first of delta, l2 and abs that the array has.
function statisticOf(set, name, wanted) {
  const find = (each) => set.statistics.find((statistic) => statistic.name === each && statistic.has(name));
  if (wanted) return find(wanted);
  return (
    find("delta") ?? find("l2") ?? find("abs") ?? set.statistics.find((statistic) => statistic.has(name))
  );
}

function runAxis(set, range) {
  const [first, last] = [set.buckets.start / set.ticks, set.end / set.ticks];
  const margin = (last - first) / 60 || 1;
  const shown = range ?? [first - margin, last + margin];
  return { range: shown, tickformat: ",d", dtick: shown[1] - shown[0] < 8 ? 1 : undefined, nticks: 7 };
}

// The lines of `slaves`. Replicas that are all equal become one line.
function linesOf(page, set, name, statistic, slaves) {
  const lines = slaves
    .map((slave) => ({ ...statistic.line(name, slave), who: set.slaves[slave] }))
    .filter(({ x }) => x.length)
    .map((line) => ({ ...line, colour: slaveColour(page, line.who) }));
  const same = (one, other) =>
    one.length === other.length && one.every((value, at) => Object.is(value, other[at]));
  const alike = lines.length > 1 && lines.every(({ x, y }) => same(x, lines[0].x) && same(y, lines[0].y));
  return alike ? [{ ...lines[0], who: `${lines.length} slaves alike`, colour: ALIKE, alike }] : lines;
}

function lineTrace({ x, y, colour }, text) {
  const finite = y.map(Number.isFinite);
  // A point between two gaps has no line to show it.
  const size = y.map((_, point) => (finite[point] && !finite[point - 1] && !finite[point + 1] ? 5 : 0));
  return {
    x,
    y: y.map((value, point) => (finite[point] ? Math.max(-LARGEST, Math.min(value, LARGEST)) : null)),
    text,
    hoverinfo: "text",
    mode: size.some(Boolean) ? "lines+markers" : "lines",
    opacity: 0.85,
    line: { color: colour, width: 1.3 },
    marker: { color: colour, size, opacity: 1 },
  };
}

// Marks for NaN and inf, as many as fit side by side; the earliest always stays.
function markTrace(page, broken, apart) {
  const marks = [];
  for (const mark of broken.sort((one, other) => one.x - other.x)) {
    const last = marks.findLast(({ value }) => value < 0 === mark.value < 0);
    if (!last || mark.x - last.x >= apart) marks.push(mark);
  }
  const symbol = marks.map(({ value }) =>
    Number.isNaN(value) ? "x" : value > 0 ? "triangle-up" : "triangle-down",
  );
  return {
    x: marks.map(({ x }) => x),
    y: marks.map(({ value }) => (value < 0 ? 0.04 : 0.95)),
    yaxis: "y2",
    text: marks.map(({ text }) => text),
    hoverinfo: "text",
    mode: "markers",
    marker: { color: page.broken, size: 8, symbol },
  };
}

// Fills a figure that has the parts .what and .chart.
function drawCurves(figure, page, set, statistic, lines, { range, mark }) {
  const element = figure.querySelector(".chart");
  const xaxis = runAxis(set, range);
  const [from, to] = xaxis.range;
  const broken = [];
  let [low, high] = [Infinity, -Infinity];
  const traces = lines.map((line) => {
    const { x, y } = line;
    const who = plain(shortened(line.who, 60));
    const text = x.map((at, point) => `<b>${number(y[point])}</b><br>${who}, ${set.axis} ${whole(at)}`);
    y.forEach((value, point) => {
      if (!Number.isFinite(value)) {
        if (from <= x[point] && x[point] <= to) broken.push({ x: x[point], value, text: text[point] });
      } else if ((x[point + 1] ?? x[point]) >= from && (x[point - 1] ?? x[point]) <= to) {
        [low, high] = [Math.min(low, value), Math.max(high, value)];
      }
    });
    return lineTrace(line, text);
  });
  if (broken.length) traces.push(markTrace(page, broken, (11 * (to - from)) / element.clientWidth));
  const what = `${statistic.meaning ? `${statistic.name} ` : ""}by ${set.axis}${lines[0]?.alike ? `, ${lines[0].who}` : ""}`;
  Object.assign(figure.querySelector(".what"), { textContent: what, title: statistic.meaning ?? "" });
  const empty = !lines.length
    ? "not recorded by this slave"
    : broken.length
      ? "no finite value"
      : "nothing recorded here";
  const drawable = (value) => Math.max(-LARGEST, Math.min(value, LARGEST));
  draw(element, traces, {
    height: element.clientHeight,
    margin: { l: 54, r: 14, t: 6, b: 22 },
    xaxis,
    yaxis: low > high ? { visible: false } : valueAxis(drawable(low), drawable(high), broken.length > 0),
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    shapes: typeof mark === "number" ? [upright(mark)] : [],
    annotations: low > high ? [{ text: empty, xref: "paper", yref: "paper", showarrow: false }] : [],
  });
}

function valueAxis(low, high, marked) {
  const log = low > 0 && high > 50 * low;
  const [bottom, top] = log ? [Math.log10(low), Math.log10(high)] : [low, high];
  const margin = (top - bottom) / 16 || Math.abs(top) / 10 || 1;
  const range = [bottom - margin, top + margin * (marked ? 2.5 : 1)];
  const dtick = log ? Math.ceil((top - bottom) / 5) : undefined;
  const size = Math.max(Math.abs(low), Math.abs(high));
  const modest = size < 1e6 && (log ? low : size || 1) >= 1e-3;
  return { type: log ? "log" : "linear", range, dtick, nticks: 6, tickformat: modest ? ",.6~r" : ".2~e" };
}

// Words that must all occur in a name, in which * stands for anything.
function fits(name, search) {
  const text = name.toLowerCase();
  return search
    .toLowerCase()
    .split(/\s+/)
    .every((word) => {
      let at = 0;
      return word.split("*").every((part) => {
        const found = text.indexOf(part, at);
        at = found + part.length;
        return found >= 0;
      });
    });
}

// A section of cards with its search box. Zooming one card zooms all on its axis.
class Cards {
  constructor(page, id, sets, noun) {
    Object.assign(this, {
      page,
      sets,
      noun,
      section: byId(id),
      most: CARDS_AT_ONCE,
      focus: null,
      mark: null,
    });
    this.ranges = new Map();
    this.part("search").addEventListener("input", () => later(this, () => this.show(null)));
    this.part("statistic")?.addEventListener("change", () => this.show(null));
    this.part("all").addEventListener("click", () => this.show(null));
    this.part("more").addEventListener("click", () => {
      this.most += 2 * CARDS_AT_ONCE;
      this.render();
    });
    this.part("reset").addEventListener("click", () => {
      this.ranges.clear();
      this.render();
    });
  }

  part(name) {
    return this.section.querySelector(`.${name}`);
  }

  // Show every statistic of one name, or with null go back to all names.
  show(focus) {
    Object.assign(this, { focus, most: CARDS_AT_ONCE, mark: focus?.x ?? null });
    this.render();
    if (focus) this.part("listing").scrollIntoView();
  }

  zoom(set, range) {
    this.ranges.set(set, range);
    // Plotly is still inside its own handler, and the chart is about to be replaced.
    later(this, () => this.render());
  }

  matching() {
    const search = this.part("search").value;
    const wanted = this.part("statistic")?.value;
    return this.sets
      .flatMap((set) =>
        set.names.map((_, name) => ({ set, name, statistic: statisticOf(set, name, wanted) })),
      )
      .filter(({ set, name, statistic }) => statistic && fits(set.names[name], search))
      .map((card) => {
        const cells = overviewRow(card, chosenSlaves(this.page, card.set));
        return { ...card, cells, urgency: urgency(cells) };
      });
  }

  render() {
    const { page, focus } = this;
    const matching = this.matching();
    const many = matching.length > CARDS_AT_ONCE;
    let cards = (many ? matching.toSorted((one, other) => other.urgency - one.urgency) : matching).slice(
      0,
      this.most,
    );
    let count = counted(matching.length, this.noun);
    if (cards.length < matching.length) count = `${whole(cards.length)} of ${count}`;
    if (many && cards[0].urgency) count += ", NaNs and spikes first";
    if (focus) {
      const set = this.sets[focus.set];
      const own = set.statistics.filter((statistic) => statistic.has(focus.name));
      own.sort((one, other) => (other.name === focus.statistic) - (one.name === focus.statistic));
      cards = own.map((statistic) => ({ set, name: focus.name, statistic }));
      count = set.names[focus.name];
    }
    this.part("count").textContent = cards.length ? count : `No ${this.noun} matches.`;
    this.part("all").hidden = !focus;
    this.part("more").hidden = Boolean(focus) || matching.length <= this.most;
    this.part("reset").hidden = ![...this.ranges.values()].some(Boolean);
    const grid = this.part("cards");
    clear(grid);
    const lines = cards.flatMap(({ set, name, statistic }) => {
      const figure = this.addCard(grid, set, name);
      const own = linesOf(page, set, name, statistic, chosenSlaves(page, set));
      later(figure, () => {
        if (!figure.isConnected) return;
        drawCurves(figure, page, set, statistic, own, { range: this.ranges.get(set), mark: this.mark });
        onZoom(figure.querySelector(".chart"), (range) => this.zoom(set, range));
      });
      return own;
    });
    lineLegend(this.part("slaves"), this.sets.some((set) => set.slaves.length > 1) ? lines : []);
    const overview = this.part("overview");
    if (overview) drawOverview(overview, this, matching);
  }

  addCard(grid, set, name) {
    const title = make("button", "name", set.names[name]);
    title.title = set.names[name];
    title.addEventListener("click", () => this.show({ set: this.sets.indexOf(set), name }));
    const head = make("figcaption", "");
    head.append(title, make("span", "what"));
    const card = grid.appendChild(make("figure", "card"));
    card.append(head, make("div", "chart"));
    return card;
  }
}
