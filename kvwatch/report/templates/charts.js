// Draws what charts.py and resources.py prepared. The times in the logs have no zone, so they travel as UTC.
"use strict";

const source = document.getElementById("chart-data");
const data = JSON.parse(source.textContent);
const words = data.words;
const INK = "#1b2332", QUIET = "#626c7d", GRID = "#edf0f5", BAD = "#c4261d";
const POD_STYLES = [
  ["#1b2332", "solid"], ["#2a92c9", "dash"], ["#e69f00", "dot"],
  ["#a8508a", "dashdot"], ["#1fae84", "longdash"], ["#9aa1ad", "solid"],
];
const MAX_BARS = 120;
const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: false };

// Plotly reads a little HTML in labels.
const plain = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const stamp = (ms) => new Date(ms).toISOString().slice(0, -1);
const unstamp = (text) => Date.parse((text.length > 10 ? text.replace(" ", "T") : text + "T00").replace(/T\d\d$/, "$&:00") + "Z");
const inMs = (us) => (us === null ? null : us / 1000);
const fixed = (us) => (us / 1000).toFixed(3);

function layout(xaxis, yaxis, more) {
  const axis = { gridcolor: GRID, linecolor: "#c9d0dc", zeroline: false, automargin: true };
  return {
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: QUIET },
    margin: { l: 58, r: 8, t: 18, b: 24 },
    xaxis: { ...axis, showline: true, showgrid: false, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1.06, yanchor: "bottom", traceorder: "normal" },
    hovermode: "closest",
    hoverlabel: { bgcolor: "#fff", bordercolor: "#c9d0dc", align: "left", font: { color: INK, size: 12 } },
    ...more,
  };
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
    const color = named ? BAD : QUIET;
    const xshift = 12 * annotations.filter((other) => other.x === x0).length;
    shapes.push({ type: "rect", name: "incident", layer: "below", yref: "paper", x0, x1, y0: 0, y1: 1, fillcolor: color + "14", line: { width: 0 } });
    shapes.push({ type: "line", yref: "paper", x0, x1, y0: 1, y1: 1, line: { color, width: 2 } });
    annotations.push({ x: x0, xanchor: "left", xshift, yref: "paper", y: 1, yanchor: "bottom", showarrow: false, text: `<b>${at + 1}</b>`, font: { color } });
  });
  return { shapes, annotations };
}

function marksInTime([from, to]) {
  return incidentMarks((start, end) => end > from && start < to && [stamp(Math.max(start, from)), stamp(Math.min(end, to))]);
}

class OpCharts {
  constructor(card) {
    const op = (this.op = data.ops[card.dataset.op]);
    this.card = card;
    [this.latency, this.heat, this.stack] = [".latency", ".heat", ".stack"].map((name) => card.querySelector(name));
    this.choices = { running: "moving", stack: "" };
    this.widthMs = op.width_us / 1000;
    this.starts = op.starts_us.map((us) => op.base_ms + us / 1000);
    this.points = op.points.map(([atUs, totalUs, status, id, node, parts]) => {
      const phases = new Map();
      for (let at = 0; at < parts.length; at += 2) phases.set(parts[at], parts[at + 1]);
      return { ms: op.base_ms + atUs / 1000, totalUs, status, failed: status !== null, id, node, phases };
    });
    const first = Math.min(this.starts[0], this.points[0].ms);
    const last = Math.max(this.starts[this.starts.length - 1] + this.widthMs, this.points[this.points.length - 1].ms);
    this.whole = this.range = [first - (last - first) / 200, last + (last - first) / 200];
  }

  async draw() {
    await this.showWhole();
    for (const chart of [this.latency, this.heat, this.stack]) chart?.on("plotly_doubleclick", () => this.showWhole());
    for (const chart of [this.latency, this.heat]) chart?.on("plotly_relayout", () => this.follow(chart));
    for (const chart of [this.latency, this.stack]) chart?.on("plotly_click", (event) => this.pick(event.points[0].customdata));
    for (const button of this.card.querySelectorAll(".switch button")) button.onclick = () => this.choose(button);
  }

  showWhole() {
    this.range = this.whole;
    this.card.classList.remove("zoomed");
    return Promise.all(this.heat ? [this.drawLatency(), this.drawHeat(), this.drawStack()] : [this.drawLatency()]);
  }

  describe(point) {
    const lines = [`<b>${fixed(point.totalUs)} ms</b>  ${stamp(point.ms).slice(11)}  ${plain(point.node)}`, plain(point.id)];
    if (point.failed) lines.push(`<span style="color:${BAD}">✕ ${words.chart_failed} ${point.status} ${this.op.statuses[point.status]}</span>`);
    for (const [at, us] of [...point.phases].sort((a, b) => b[1] - a[1])) {
      lines.push(`<span style="color:${data.phases[at][1]}">■</span> ${data.phases[at][0]}  ${fixed(us)}`);
    }
    return lines.join("<br>");
  }

  drawLatency() {
    const few = this.points.length < 20;
    const dots = (failed, name, marker) => {
      const points = this.points.filter((point) => point.failed === failed);
      return {
        type: "scatter", mode: "markers", name, marker, hoverinfo: "text",
        x: points.map((point) => stamp(point.ms)), y: points.map((point) => inMs(Math.max(1, point.totalUs))),
        hovertext: points.map((point) => this.describe(point)), customdata: points.map((point) => point.id),
      };
    };
    const line = (figure, name, style) => {
      const x = [], y = [];
      this.starts.forEach((start, at) => {
        if (at && start - this.starts[at - 1] > 12 * this.widthMs) x.push(stamp(start)), y.push(null);
        x.push(stamp(start + this.widthMs / 2)), y.push(inMs(this.op[this.choices.running][at][figure]));
      });
      return { type: "scatter", mode: "lines", name, x, y, line: style, hovertemplate: name + " %{y:.3~r} ms<extra></extra>", visible: !few && y.some(Boolean) };
    };
    const traces = [
      dots(false, words.chart_request, { size: few ? 9 : 4, color: "#7f9cc7", opacity: few ? 1 : 0.6 }),
      dots(true, words.chart_failed, { size: few ? 10 : 6, symbol: "x-thin", line: { color: BAD, width: few ? 2.5 : 1.5 } }),
      line(2, words.chart_max, { color: "#b4bbc7", width: 1 }),
      line(1, "P99", { color: INK, width: 1.8 }),
      line(0, "P50", { color: "#1f5fbf", width: 1.8 }),
    ];
    const totals = this.points.map((point) => Math.max(1, point.totalUs));
    const low = Math.min(...totals) / 1.3, high = Math.max(...totals) * 1.3;
    const marks = marksInTime(this.whole);
    if (low < data.slow_us && data.slow_us < high) {
      const y = inMs(data.slow_us);
      marks.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, name: words.chart_slow, showlegend: true, line: { color: "#b8860b", width: 1, dash: "dash" } });
    }
    const yaxis = { ...latencyAxis(low, high), range: [low, high].map((us) => Math.log10(inMs(us))) };
    return Plotly.react(this.latency, traces, layout(timeAxis(this.range), yaxis, { ...marks, showlegend: true }), CONFIG);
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
      hoverinfo: "text", hoverongaps: false, colorscale: [[0, "#c3d6f0"], [0.5, "#4f86cf"], [1, "#10254f"]],
      colorbar: { thickness: 8, outlinewidth: 0, xpad: 4, tickvals: powers, ticktext: powers.map((power) => (10 ** power).toLocaleString("en")) },
    };
    const yaxis = { ...latencyAxis(edges[0], edges[edges.length - 1]), fixedrange: true };
    return Plotly.react(this.heat, [trace], layout(timeAxis(this.range), yaxis, marksInTime(this.whole)), CONFIG);
  }

  // Of the requests in view: the slowest, some that failed, and an even spread of the rest.
  barsInView() {
    const inView = this.points.filter((point) => this.range[0] <= point.ms && point.ms <= this.range[1]);
    const chosen = new Set([...inView].sort((a, b) => b.totalUs - a.totalUs).slice(0, MAX_BARS / 3));
    const spread = (points, count) => {
      for (let at = 0; at < Math.min(count, points.length); at++) chosen.add(points[Math.floor(at * Math.max(1, points.length / count))]);
    };
    spread(inView.filter((point) => point.failed && !chosen.has(point)), MAX_BARS / 6);
    spread(inView.filter((point) => !chosen.has(point)), MAX_BARS - chosen.size);
    return inView.filter((point) => chosen.has(point));
  }

  drawStack() {
    const bars = this.barsInView(), percent = this.choices.stack === "percent";
    const height = (point, us) => (percent ? (100 * us) / Math.max(1, point.totalUs) : inMs(us));
    const all = bars.map((_, at) => at), texts = bars.map((point) => this.describe(point));
    const series = (places, value) => ({
      x: places, y: places.map((at) => height(bars[at], value(bars[at]))), width: 0.85,
      hovertext: places.map((at) => texts[at]), hoverinfo: "text", customdata: places.map((at) => bars[at].id),
    });
    const traces = data.phases.flatMap(([name, color, remainder], phase) => {
      const places = all.filter((at) => bars[at].phases.has(phase));
      const pattern = remainder ? { shape: "/", fillmode: "overlay", fgcolor: "#fff", fgopacity: 0.45, size: 5, solidity: 0.25 } : {};
      return places.length ? [{ type: "bar", name, marker: { color, pattern, line: { width: 0 } }, ...series(places, (point) => point.phases.get(phase)) }] : [];
    });
    const marker = { size: 5, symbol: "x-thin", line: { color: BAD, width: 1.5 } };
    traces.push({ type: "scatter", mode: "markers", marker, ...series(all.filter((at) => bars[at].failed), (point) => point.totalUs) });
    const tickvals = all.filter((at) => at % Math.ceil(bars.length / 5) === 0);
    const xaxis = {
      tickvals, ticktext: tickvals.map((at) => stamp(bars[at].ms).slice(11, 19)), tickangle: 0,
      range: [-0.6, Math.max(bars.length, 8) - 0.4],
    };
    const marks = incidentMarks((start, end) => {
      const inside = all.filter((at) => start <= bars[at].ms && bars[at].ms < end);
      return inside.length > 0 && [inside[0] - 0.5, inside[inside.length - 1] + 0.5];
    });
    const yaxis = { ticksuffix: percent ? "%" : " ms", rangemode: "tozero" };
    return Plotly.react(this.stack, traces, layout(xaxis, yaxis, { ...marks, barmode: "stack", showlegend: false }), CONFIG);
  }

  // A zoom in either time chart moves the other, and picks the bars afresh.
  follow(chart) {
    const range = chart.layout.xaxis.range.map(unstamp);
    if (range.every((ms, at) => Math.abs(ms - this.range[at]) <= 1)) return;
    this.range = range;
    this.card.classList.add("zoomed");
    if (!this.heat) return;
    Plotly.relayout(chart === this.heat ? this.latency : this.heat, { "xaxis.range": [...chart.layout.xaxis.range] });
    this.drawStack();
  }

  choose(button) {
    for (const other of button.parentNode.children) other.setAttribute("aria-pressed", other === button);
    const name = button.parentNode.dataset.switch;
    this.choices[name] = button.value;
    return name === "stack" ? this.drawStack() : this.drawLatency();
  }

  // A hover label cannot be copied, so a click prints the id.
  pick(id) {
    if (!id) return;
    const name = document.createElement(rowOf(id) || source.dataset.reload ? "a" : "span");
    name.textContent = id;
    if (rowOf(id)) name.dataset.open = id;
    name.href = rowOf(id) ? "#" : "trace/" + encodeURIComponent(id) + location.search;
    const line = this.card.querySelector(".picked");
    line.replaceChildren(words.chart_picked, name);
    line.hidden = false;
  }
}

function drawGauge(element, gauge) {
  const traces = gauge.lines.map(([pod, times, values], at) => ({
    type: "scatter", mode: times.length < 20 ? "lines+markers" : "lines", name: plain(pod), x: times.map(stamp), y: values,
    line: { color: POD_STYLES[at][0], dash: POD_STYLES[at][1], width: 1.5 }, marker: { size: 4 },
  }));
  const times = gauge.lines.flatMap((line) => line[1]);
  const range = [Math.min(...times) - 2000, Math.max(...times) + 2000];
  const yaxis = { rangemode: "tozero", tickformat: gauge.is_ratio ? ".2~%" : ",~r" };
  const legend = { orientation: "h", x: 0, y: -0.16, yanchor: "top" };
  const more = { ...marksInTime(range), legend, showlegend: true, hovermode: "x unified", margin: { l: 40, r: 8, t: 18, b: 24 } };
  return Plotly.newPlot(element, traces, layout({ ...timeAxis(range), nticks: 5 }, yaxis, more), { ...CONFIG, doubleClick: "reset" });
}

async function drawAll() {
  for (const card of document.querySelectorAll("[data-op]")) {
    const folded = card.closest("details");
    if (folded) folded.addEventListener("toggle", () => new OpCharts(card).draw(), { once: true });
    else await new OpCharts(card).draw();
  }
  await Promise.all([...document.querySelectorAll(".gauge")].map((element, at) => drawGauge(element, data.gauges[at])));
  document.body.classList.add("charts-drawn");
}

if (window.Plotly) drawAll();
else for (const card of document.querySelectorAll(".drawn")) {
  card.classList.add("quiet");
  card.textContent = source.dataset.noLibrary;
}
