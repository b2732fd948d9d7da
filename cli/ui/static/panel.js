// The part under a series' chart: an explanation, or the matches of a stretch.

import { part } from "./address.js";
import { fetchView, show } from "./live.js";

const RETRY_MS = 2000;

const element = document.getElementById("panel");
let latestLoad = 0;
let finishedLoad = 0;

/** Loads what the address asks for. */
export function loadPanel() {
  element.setAttribute("aria-busy", true);
  element.setAttribute("aria-live", "polite");
  loadUntilDone(++latestLoad);
}

/** Loads it again without drawing attention, unless it is being loaded. Returns whether it did. */
export function updatePanel() {
  if (finishedLoad !== latestLoad) return false;
  element.setAttribute("aria-live", "off");
  loadUntilDone(++latestLoad);
  return true;
}

/** The server marks an answer that is not its last with `data-more`, which says how many milliseconds to wait. */
async function loadUntilDone(load) {
  while (load === latestLoad) {
    const html = await fetchView(part("like") ? "matches" : "explanation");
    if (load !== latestLoad) return;
    if (html !== null) {
      show(element, html);
      element.setAttribute("aria-busy", false);
    }
    const wait = html === null ? RETRY_MS : element.querySelector("[data-more]")?.dataset.more;
    if (wait === undefined) break;
    await new Promise((resolve) => setTimeout(resolve, Number(wait)));
  }
  finishedLoad = Math.max(finishedLoad, load);
}

element.addEventListener("click", async ({ target }) => {
  const text = target.dataset.copy && document.getElementById(target.dataset.copy);
  if (!text) return;
  getSelection().selectAllChildren(text);
  try {
    await navigator.clipboard.writeText(text.textContent);
    target.textContent = "Copied";
  } catch {
    target.textContent = "Selected"; // only a secure page may use the clipboard
  }
});
