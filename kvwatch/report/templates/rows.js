// The tables: rows that open, columns that sort, and request lists that follow the selection.

const ROWS_AT_ONCE = 50;
const SORT_VALUES = {
  rank: (request) => -request.totalUs, id: (request) => request.id, end: (request) => request.ms, op: (request) => request.op,
  total: (request) => request.totalUs, phase: (request) => request.largest, blamed: (request) => request.suspects.join(),
  status: (request) => request.status ?? -1,
};
let pieces; // the compressed parts of the page, once unpacked
let lists = [];

const compare = (a, b) => (typeof a === "number" ? a - b : a.localeCompare(b, "en", { numeric: true }));
const copyButton = (text) => element("button", { class: "copy", "data-copy": text, title: words.copy });

function traceLink(request) {
  if (!("served" in source.dataset && request.kept && request.id)) return request.id || "–";
  const lang = document.documentElement.lang.slice(0, 2);
  return element("a", { href: `${source.dataset.root}trace/${encodeURIComponent(request.id)}?lang=${lang}` }, request.id);
}

// The server rendered and escaped this markup like the rest of the page, then compressed it.
async function unpack(cell) {
  if (!window.DecompressionStream) return (cell.textContent = words.old_browser);
  if (!pieces) {
    const bytes = Uint8Array.from(atob(document.getElementById("packed").textContent), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    pieces = new Response(stream).text().then((text) => text.split("\0"));
  }
  cell.innerHTML = (await pieces)[cell.dataset.packed];
}

function blamedCell({ suspects, hasCulprit, uncertain, overruling }) {
  const link = () => element("div", {}, element("span", {}, suspects[0]), " ↔ ", element("span", {}, suspects[1] ?? "?"));
  const named = hasCulprit ? element("b", {}, suspects[0]) : !suspects.length ? "–" : uncertain ? fill(words.uncertain, { names: suspects.join(words.or_between) }) : link();
  return element("td", {}, named, " ", overruling && element("small", { class: "overruled" }, fill(words.overruled, { node: overruling })));
}

// The two rows of a request that the page holds only in brief. They look like those of request.html.
function briefRows(request, day) {
  const { id, totalUs, phases } = request, end = stamp(request.ms);
  const cell = (...children) => element("td", {}, ...children);
  const row = element("tr", { class: "request", "data-trace": id },
    cell(element("button", { "aria-expanded": false, "aria-label": words.open_row })),
    element("td", { class: "id" }, id || "–", id && copyButton(id)),
    cell(!end.startsWith(day || "?") && element("span", { class: "date" }, end.slice(0, 10)), " " + end.slice(11)),
    cell(request.op + " ", request.side === "worker" && element("span", { class: "side" }, "worker")),
    element("td", { class: "n" }, element("b", {}, fixed(totalUs))),
    cell(request.largest + " ", request.largest && element("small", {}, percent(request.largestUs / totalUs)), phaseStrip([...phases].sort((a, b) => a[0] - b[0]), totalUs)),
    blamedCell(request),
    cell(request.failed && element("span", { class: "failed" }, "✕ " + (request.status ? `${request.status} ${data.statuses[request.status]}` : words.status_zero))));
  const field = (name, value, ...more) => value && element("div", {}, element("dt", {}, name), element("dd", {}, value, ...more));
  const linked = traceLink(request);
  const detail = element("td", { colspan: 8 },
    element("dl", { class: "fields" }, field(words.trace_id, linked, id && copyButton(id)), field(words.client, request.client), field(words.entry_worker, request.node), field(words.peers, request.peers.join(", ")), field(words.key, request.key)),
    element("p", { class: "parts" }, ...phases.map(([at, us]) => element("span", {}, phaseLabel(at), " ", element("b", {}, fixed(us))))),
    element("p", { class: "note" }, linked.href ? words.lines_behind_link : words.lines_elsewhere));
  return [row, element("tr", { class: "detail", hidden: "" }, detail)];
}

// The column and the direction that the state gives for a table, or nothing.
function sortOf(table) {
  const [, column, direction] = state.getAll("sort").map((each) => each.split(":")).find(([id]) => id === table.id) ?? [];
  const headings = [...table.tHead.rows[0].cells], heading = headings[column];
  for (const each of headings) each.removeAttribute("aria-sort");
  heading?.setAttribute("aria-sort", direction === "down" ? "descending" : "ascending");
  return heading && { heading, sign: direction === "down" ? -1 : 1 };
}

// One table of requests. Each entry is a request with its two `rows`. That of a period follows the selection.
class RequestList {
  constructor(table, before) {
    this.table = table;
    this.card = table.closest("[data-list]");
    this.limit = before?.limit ?? 0;
    const rows = [...table.tBodies[0].rows];
    this.own = data.rows[table.id].map(([side, op, fields], at) => ({ request: decodeRequest(side, op, fields), rows: rows.slice(2 * at, 2 * at + 2) }));
    this.entries = new Map(this.own.map((entry) => [entry.request.identity, entry]));
    // An open row stays through an update, also when the new page no longer lists it.
    this.earlier = (before?.shown ?? []).filter((entry) => !entry.rows[1].hidden && !this.entries.has(entry.request.identity));
    for (const entry of this.earlier) this.entries.set(entry.request.identity, entry);
  }

  entryOf(request) {
    if (!this.entries.has(request.identity)) {
      const elsewhere = lists.flatMap((list) => list.own).find((entry) => entry.request.identity === request.identity);
      const rows = elsewhere ? elsewhere.rows.map((row) => row.cloneNode(true)) : briefRows(request, this.table.dataset.day);
      rows[0].querySelector("button").textContent = "";
      this.entries.set(request.identity, { request, rows });
    }
    return this.entries.get(request.identity);
  }

  selected() {
    const status = this.card.querySelector("[role=status]"), more = this.card.querySelector("[data-more]").parentNode;
    status.textContent = "";
    more.hidden = true;
    if (!selection.active) return this.own;
    const found = selectedIn(this.card.dataset.list), held = new Set(found.requests.map((request) => request.identity));
    const examples = selection.q ? (lists.find((list) => list.table.id === "incident-examples")?.own ?? []) : [];
    const listed = [...this.own, ...examples].map((entry) => entry.request).filter((request) => isSelected(request) && !held.has(request.identity) && held.add(request.identity));
    const requests = [...found.requests, ...listed].sort((a, b) => b.totalUs - a.totalUs);
    const shown = requests.slice(0, Math.max(this.own.length, ROWS_AT_ONCE) + this.limit);
    more.hidden = shown.length === requests.length;
    const sentence = !requests.length ? words.list_empty : found.complete ? words.list_of_all : words.list_of_sample;
    status.textContent = fill(sentence, { shown: number(shown.length), n: number(requests.length) });
    return shown.map((request) => this.entryOf(request));
  }

  show() {
    const open = new Set(state.getAll("open")), sort = sortOf(this.table);
    const isOpen = (entry) => open.has(`${this.table.id}:${entry.request.identity}`);
    const entries = [...new Set(this.card ? this.selected() : this.own)];
    const value = sort && SORT_VALUES[sort.heading.dataset.by];
    if (sort) entries.sort((a, b) => sort.sign * compare(value(a.request), value(b.request)));
    this.earlier = this.earlier.filter(isOpen);
    const pinned = this.earlier.filter((entry) => !entries.includes(entry));
    for (const entry of this.earlier) entry.rows[0].cells[1].dataset.remark = pinned.includes(entry) ? words.from_earlier : "";
    const before = this.shown ?? [];
    this.shown = [...pinned, ...entries];
    if (before.length !== this.shown.length || !before.length || before.some((entry, at) => entry !== this.shown[at])) {
      this.table.tBodies[0].replaceChildren(...this.shown.flatMap((entry) => entry.rows));
    }
    for (const entry of this.shown) {
      const [row, detail] = entry.rows, opened = isOpen(entry);
      if (opened && detail.hidden) this.table.closest("details")?.setAttribute("open", "");
      if (opened && !detail.cells[0].firstChild) unpack(detail.cells[0]);
      row.classList.toggle("open", opened);
      row.querySelector("button").setAttribute("aria-expanded", opened);
      detail.hidden = !opened;
    }
  }

  toggle(entry, opened = entry.rows[1].hidden) {
    const name = `${this.table.id}:${entry.request.identity}`;
    setState({ open: [...state.getAll("open").filter((each) => each !== name), ...(opened ? [name] : [])] }, false);
  }
}

// Opens a request's row. If no table shows it, it becomes the selection.
function openRequest(id) {
  const find = () => lists.flatMap((list) => list.shown.filter((entry) => entry.request.id === id).map((entry) => [list, entry]))[0];
  if (!find()) setState({ ...Object.fromEntries(FILTERS.map((name) => [name, null])), q: id });
  const [list, entry] = find() ?? [];
  list?.table.closest("details")?.setAttribute("open", "");
  list?.toggle(entry, true);
  entry?.rows[0].scrollIntoView();
}

function sortPlainTable(table) {
  const sort = sortOf(table), rows = [...(table.unsorted ??= [...table.tBodies[0].rows])];
  if (sort) {
    const text = (row) => row.cells[sort.heading.cellIndex].textContent;
    const value = (row) => (sort.heading.matches(".n") ? parseFloat(text(row).replace(/,/g, "")) || 0 : text(row));
    rows.sort((a, b) => sort.sign * compare(value(a), value(b)));
  }
  if (rows.some((row, at) => row !== table.tBodies[0].rows[at])) table.tBodies[0].append(...rows);
}

document.addEventListener("click", (event) => {
  const near = (selector) => event.target.closest(selector);
  const row = near("tr.request"), heading = near(".sortable > thead th"), link = near("[data-open]");
  const list = lists.find((each) => each.table.closest(".card").contains(event.target));
  // A drag that selects an id ends in a click on its row.
  const selecting = row && !near("button") && String(getSelection()) && row.contains(getSelection().anchorNode);
  if (row && !near(".copy") && !selecting) list.toggle(list.shown.find((entry) => entry.rows[0] === row));
  if (link) openRequest(link.dataset.open);
  if (near("[data-more]")) (list.limit += 2 * ROWS_AT_ONCE), list.show();
  if (heading) {
    const id = heading.closest("table").id, before = heading.getAttribute("aria-sort");
    const down = before ? before === "ascending" : heading.matches(".n");
    setState({ sort: [...state.getAll("sort").filter((each) => !each.startsWith(id + ":")), `${id}:${heading.cellIndex}:${down ? "down" : "up"}`] }, false);
  }
});

addView({
  load() {
    pieces = null;
    lists = all("table.requests").map((table) => new RequestList(table, lists.find((list) => list.table.id === table.id)));
  },
  show() {
    for (const list of lists) list.show();
    all("table.sortable:not(.requests)").forEach(sortPlainTable);
  },
});
