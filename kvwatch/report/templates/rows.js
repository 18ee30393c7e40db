// The tables: rows that open, columns that sort, and request lists that follow the selection.

const ROWS_AT_ONCE = 50;
const SORT_VALUES = {
  rank: (request) => -request.totalUs, id: (request) => request.id, end: (request) => request.ms, op: (request) => request.op,
  total: (request) => request.totalUs, phase: (request) => request.largest, blamed: (request) => request.suspects.join(),
  status: (request) => `${+request.failed} ${request.status} ${request.tags}`,
};
let lists = [];

const compare = (a, b) => (typeof a === "number" ? a - b : a.localeCompare(b, "en", { numeric: true }));
const copyButton = (text) => element("button", { class: "copy", "data-copy": text, title: words.copy });

function traceLink(request) {
  if (!("served" in source.dataset && request.kept && request.id)) return request.id || "–";
  const lang = document.documentElement.lang.slice(0, 2);
  return element("a", { href: `${source.dataset.root}trace/${encodeURIComponent(request.id)}?lang=${lang}` }, request.id);
}

// Gives a function that fills a cell of this version of the page, also after an update has numbered the pieces anew.
// The server rendered and escaped their markup like the rest of the page, then compressed it.
function unpackerOf(packed) {
  let pieces;
  return async (cell) => {
    if (!window.DecompressionStream) return (cell.textContent = words.old_browser);
    if (!pieces) {
      const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
      const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
      pieces = new Response(stream).text().then((text) => text.split("\0"));
    }
    cell.innerHTML = (await pieces)[cell.dataset.packed];
  };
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
  const tag = ([name, times]) => [" ", element("span", { class: "tag" }, name, times > 1 && ` ×${number(times)}`)];
  const row = element("tr", { class: "request", "data-trace": id },
    cell(element("button", { "aria-expanded": false, "aria-label": words.open_row })),
    element("td", { class: "id" }, id || "–", id && copyButton(id)),
    cell(!end.startsWith(day || "?") && element("span", { class: "date" }, end.slice(0, 10)), " " + end.slice(11)),
    cell(request.op + " ", request.side === "worker" && element("span", { class: "side" }, "worker")),
    element("td", { class: "n" }, element("b", {}, fixed(totalUs))),
    cell(request.largest + " ", request.largest && element("small", {}, percent(request.largestUs / totalUs)), phaseStrip([...phases].sort((a, b) => a[0] - b[0]), totalUs)),
    blamedCell(request),
    cell(element("span", { class: request.failed ? "failed" : "quiet" }, outcomeOf(request)), ...request.tags.flatMap(tag)));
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
  constructor(table, unpack, before) {
    this.table = table;
    this.card = table.closest("[data-list]");
    this.limit = before?.limit ?? 0;
    const rows = [...table.tBodies[0].rows];
    this.own = data.rows[table.id].map(([side, op, fields], at) => ({ request: decodeRequest(side, op, fields), rows: rows.slice(2 * at, 2 * at + 2), unpack }));
    this.entries = new Map(this.own.map((entry) => [entry.request.identity, entry]));
    // These stay while they are open, though the list does not hold them.
    this.guests = [];
    for (const entry of (before?.shown ?? []).filter(({ rows }) => !rows[1].hidden)) {
      const again = this.entries.get(entry.request.identity);
      if (!again) this.entries.set(entry.request.identity, entry), this.guests.push(entry);
      else if (entry.rows[1].querySelector(".lines")) again.rows[1] = entry.rows[1];
    }
  }

  nameOf({ request }) {
    return `${this.table.id}:${request.identity}`;
  }

  entryOf(request) {
    if (!this.entries.has(request.identity)) {
      const elsewhere = lists.flatMap((list) => list.own).find((entry) => entry.request.identity === request.identity);
      const rows = elsewhere ? elsewhere.rows.map((row) => row.cloneNode(true)) : briefRows(request, this.table.dataset.day);
      rows[0].querySelector("button").textContent = "";
      this.entries.set(request.identity, { ...elsewhere, request, rows });
    }
    return this.entries.get(request.identity);
  }

  selected(order) {
    const status = this.card.querySelector("[role=status]"), more = this.card.querySelector("[data-more]").parentNode;
    status.textContent = "";
    more.hidden = true;
    if (!selection.active) return null;
    const found = selectedIn(this.card.dataset.list), held = new Set(found.requests.map((request) => request.identity));
    const examples = selection.q ? lists.filter((list) => !list.card).flatMap((list) => list.own) : [];
    const listed = [...this.own, ...examples].map((entry) => entry.request).filter((request) => isSelected(request) && !held.has(request.identity) && held.add(request.identity));
    const requests = [...found.requests, ...listed].sort((a, b) => order(a, b) || b.totalUs - a.totalUs);
    const shown = requests.slice(0, Math.max(this.own.length, ROWS_AT_ONCE) + this.limit);
    more.hidden = shown.length === requests.length;
    const sentence = !requests.length ? words.list_empty : found.complete ? words.list_of_all : words.list_of_sample;
    status.textContent = fill(sentence, { shown: number(shown.length), n: number(requests.length) });
    return shown.map((request) => this.entryOf(request));
  }

  show() {
    const open = new Set(state.getAll("open")), sort = sortOf(this.table);
    const isOpen = (entry) => open.has(this.nameOf(entry)), value = sort && SORT_VALUES[sort.heading.dataset.by];
    const order = (a, b) => (sort ? sort.sign * compare(value(a), value(b)) : 0);
    const entries = [...new Set((this.card && this.selected(order)) ?? this.own)].sort((a, b) => order(a.request, b.request));
    const pinned = this.guests.filter((entry) => isOpen(entry) && !entries.includes(entry));
    for (const entry of this.guests) entry.rows[0].cells[1].dataset.remark = pinned.includes(entry) ? words.stays_while_open : "";
    this.guests = this.guests.filter(isOpen);
    const before = this.shown ?? [];
    this.shown = [...pinned, ...entries];
    if (before.length !== this.shown.length || !before.length || before.some((entry, at) => entry !== this.shown[at])) {
      this.table.tBodies[0].replaceChildren(...this.shown.flatMap((entry) => entry.rows));
      for (const tag of all(".tag", this.table)) tag.title ||= data.tags[tag.textContent.split(" ")[0]] ?? "";
    }
    for (const entry of this.shown) {
      const [row, detail] = entry.rows, opened = isOpen(entry);
      if (opened && detail.hidden) this.table.closest("details")?.setAttribute("open", "");
      if (opened && !detail.cells[0].firstChild) entry.unpack(detail.cells[0]);
      [row.id, detail.id] = [this.nameOf(entry), this.nameOf(entry) + ":detail"];
      row.classList.toggle("open", opened);
      row.querySelector("button").setAttribute("aria-expanded", opened);
      detail.hidden = !opened;
    }
  }

  toggle(entry, opened = entry.rows[1].hidden) {
    const name = this.nameOf(entry);
    setState({ open: [...state.getAll("open").filter((each) => each !== name), ...(opened ? [name] : [])] }, false);
  }
}

// A request by its identity, or the slowest of a trace.
function requestNamed(name) {
  const held = [...lists.flatMap((list) => [...list.entries.values()].map((entry) => entry.request)), ...Object.values(sampled).flat()];
  return held.filter((request) => request.identity === name || request.id === name).sort((a, b) => b.totalUs - a.totalUs)[0];
}

// Opens a request's row and goes there. If no table shows it, the first takes it in.
function openRequest(request, tableId) {
  const showing = lists.filter((list) => list.shown.includes(list.entries.get(request.identity)));
  const list = showing.find((each) => each.table.id === tableId) ?? showing[0] ?? lists[0], entry = list.entryOf(request);
  if (!showing.length) list.guests.push(entry);
  list.table.closest("details")?.setAttribute("open", "");
  list.toggle(entry, true);
  entry.rows[0].scrollIntoView();
}

function sayGone(name) {
  const id = name.replace(/@\d+-\d+$/, "");
  notify(words.request_gone, traceLink({ id, kept: true }));
}

// A URL names each open row with its table, which the request may have left since. `known` rows need no visit.
function followUrl(known = []) {
  for (const name of state.getAll("open")) {
    const [, tableId, identity] = name.match(/^([^:]*):?(.*)$/s), request = requestNamed(identity);
    if (known.includes(name) || (request && !isSelected(request) && !document.getElementById(name))) continue;
    setState({ open: state.getAll("open").filter((each) => each !== name) }, false);
    request ? openRequest(request, tableId) : sayGone(identity);
  }
}

addEventListener("DOMContentLoaded", () => followUrl());
addEventListener("hashchange", ({ oldURL }) => followUrl(new URLSearchParams(new URL(oldURL).hash.slice(1)).getAll("open")));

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
  if (link) {
    const request = requestNamed(link.dataset.open);
    request ? (markPlace(), openRequest(request)) : sayGone(link.dataset.open);
  }
  if (near("[data-more]")) (list.limit += 2 * ROWS_AT_ONCE), list.show();
  if (heading) {
    const id = heading.closest("table").id, before = heading.getAttribute("aria-sort");
    const down = before ? before === "ascending" : heading.matches(".n");
    setState({ sort: [...state.getAll("sort").filter((each) => !each.startsWith(id + ":")), `${id}:${heading.cellIndex}:${down ? "down" : "up"}`] }, false);
  }
});

addView({
  load() {
    const unpack = unpackerOf(document.getElementById("packed").textContent);
    for (const heading of all(".sortable > thead th:not(:empty)")) heading.append(element("button", {}, ...heading.childNodes));
    lists = all("table.requests").map((table) => new RequestList(table, unpack, lists.find((list) => list.table.id === table.id)));
  },
  show() {
    for (const list of lists) list.show();
    all("table.sortable:not(.requests)").forEach(sortPlainTable);
  },
});
