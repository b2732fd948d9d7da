// The rows under a series' chart: alarms, anomalies, matches, regimes and scenes, each as a labelled stretch.

import { changed } from "./address.js";
import { localTime } from "./axes.js";

const SHADES = 4;
const MIN_LABEL_PIXELS = 36;
let drawn = "";

export function drawLanes(plot, view) {
  const { min, max } = plot.scales.x;
  const left = plot.bbox.left / devicePixelRatio;
  const width = plot.bbox.width / devicePixelRatio;
  const wanted = JSON.stringify([view.lanes, min, max, left, width, location.search]);
  if (wanted === drawn) return;
  drawn = wanted;

  const element = document.getElementById("lanes");
  const focused = element.contains(document.activeElement) ? document.activeElement.title : null;
  const share = (time) => Math.min(Math.max((time - min) / (max - min), 0), 1);
  element.replaceChildren();
  for (const [name, spans] of Object.entries(view.lanes)) {
    const lane = element.appendChild(document.createElement("div"));
    lane.className = "lane";
    lane.dataset.name = name;
    lane.style.marginLeft = `${left}px`;
    lane.style.width = `${width}px`;
    lane.appendChild(document.createElement("b")).textContent = name;
    const labels = [...new Set(spans.map((span) => span.label))].sort();
    for (const span of spans) {
      const box = lane.appendChild(boxOf(span, view.zone));
      box.dataset.shade = labels.indexOf(span.label) % SHADES;
      box.style.left = `${100 * share(span.start)}%`;
      box.style.width = `${100 * (share(span.end) - share(span.start))}%`;
      box.classList.toggle("narrow", width * (share(span.end) - share(span.start)) < MIN_LABEL_PIXELS);
      if (box.title === focused) box.focus({ preventScroll: true });
    }
  }
}

/** A span that can be explained is a link. */
function boxOf(span, zone) {
  const box = document.createElement(span.address ? "a" : "span");
  if (span.address) box.href = changed({ id: null, like: null, compare: null, ...span.address });
  box.textContent = span.label;
  box.title = `${span.label}, ${localTime(span.start, zone)} to ${localTime(span.end, zone)}`;
  return box;
}
