// Draws what charts.py and worker_resources.py prepared. A drag over any chart sets the selection, and all follow it.
"use strict";

const DARK = matchMedia("screen and (prefers-color-scheme: dark)");
const PRINT_WIDTH = 690; // of portrait A4, inside the margins and the card
const MAX_DOTS = 3000; // in view at once; a zoom brings in the others
const POD_STYLES = [
  [null, "solid"], ["#2a92c9", "dash"], ["#e69f00", "dot"], ["#c66aa6", "dashdot"], ["#1fae84", "longdash"], ["#9aa1ad", "solid"],
];
const MAX_BARS = 120;
const MAX_CHANGE_MARKS = 60;
const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false };
const switches = {}; // by the key of the op. They outlast an update of the page
let printing = false;

// Plotly reads a little HTML in labels.
const plain = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const inMs = (us) => (us === null ? null : us / 1000);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue("--" + name).trim();
const phaseColour = (at) => data.phases[at][DARK.matches && !printing ? 2 : 1];

function layout(xaxis, yaxis, more) {
  const axis = { gridcolor: colour("line"), linecolor: colour("rule"), zeroline: false, automargin: true };
  return {
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("quiet") },
    paper_bgcolor: "#0000", plot_bgcolor: "#0000", ...(printing ? { width: PRINT_WIDTH, autosize: false } : { autosize: true }),
    margin: { l: 58, r: 8, t: 18, b: 24 },
    xaxis: { ...axis, showline: true, showgrid: false, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1.06, yanchor: "bottom", traceorder: "normal" },
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("rule"), align: "left", font: { color: colour("ink"), size: 12 } },
    ...more,
  };
}

// Draws or redraws. `timesOf` turns the ends of a drag along the x axis into times.
function plot(chart, traces, chartLayout, timesOf = (ends) => ends.map(unstamp)) {
  const first = !chart.data, drawn = Plotly.react(chart, traces, chartLayout, CONFIG);
  chart.timesOf = timesOf;
  if (!first) return drawn;
  chart.on("plotly_doubleclick", () => setState({ time: null, us: null }));
  chart.on("plotly_click", (event) => chart.onPick?.(event.points[0].customdata));
  chart.on("plotly_relayout", (change) => {
    const moved = (axis) => Object.keys(change).some((key) => key.startsWith(axis + ".range")) && chart.layout[axis].range;
    const times = moved("xaxis") && chart.timesOf(moved("xaxis")), logs = moved("yaxis");
    if (times || logs) setState({ ...(times && { time: times.map(stamp).join("~") }), ...(logs && { us: logs.map((log) => Math.round(1000 * 10 ** log)).join("-") }) });
  });
  return drawn;
}

function timeAxis(range) {
  const formats = [[100, "%H:%M:%S.%L"], [999, "%H:%M:%S.%1f"], [59999, "%H:%M:%S"], [3 * 3600e3, "%H:%M"], [null, "%m-%d %H:%M"]];
  const tickformatstops = formats.map(([upTo, value], at) => ({ dtickrange: [at ? formats[at - 1][0] : null, upTo], value }));
  return { type: "date", tickformatstops, range: range.map(stamp) };
}

function latencyAxis(lowUs, highUs) {
  const steps = highUs / lowUs > 2000 ? [1] : highUs / lowUs > 150 ? [1, 3] : highUs / lowUs > 8 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  const tickvals = [];
  for (let power = -3; power < 13; power++) tickvals.push(...steps.map((step) => Number(step + "e" + power)));
  return { type: "log", tickvals, ticktext: tickvals.map((ms) => (ms < 1000 ? ms + " ms" : ms / 1000 + " s")) };
}

// `place` turns an incident's two times into positions on the axis, or into nothing.
function incidentMarks(place) {
  const shapes = [], annotations = [];
  data.incidents.forEach(([start, end, named], at) => {
    const [x0, x1] = place(start, end) || [];
    if (x0 === undefined) return;
    const color = colour(named ? "bad" : "quiet");
    const xshift = 12 * annotations.filter((other) => other.x === x0).length;
    shapes.push({ type: "rect", name: "incident", layer: "below", yref: "paper", x0, x1, y0: 0, y1: 1, fillcolor: color + "1c", line: { width: 0 } });
    shapes.push({ type: "line", yref: "paper", x0, x1, y0: 1, y1: 1, line: { color, width: 2 } });
    annotations.push({ x: x0, xanchor: "left", xshift, yref: "paper", y: 1, yanchor: "bottom", showarrow: false, text: `<b>${at + 1}</b>`, font: { color } });
  });
  return { shapes, annotations };
}

function marksInTime([from, to]) {
  const marks = incidentMarks((start, end) => end > from && start < to && [stamp(Math.max(start, from)), stamp(Math.min(end, to))]);
  // Changes that would overprint each other share a mark.
  const shown = selection.time ?? [from, to], step = (shown[1] - shown[0]) / MAX_CHANGE_MARKS;
  const inView = data.changes.filter(([ms]) => shown[0] <= ms && ms <= shown[1]);
  const slotOf = ([ms]) => Math.floor(ms / step);
  for (const slot of new Set(inView.map(slotOf))) {
    const together = inView.filter((each) => slotOf(each) === slot);
    const x = stamp(together[0][0]), color = colour("quiet");
    const hovertext = together.slice(0, 8).map(([ms, text]) => `${stamp(ms).slice(11, 19)} ${plain(text)}`).join("<br>");
    marks.shapes.push({ type: "line", name: "change", layer: "below", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, line: { color, width: 1, dash: "dot" } });
    marks.annotations.push({ x, yref: "paper", y: 1, yanchor: "top", yshift: 3, showarrow: false, text: "▼", hovertext, font: { color, size: 9 } });
  }
  return marks;
}

class OpCharts {
  constructor(card) {
    const key = card.dataset.op, op = (this.op = data.ops[key]), period = data.periods[op.period];
    this.card = card;
    this.troubledOnly = period.troubled_only;
    [this.latency, this.heat, this.stack] = [".latency", ".heat", ".stack"].map((name) => card.querySelector(name));
    this.choices = switches[key] ??= { running: "moving", stack: "" };
    this.widthMs = op.width_us / 1000;
    this.starts = op.starts_us.map((us) => data.base_ms + us / 1000);
    const [first, last] = period.span_ms, margin = Math.max(this.widthMs / 2, (last - first) / 200);
    this.whole = [first - margin, last + margin];
    this.points = sampled[key].filter((point) => this.whole[0] <= point.ms && point.ms <= this.whole[1]);
    for (const chart of [this.latency, this.stack]) if (chart) chart.onPick = (at) => this.pick(this.points[at]);
    for (const button of all(".switch button", card)) button.onclick = () => ((this.choices[button.parentNode.dataset.switch] = button.value), this.draw());
    card.closest("details")?.addEventListener("toggle", () => this.draw());
  }

  draw() {
    if (this.card.closest("details")?.open === false) return;
    for (const button of all(".switch button", this.card)) button.setAttribute("aria-pressed", this.choices[button.parentNode.dataset.switch] === button.value);
    this.range = selection.time ?? this.whole;
    this.inView = this.points.map((_, at) => at).filter((at) => this.range[0] <= this.points[at].ms && this.points[at].ms <= this.range[1]);
    this.card.classList.toggle("zoomed", selection.time !== null);
    return Promise.all(this.heat ? [this.drawLatency(), this.drawHeat(), this.drawStack()] : [this.drawLatency()]);
  }

  describe(point) {
    const lines = [`<b>${fixed(point.totalUs)} ms</b>  ${stamp(point.ms).slice(11)}  ${plain(point.node)}`, plain(point.id)];
    if (point.failed) lines.push(`<span style="color:${colour("bad")}">✕ ${words.chart_failed} ${point.status} ${data.statuses[point.status]}</span>`);
    for (const [at, us] of [...point.phases].sort((a, b) => b[1] - a[1])) {
      lines.push(`<span style="color:${phaseColour(at)}">■</span> ${data.phases[at][0]}  ${fixed(us)}`);
    }
    return lines.join("<br>");
  }

  drawLatency() {
    const few = this.points.length < 20, sparse = this.inView.length < 300, drawn = this.inView.slice(0, MAX_DOTS);
    const dots = (failed, name, marker) => {
      const places = drawn.filter((at) => this.points[at].failed === failed), points = places.map((at) => this.points[at]);
      const opacity = selection.active ? points.map((point) => (isSelected(point) ? 0.9 : 0.15)) : marker.opacity;
      return {
        type: "scatter", mode: "markers", name, marker: { ...marker, opacity }, hoverinfo: "text", customdata: places,
        x: points.map((point) => stamp(point.ms)), y: points.map((point) => inMs(Math.max(1, point.totalUs))),
        hovertext: points.map((point) => this.describe(point)),
      };
    };
    const line = (figure, name, style) => {
      const x = [], y = [];
      this.starts.forEach((start, at) => {
        if (at && start - this.starts[at - 1] > 12 * this.widthMs) x.push(stamp(start)), y.push(null);
        x.push(stamp(start + this.widthMs / 2)), y.push(inMs(this.op[this.choices.running][at][figure]));
      });
      return { type: "scatter", mode: "lines", name, x, y, line: style, hovertemplate: name + " %{y:.3~r} ms<extra></extra>", visible: !few && !this.troubledOnly && y.some(Boolean) };
    };
    const traces = [
      dots(false, words.chart_request, { size: few ? 9 : sparse ? 6 : 4, color: "#7f9cc7", opacity: sparse ? 1 : 0.6 }),
      dots(true, words.chart_failed, { size: few ? 10 : 6, symbol: "x-thin", opacity: 1, line: { color: colour("bad"), width: few ? 2.5 : 1.5 } }),
      line(2, words.tile_max, { color: colour("rule"), width: 1 }),
      line(1, "P99", { color: colour("ink"), width: 1.8 }),
      line(0, "P50", { color: colour("link"), width: 1.8 }),
    ];
    const totals = this.points.map((point) => Math.max(1, point.totalUs));
    const zoomed = selection.us && (selection.op ?? this.op.op) === this.op.op;
    const [least, most] = zoomed ? selection.us : [Math.min(1e9, ...totals), Math.max(1, ...totals)];
    const low = Math.max(1, least) / (zoomed ? 1.02 : 1.3), high = Math.max(1, most) * (zoomed ? 1.02 : 1.3);
    const marks = marksInTime(this.whole);
    const levels = [[words.chart_slow, this.op.slow_us, "#b8860b"], ...this.op.objectives.map(([name, us]) => [plain(name), us, colour("bad")])];
    for (const [name, us, color] of levels.filter(([, us]) => low < us && us < high)) {
      marks.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: inMs(us), y1: inMs(us), name, showlegend: true, line: { color, width: 1, dash: "dash" } });
    }
    const yaxis = { ...latencyAxis(low, high), range: [low, high].map((us) => Math.log10(inMs(us))) };
    return plot(this.latency, traces, layout(timeAxis(this.range), yaxis, { ...marks, showlegend: true }));
  }

  drawHeat() {
    const edges = this.op.edges_us, x = [], columns = [];
    this.starts.forEach((start, at) => {
      if (at && start > this.starts[at - 1] + 1.5 * this.widthMs) x.push(this.starts[at - 1] + this.widthMs), columns.push([]);
      x.push(start), columns.push(this.op.heat[at]);
    });
    x.push(x[x.length - 1] + this.widthMs);
    const cells = (value) => edges.slice(1).map((_, row) => columns.map((counts, at) => (counts[row] ? value(counts[row], row, at) : null)));
    const most = Math.max(10, ...this.op.heat.map((counts) => Math.max(...counts)));
    const powers = [0, 1, 2, 3, 4, 5, 6, 7, 8].filter((power) => 10 ** power <= most);
    const trace = {
      type: "heatmap", x: x.map(stamp), y: edges.map(inMs), z: cells(Math.log10), zmin: 0, zmax: Math.log10(most),
      text: cells((count, row, at) => `<b>${count}</b> ${words.chart_requests}<br>${inMs(edges[row])} – ${inMs(edges[row + 1])} ms<br>${stamp(x[at]).slice(11)}`),
      hoverinfo: "text", hoverongaps: false, colorscale: [[0, colour("heat-low")], [0.5, "#4f86cf"], [1, colour("heat-high")]],
      colorbar: { thickness: 8, outlinewidth: 0, xpad: 4, tickvals: powers, ticktext: powers.map((power) => (10 ** power).toLocaleString("en")) },
    };
    const yaxis = { ...latencyAxis(edges[0], edges[edges.length - 1]), fixedrange: true };
    return plot(this.heat, [trace], layout(timeAxis(this.range), yaxis, marksInTime(this.whole)));
  }

  // Of the selected requests: the slowest, some that failed, and an even spread of the rest.
  barsInView() {
    const inView = this.inView.map((at) => this.points[at]).filter(isSelected).sort((a, b) => a.ms - b.ms);
    const chosen = new Set([...inView].sort((a, b) => b.totalUs - a.totalUs).slice(0, MAX_BARS / 3));
    const spread = (points, count) => {
      for (let at = 0; at < Math.min(count, points.length); at++) chosen.add(points[Math.floor(at * Math.max(1, points.length / count))]);
    };
    spread(inView.filter((point) => point.failed && !chosen.has(point)), MAX_BARS / 6);
    spread(inView.filter((point) => !chosen.has(point)), MAX_BARS - chosen.size);
    return inView.filter((point) => chosen.has(point));
  }

  drawStack() {
    const bars = this.barsInView(), asShares = this.choices.stack === "percent";
    const height = (point, us) => (asShares ? (100 * us) / Math.max(1, point.totalUs) : inMs(us));
    const every = bars.map((_, at) => at), texts = bars.map((point) => this.describe(point));
    const series = (places, value) => ({
      x: places, y: places.map((at) => height(bars[at], value(bars[at]))), width: 0.85,
      hovertext: places.map((at) => texts[at]), hoverinfo: "text", customdata: places.map((at) => this.points.indexOf(bars[at])),
    });
    const traces = data.phases.flatMap(([name, , , remainder], phase) => {
      const timeIn = (point) => point.phases.find(([at]) => at === phase)?.[1];
      const places = every.filter((at) => timeIn(bars[at]));
      const pattern = remainder ? { shape: "/", fillmode: "overlay", fgcolor: "#fff", fgopacity: 0.45, size: 5, solidity: 0.25 } : {};
      return places.length ? [{ type: "bar", name, marker: { color: phaseColour(phase), pattern, line: { width: 0 } }, ...series(places, timeIn) }] : [];
    });
    const marker = { size: 5, symbol: "x-thin", line: { color: colour("bad"), width: 1.5 } };
    traces.push({ type: "scatter", mode: "markers", marker, ...series(every.filter((at) => bars[at].failed), (point) => point.totalUs) });
    const tickvals = every.filter((at) => at % Math.ceil(bars.length / 5) === 0);
    const xaxis = {
      tickvals, ticktext: tickvals.map((at) => stamp(bars[at].ms).slice(11, 19)), tickangle: 0,
      range: [-0.6, Math.max(bars.length, 8) - 0.4],
    };
    const marks = incidentMarks((start, end) => {
      const inside = every.filter((at) => start <= bars[at].ms && bars[at].ms < end);
      return inside.length > 0 && [inside[0] - 0.5, inside[inside.length - 1] + 0.5];
    });
    const yaxis = { ticksuffix: asShares ? "%" : " ms", rangemode: "tozero", fixedrange: true };
    const timesOf = ([from, to]) => {
      const inside = bars.filter((_, at) => from - 0.5 <= at && at <= to + 0.5);
      return inside.length > 0 && [Math.floor(inside[0].ms), Math.ceil(inside[inside.length - 1].ms)];
    };
    return plot(this.stack, traces, layout(xaxis, yaxis, { ...marks, barmode: "stack", showlegend: false }), timesOf);
  }

  // A hover label cannot be copied, so a click prints the id.
  pick(request) {
    if (request?.id) notify(words.chart_picked, element("a", { href: "#", "data-open": request.identity }, request.id), copyButton(request.id));
  }
}

function drawGauge(chart, gauge) {
  const traces = gauge.lines.map(([pod, times, values, themeColour], at) => ({
    type: "scatter", mode: times.length < 20 ? "lines+markers" : "lines", name: plain(pod), x: times.map(stamp), y: values,
    line: { color: (!themeColour && POD_STYLES[at][0]) || colour(themeColour ?? "ink"), dash: POD_STYLES[at][1], width: 1.5 }, marker: { size: 4 },
  }));
  const times = gauge.lines.flatMap((line) => line[1]);
  const range = [Math.min(...times) - 2000, Math.max(...times) + 2000];
  const yaxis = { rangemode: "tozero", fixedrange: true, tickformat: gauge.is_ratio ? ".2~%" : ",~r" };
  const legend = { orientation: "h", x: 0, y: -0.16, yanchor: "top" };
  const more = { ...marksInTime(range), legend, showlegend: true, hovermode: "x unified", margin: { l: 40, r: 8, t: 18, b: 24 } };
  return plot(chart, traces, layout({ ...timeAxis(selection.time ?? range), nticks: 5 }, yaxis, more));
}

const chartView = {
  charts: [],
  elements: [],
  load() {
    this.elements.forEach((chart) => Plotly.purge(chart));
    this.elements = all(".chart");
    this.charts = all("[data-op]").map((card) => new OpCharts(card));
    this.drawnFor = null;
  },
  // Drawing is slow, so it waits until the lists have been shown, and until typing pauses.
  show() {
    if (this.drawnFor === selection.identity) return;
    this.drawnFor = selection.identity;
    document.body.classList.remove("charts-drawn");
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.draw(), document.activeElement.matches("input") ? 400 : 0);
  },
  async draw() {
    await Promise.all([...this.charts.map((each) => each.draw()), ...all(".gauge").map((chart, at) => drawGauge(chart, data.gauges[at]))]);
    document.body.classList.add("charts-drawn");
  },
};

function sayNoLibrary() {
  for (const card of all("[data-op], .gauges")) {
    card.classList.add("quiet");
    card.textContent = source.dataset.noLibrary;
  }
}

if (window.Plotly) {
  addView(chartView);
  DARK.addEventListener("change", () => printing || chartView.draw());
  for (const [kind, onPaper] of [["beforeprint", true], ["afterprint", false]]) {
    addEventListener(kind, () => {
      printing = onPaper;
      document.documentElement.classList.toggle("printing", onPaper);
      chartView.draw();
    });
  }
} else addView({ load: sayNoLibrary, show() {} });
