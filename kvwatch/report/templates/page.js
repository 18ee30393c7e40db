// Rows that open, columns that sort, and the reload of a daemon's page. None of it needs the chart library.
"use strict";

let pieces;

// The server rendered and escaped this markup like the rest of the page, then compressed it.
async function unpack(cell) {
  const pack = document.getElementById("packed");
  if (!window.DecompressionStream) return (cell.textContent = pack.dataset.oldBrowser);
  if (!pieces) {
    const bytes = Uint8Array.from(atob(pack.textContent), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    pieces = new Response(stream).text().then((text) => text.split("\0"));
  }
  cell.innerHTML = (await pieces)[cell.dataset.packed];
}

function setOpen(row, open) {
  const cell = row.nextElementSibling.cells[0];
  if (!cell.firstChild) unpack(cell);
  row.classList.toggle("open", open);
  row.querySelector("button").setAttribute("aria-expanded", open);
  row.nextElementSibling.hidden = !open;
}

function rowOf(traceId) {
  return [...document.querySelectorAll("tr.request")].find((row) => row.dataset.trace === traceId);
}

function sortBy(heading) {
  const numeric = heading.classList.contains("n");
  const before = heading.getAttribute("aria-sort");
  const descending = before ? before === "ascending" : numeric;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const text = (row) => row.cells[heading.cellIndex].textContent;
  const number = (row) => parseFloat(text(row).replace(/,/g, ""));
  const compare = numeric ? (a, b) => number(a) - number(b) : (a, b) => text(a).localeCompare(text(b), "en", { numeric });
  const body = heading.closest("table").tBodies[0];
  body.append(...[...body.rows].sort((a, b) => (descending ? compare(b, a) : compare(a, b))));
}

document.addEventListener("click", (event) => {
  const row = event.target.closest("tr.request");
  const link = event.target.closest("[data-open]");
  const heading = event.target.closest(".sortable th");
  if (row && !String(getSelection())) setOpen(row, !row.classList.contains("open"));
  if (heading) sortBy(heading);
  if (link) {
    event.preventDefault();
    const target = rowOf(link.dataset.open);
    setOpen(target, true);
    target.scrollIntoView();
  }
});

// Never under the hands of somebody who is reading.
const reloadSeconds = Number(document.getElementById("chart-data").dataset.reload);
if (reloadSeconds && location.protocol !== "file:") {
  let touchedMs = -Infinity;
  for (const kind of ["pointermove", "wheel", "keydown"]) addEventListener(kind, () => (touchedMs = performance.now()));
  setInterval(() => {
    const busy = document.querySelector("tr.open, details[open]:not(.preset), .zoomed, [aria-sort]") || String(getSelection());
    if (!busy && !document.hidden && performance.now() - touchedMs > 10000) location.reload();
  }, 1000 * Math.max(reloadSeconds, 10));
}
