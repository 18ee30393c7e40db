// Which requests the selection holds, and where their time went. It is worked out from the requests that travel with
// the page. Where those are a sample, each stands for `weight` requests, and the page says so.

const MAX_PHASE_ROWS = 6;
let sampled; // by the key of the op
let selection;

// The fields are those of RequestData in request_data.py.
function decodeRequest(side, op, [atUs, totalUs, status, id, key, parts, client, node, peers, suspects, overruling, flags, weight = 1, incidents = [], tags = [], offsetUs = 0, keyHashes = ""]) {
  const phases = [];
  for (let at = 0; at < parts.length; at += 2) phases.push([parts[at], parts[at + 1]]);
  const largest = phases.reduce((most, each) => (most && most[1] >= each[1] ? most : each), null);
  const name = (at) => data.names[at];
  return {
    side, op, ms: data.base_ms + atUs / 1000, totalUs, status, failed: flags.includes("f"), missed: flags.includes("m"), id, key, phases, weight, keyHashes,
    // It goes by the time as logged, which no update of the page changes.
    identity: `${id}@${1000 * data.base_ms + atUs + offsetUs}-${totalUs}`,
    incidents: incidents.map(name), tags: tags.map(([at, times]) => [name(at), times]), largest: largest ? data.phases[largest[0]][0] : "", largestUs: largest?.[1],
    client: name(client), node: name(node), peers: peers.map(name), suspects: suspects.map(name), overruling: name(overruling),
    slow: flags.includes("s"), hasCulprit: flags.includes("c"), uncertain: flags.includes("u"), kept: flags.includes("k"),
  };
}

function outcomeOf({ failed, missed, status }) {
  if (failed) return "✕ " + (status ? `${status} ${data.statuses[status]}` : words.status_zero);
  return (missed ? words.miss + " · " : "") + data.statuses[status];
}

// A batch call travels with the CRC-32 of each of its keys. This gives the four bytes that stand for one key.
function hashOf(key) {
  let crc = -1;
  for (const byte of new TextEncoder().encode(key)) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return String.fromCharCode(...[0, 8, 16, 24].map((shift) => (~crc >>> shift) & 255));
}

function hasKey(request, hash) {
  const hashes = atob(request.keyHashes);
  for (let at = hashes.indexOf(hash); at >= 0; at = hashes.indexOf(hash, at + 1)) if (at % 4 === 0) return true;
  return false;
}

function readSelection() {
  const range = (text, separator, parse) => {
    const ends = (text ?? "").split(separator).map(parse);
    return ends.length === 2 && ends[0] <= ends[1] ? ends : null;
  };
  const given = Object.fromEntries(FILTERS.map((name) => [name, state.get(name)]));
  const incidentAt = data.incidents.findIndex((each) => each[3] === given.incident);
  const read = {
    ...given, incidentAt, incident: data.incidents[incidentAt] ?? null, q: given.q?.trim().toLowerCase() || null,
    time: range(given.time, "~", unstamp), us: range(given.us, "-", Number),
  };
  const filters = FILTERS.filter((name) => read[name] !== null);
  const addressed = Object.keys(data.addresses).filter((address) => read.q && address.toLowerCase().includes(read.q)).map((address) => data.addresses[address]);
  return { ...read, addressed, keyHash: read.q && hashOf(read.q), filters, active: filters.length > 0, identity: JSON.stringify(filters.map((name) => read[name])) };
}

function isFound(request) {
  const { q, addressed, keyHash } = selection, parties = [request.node, request.client, request.overruling, ...request.peers, ...request.suspects];
  const texts = [request.key, request.op, request.largest, outcomeOf(request), ...request.tags.map(([name]) => name), ...parties];
  return request.id.toLowerCase().startsWith(q) || texts.some((text) => text.toLowerCase().includes(q)) || parties.some((name) => addressed.includes(name)) || hasKey(request, keyHash);
}

function isSelected(request) {
  const { incident, time, us, op, side, node, peer, phase, status, q } = selection;
  const within = (ends, value) => !ends || (ends[0] <= value && value <= ends[1]);
  const equal = (asked, value) => asked === null || asked === value;
  return (
    within(time, request.ms) && within(us, request.totalUs) && equal(op, request.op) && equal(side, request.side) &&
    equal(node, request.node || request.client) && equal(phase, request.largest) && equal(status, request.failed && String(request.status)) &&
    (!incident || request.incidents.includes(incident[3])) &&
    (peer === null || request.peers.includes(peer) || request.suspects.includes(peer)) &&
    (!q || isFound(request))
  );
}

const keysOf = (period) => Object.keys(data.ops).filter((key) => data.ops[key].period === period);
const heldOfIncident = (period) => keysOf(period).flatMap((key) => sampled[key]).filter((request) => request.incidents.includes(selection.incident[3])).length;

// `complete` says that the page holds every request that the selection could match.
function selectedIn(period, slowOnly = false) {
  const { op, side, us, incident, status, q } = selection;
  const keys = keysOf(period).filter((key) => (op ?? data.ops[key].op) === data.ops[key].op && (side ?? data.ops[key].side) === data.ops[key].side);
  const leastUs = (each) => (status !== null ? Infinity : Math.max(us?.[0] ?? 0, slowOnly ? each.slow_us : 0));
  const holdsAll = (each) => each.all_failed && each.all_from_us <= leastUs(each);
  return {
    requests: keys.flatMap((key) => sampled[key].filter((request) => isSelected(request) && (request.slow || !slowOnly))),
    complete: (incident ? heldOfIncident(period) === incident[4] : keys.every((key) => holdsAll(data.ops[key]))) && keys.every((key) => !q || data.ops[key].all_keys),
  };
}

// A search finds the requests that it names and no others like them, so it is never scaled up.
const weightOf = (request) => (selection.q ? 1 : request.weight);

function extentOf(period, { requests, complete }) {
  if (selection.incident && !complete) return fill(words.extent_incident, { n: number(requests.length), total: number(selection.incident[4]) });
  const values = { n: number(requests.length), about: number(requests.reduce((sum, each) => sum + weightOf(each), 0)) };
  const sentence = complete ? words.extent_all : selection.q || !requests.length ? words.extent_found : words.extent_sample;
  return fill(sentence, values) + (data.periods[period].troubled_only ? " " + words.extent_troubled : "");
}

const phaseLabel = (at) => element("span", { class: "phase" }, element("i", { class: "p-" + data.phases[at][0] }), data.phases[at][0] + (data.phases[at][3] ? "°" : ""));
const selectLink = (changes, ...label) => element("a", { class: "select", href: "#" + new URLSearchParams(changes) }, ...label);

function phaseStrip(phases, wholeUs) {
  const piece = ([at, us]) => element("i", { class: "p-" + data.phases[at][0], style: `flex:${Math.floor((1000 * us) / wholeUs)}`, title: `${data.phases[at][0]} ${duration(us)}` });
  return element("span", { class: "strip" }, ...phases.filter(([, us]) => us >= 0.004 * wholeUs).map(piece));
}

function breakdownOf(requests) {
  const sums = new Map();
  for (const request of requests) for (const [at, us] of request.phases) sums.set(at, (sums.get(at) ?? 0) + us * weightOf(request));
  const phases = [...sums].sort((a, b) => b[1] - a[1]), rest = phases.slice(MAX_PHASE_ROWS);
  const total = (some) => some.reduce((sum, [, us]) => sum + us, 0), wholeUs = total(phases);
  const row = (label, us, meaning) => element("tr", {}, element("td", {}, label), element("td", { class: "n" }, element("b", {}, percent(us / wholeUs))), element("td", { class: "n quiet" }, duration(us)), element("td", { class: "quiet" }, meaning));
  const rows = phases.slice(0, MAX_PHASE_ROWS).map(([at, us]) => row(selectLink({ phase: data.phases[at][0] }, phaseLabel(at)), us, data.phases[at][4]));
  if (rest.length) rows.push(row(fill(words.more_phases, { n: rest.length }), total(rest), ""));
  return wholeUs ? [phaseStrip(phases, wholeUs), element("table", { class: "shares" }, ...rows)] : [];
}

function showBreakdown(box) {
  const period = box.dataset.breakdown, slowOnly = "slowOnly" in box.dataset;
  box.hidden = !selection.active;
  if (slowOnly) box.nextElementSibling.hidden = selection.active;
  if (!selection.active) return;
  const found = selectedIn(period, slowOnly);
  const sides = data.periods[period].sides.map((side) => found.requests.filter((request) => request.side === side)).filter((each) => each.length);
  box.replaceChildren(
    slowOnly ? "" : element("h3", {}, words.selection_time),
    element("p", { class: "guide" }, (slowOnly ? words.slow_in_selection : "") + extentOf(period, found)),
    ...sides.flatMap((requests) => [sides.length > 1 ? element("p", { class: "note" }, requests[0].side === "sdk" ? words.at_sdk : words.at_workers) : "", ...breakdownOf(requests)]),
  );
}

function chipText(name) {
  const value = selection[name];
  if (name === "incident") return fill(words.chip_incident, { number: selection.incidentAt + 1 });
  if (name === "time") return value.map((ms) => stamp(ms).slice(value[1] - value[0] > 864e5 ? 5 : 11, 21).replace("T", " ")).join(" – ");
  if (name === "us") return value.map(duration).join(" – ");
  const label = { op: words.op, side: words.chip_side, node: words.entry_worker, peer: words.chip_peer, phase: words.largest_phase, status: words.failed_with, q: words.search }[name];
  return label + words.colon + state.get(name);
}

function showSelectionBar() {
  // What a link selects may have passed from the last interval into the hour.
  const periods = Object.keys(data.periods), worth = (each) => (selection.incident ? heldOfIncident(each) : Math.min(1, selectedIn(each).requests.length));
  const bar = document.getElementById("selection"), [period] = periods.sort((a, b) => worth(b) - worth(a));
  bar.hidden = !selection.active || !period;
  if (bar.hidden) return;
  const button = (attributes, text, names) => {
    const made = element("button", attributes, text);
    made.onclick = () => setState(Object.fromEntries(names.map((name) => [name, null])));
    return made;
  };
  const chips = selection.filters.filter((name) => name !== "side" || selection.op === null);
  bar.replaceChildren(
    element("b", {}, words.selected),
    ...chips.map((name) => button({ class: "chip", title: words.remove }, chipText(name), name === "op" ? ["op", "side"] : [name])),
    element("span", { role: "status" }, extentOf(period, selectedIn(period))),
    element("a", { href: `#${period}-slowest` }, words.to_list),
    button({ class: "clear" }, words.clear, FILTERS),
  );
}

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-search]")) setState({ q: target.value || null }, !state.has("q"));
});
document.addEventListener("submit", (event) => {
  if (!event.target.querySelector("[data-search]")) return;
  event.preventDefault();
  document.querySelector("[data-list]")?.scrollIntoView();
});

addView({
  load() {
    sampled = Object.fromEntries(Object.entries(data.ops).map(([key, op]) => [key, op.points.map((fields) => decodeRequest(op.side, op.op, fields))]));
    selection = null;
  },
  show() {
    const before = selection?.identity;
    selection = readSelection();
    for (const field of all("[data-search]")) if (field.value !== (state.get("q") ?? "")) field.value = state.get("q") ?? "";
    if (selection.identity === before) return;
    showSelectionBar();
    all("[data-breakdown]").forEach(showBreakdown);
    for (const link of all("a.select")) {
      link.classList.toggle("selected", [...new URLSearchParams(link.getAttribute("href").slice(1))].every(([name, value]) => state.get(name) === value));
    }
  },
});
