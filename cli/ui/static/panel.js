// The part under a series' chart: an explanation, or the matches of a stretch.

import { part } from "./address.js";
import { fetchView, show } from "./live.js";

const RETRY_MS = 2000;

const element = document.getElementById("panel");
let latestLoad = 0;

/** Loads what the address asks for. The server marks an answer that is not its last with `data-more`. */
export async function loadPanel({ quietly = false } = {}) {
  const load = ++latestLoad;
  element.setAttribute("aria-busy", !quietly);
  element.setAttribute("aria-live", quietly ? "off" : "polite");
  while (load === latestLoad) {
    const html = await fetchView(part("like") ? "matches" : "explanation");
    if (load !== latestLoad) return;
    if (html !== null) {
      show(element, html);
      element.setAttribute("aria-busy", false);
    }
    const wait = html === null ? RETRY_MS : element.querySelector("[data-more]")?.dataset.more;
    if (wait === undefined) return;
    await new Promise((resolve) => setTimeout(resolve, Number(wait)));
  }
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
