// The buttons that copy an id, a key or a request's lines, and the one that saves the lines as a file.
"use strict";

async function copyText(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).catch(() => copyBySelection(text));
  copyBySelection(text);
}

// A page that came over plain HTTP from another host has no navigator.clipboard.
function copyBySelection(text) {
  const field = Object.assign(document.createElement("textarea"), { value: text, style: "position:fixed;opacity:0" });
  document.body.append(field);
  field.select();
  document.execCommand("copy");
  field.remove();
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy], [data-copy-lines], [data-download]");
  if (!button) return;
  const lines = () => [...button.parentNode.nextElementSibling.querySelectorAll("pre")].map((line) => line.textContent + "\n").join("");
  if ("download" in button.dataset) {
    const href = URL.createObjectURL(new Blob([lines()], { type: "text/plain" }));
    Object.assign(document.createElement("a"), { href, download: button.dataset.download }).click();
    return setTimeout(() => URL.revokeObjectURL(href), 60000);
  }
  await copyText(button.dataset.copy ?? lines());
  button.dataset.done = document.body.dataset.copied;
  setTimeout(() => delete button.dataset.done, 1500);
});
