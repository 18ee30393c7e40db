// What the reader has selected, sorted and opened. It lives after the "#" of the URL, so a link and Back both work.
// Each part of the page is a view: `load` reads a new page's data, and `show` brings it in line with the state.
// Text from the logs reaches the document only through `element`, and so stays text.

const FILTERS = ["incident", "time", "us", "op", "side", "node", "peer", "phase", "status", "q"];
const views = [];
let state = new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
let source, data, words;

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const number = (value) => Math.round(value).toLocaleString("en");
const fixed = (us) => (us / 1000).toFixed(3);
const percent = (share) => (share >= 1 ? "100" : (100 * share).toFixed(share < 0.01 ? 2 : 1)) + "%";
const duration = (us) => (us >= 1e6 ? `${+(us / 1e6).toFixed(1)} s` : `${+(us / 1000).toPrecision(3)} ms`);
const fill = (text, values) => text.replace(/\{(\w+)\}/g, (_, name) => (name === "s" ? (values.n === "1" ? "" : "s") : values[name]));
// The times in the logs have no zone, so they travel as UTC.
const stamp = (ms) => new Date(ms).toISOString().slice(0, -1);
const unstamp = (text) => Date.parse((text.length > 10 ? text.replace(" ", "T") : text + "T00").replace(/T\d\d$/, "$&:00") + "Z");

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter((child) => child || child === 0));
  return made;
}

// One line at the foot of the window. It stays until it is closed or replaced.
function notify(...children) {
  const close = element("button", { "aria-label": words.remove }, "✕"), notice = element("p", { id: "notice", role: "status" }, element("span", {}, ...children), close);
  close.onclick = () => notice.remove();
  document.getElementById("notice")?.remove();
  document.body.append(notice);
}

// Call it before a jump within the page, so that Back returns to this place.
const markPlace = () => history.pushState(null, "", location.href);

function addView(view) {
  views.push(view);
  view.load();
  view.show();
}

function loadData() {
  source = document.getElementById("chart-data");
  data = JSON.parse(source.textContent);
  words = data.words;
}

// A change of `null` removes a name. A `step` is what Back undoes.
function setState(changes, step = true) {
  for (const [name, value] of Object.entries(changes)) {
    state.delete(name);
    for (const each of [value ?? []].flat()) state.append(name, each);
  }
  const url = location.href.split("#")[0] + (String(state) && "#" + state);
  if (url !== location.href) history[step ? "pushState" : "replaceState"](null, "", url);
  for (const view of views) view.show();
}

addEventListener("popstate", () => {
  if (location.hash && !location.hash.includes("=")) return;
  state = new URLSearchParams(location.hash.slice(1));
  for (const view of views) view.show();
});

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"], a.language');
  if (!link || event.ctrlKey || event.metaKey) return;
  if (link.matches(".language")) return (link.hash = location.hash);
  event.preventDefault();
  const target = link.getAttribute("href").slice(1);
  if (link.matches(".select")) {
    const asked = [...new URLSearchParams(target)];
    const again = asked.every(([name, value]) => state.get(name) === value);
    const replaced = !again && asked[0][0] === "incident" ? { time: null } : {};
    setState({ ...replaced, ...Object.fromEntries(asked.map(([name, value]) => [name, again ? null : value])) });
  } else if (target) {
    markPlace();
    if (target === "top") scrollTo(0, 0);
    else document.getElementById(target)?.scrollIntoView();
  }
});

new ResizeObserver(([bar]) => (document.documentElement.style.scrollPaddingTop = bar.target.offsetHeight + 16 + "px")).observe(document.querySelector(".bar"));
loadData();
