// Keeps a daemon's page up to date without reloading it, and says when it cannot.

const POLL_MS = 2000, TIMEOUT_MS = 15000;
const live = document.getElementById("live");

// Gives a function that finds the element which has taken this one's part after an update.
function successorOf(old) {
  const kind = (each) => JSON.stringify([each.closest("[id]")?.id, each.firstElementChild?.id, each.closest("[data-op]")?.dataset.op, each.closest("[data-list]")?.dataset.list, ...["href", "value", "data-open"].map((name) => each.getAttribute(name))]);
  const wanted = kind(old), alike = () => all(old.localName).filter((each) => kind(each) === wanted), at = alike().indexOf(old);
  return () => alike()[at];
}

function swapIn(html) {
  const next = new DOMParser().parseFromString(html, "text/html");
  const version = (page) => page.querySelector("meta[name=generator]").content;
  if (version(next) !== version(document)) return location.reload();
  const folds = all("details[id]").map((each) => [each.id, each.open]);
  const scrolled = all("main div, main ol").filter((each) => each.scrollTop || each.scrollLeft).map((each) => [successorOf(each), each.scrollLeft, each.scrollTop]);
  const focused = successorOf(document.activeElement), { selectionStart, selectionEnd } = document.activeElement;
  // Sections and rows above may come or go, so what is being read keeps its place in the window.
  const inSight = (each) => each.getBoundingClientRect().top < innerHeight && each.getBoundingClientRect().bottom > 0;
  const anchor = all("tr.open + tr").find(inSight) ?? all(".heading[id], #incident-table tr[id]").filter((each) => each.getBoundingClientRect().top < innerHeight / 2).pop();
  const anchorTop = anchor?.getBoundingClientRect().top, top = scrollY;
  for (const selector of ["main", "#sections", "#chart-data", "#packed"]) document.querySelector(selector).replaceWith(next.querySelector(selector));
  document.title = next.title;
  for (const [id, open] of folds) document.getElementById(id)?.toggleAttribute("open", open);
  loadData();
  for (const view of views) view.load(), view.show();
  for (const [successor, ...place] of scrolled) successor()?.scrollTo(...place);
  const again = anchor && document.getElementById(anchor.id);
  scrollTo(0, again && top ? scrollY + again.getBoundingClientRect().top - anchorTop : top);
  const field = focused();
  if (field && field !== document.activeElement) field.focus({ preventScroll: true }), field.setSelectionRange?.(selectionStart, selectionEnd);
}

function follow() {
  const [status, button] = live.children, clock = () => new Date().toTimeString().slice(0, 8);
  let tag = "", reachedAt = clock(), paused = false, pressing = false;
  const say = (kind, text) => ((live.dataset.state = kind), (status.textContent = fill(text, { time: reachedAt })));
  // An update would take the selected text, or the drag, from under the reader's hand.
  const held = () => pressing || (String(getSelection()) !== "" && !document.activeElement.matches("input"));
  const poll = async () => {
    if (paused || document.hidden) return;
    try {
      const headers = tag ? { "If-None-Match": tag } : {};
      const answer = await fetch(location.origin + location.pathname + location.search, { headers, cache: "no-store", signal: AbortSignal.timeout?.(TIMEOUT_MS) });
      // Asking again would only bring up the browser's password box again.
      if ([401, 403].includes(answer.status)) return (paused = button.hidden = true), say("unreachable", words.live_refused);
      // The page of an incident that was withdrawn says so, with a 404.
      if (![200, 304, 404].includes(answer.status)) throw new Error(answer.statusText);
      const html = answer.status !== 304 && (await answer.text());
      if (html && !answer.headers.has("ETag") && !answer.ok) throw new Error(answer.statusText);
      if (paused) return;
      if (html && held()) return say("paused", words.live_held);
      if (html) (tag = answer.headers.get("ETag")), swapIn(html);
      reachedAt = clock();
      say("live", words.live);
    } catch {
      if (!paused) say("unreachable", words.live_unreachable);
    }
  };
  for (const [kind, down] of [["pointerdown", true], ["pointerup", false], ["pointercancel", false]]) addEventListener(kind, () => (pressing = down), true);
  button.onclick = () => {
    paused = !paused;
    button.setAttribute("aria-pressed", paused);
    button.textContent = paused ? words.resume : words.pause;
    say(paused ? "paused" : "live", paused ? words.live_paused : words.live);
  };
  const pollAndWait = () => poll().then(() => setTimeout(pollAndWait, POLL_MS));
  tag = document.querySelector("main").dataset.tag ?? "";
  say("live", words.live);
  setTimeout(pollAndWait, POLL_MS);
}

if (live && location.protocol !== "file:") follow();
