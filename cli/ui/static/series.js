// A series' page. Every action changes the address, and the chart and the panel then load what that asks for.

import { changed, iso, part } from "./address.js";
import { number } from "./axes.js";
import { SeriesChart } from "./chart.js";
import { listen } from "./gestures.js";
import { fetchView, refresh } from "./live.js";
import { loadPanel, updatePanel } from "./panel.js";

const MIN_BARS = 8;
const NO_CHOICE = { at: null, id: null, like: null, compare: null };

const element = document.getElementById("chart");
let chart;
let latestLoad = 0;
let isLoading = false;
let explained;

async function loadChart() {
  const load = ++latestLoad;
  isLoading = true;
  const answer = await fetchView("chart");
  if (load !== latestLoad) return;
  isLoading = false;
  if (answer === null || chart?.isHeld) return;
  const view = JSON.parse(answer);
  const note = document.getElementById("chart-note");
  note.textContent = view.error ?? view.empty ?? view.notes.join(" ");
  note.className = view.bars ? "note" : "empty";
  element.hidden = !view.bars;
  if (!view.bars) return;
  if (!chart) {
    chart = new SeriesChart(element, view);
    listen(element, chart, actions);
  }
  chart.show(view);
  showLegend(view);

  // The explanation follows the latest close, or waits for its own call's outcome.
  const close = view.at ?? view.closes.at(-1);
  const latest = JSON.stringify([close, view.calls.find((call) => call.time === close)]);
  explained ??= latest;
  if (explained !== latest && !part("like") && updatePanel()) explained = latest;
}

function showLegend(view) {
  const legend = document.getElementById("legend");
  const shown = { calls: view.calls.length, level: view.level !== null, forecast: view.forecast };
  legend.hidden = false;
  for (const entry of legend.querySelectorAll("[data-of]")) entry.hidden = !shown[entry.dataset.of];
  document.getElementById("level-label").textContent = shown.level ? `level, ${number(view.level)}` : "";
  document.getElementById("forecast-label").textContent = view.forecast?.label ?? "";
  document.querySelector("[data-move=latest]").setAttribute("aria-pressed", !["to", "at", "like"].some(part));
}

function loadAll() {
  explained = null;
  loadChart();
  loadPanel();
}

/** Explains or searches. The chart stays where it is, so that the address shows others the same. */
function choose(parts) {
  const range = { from: iso(chart.view.from), to: iso(chart.view.to), span: null };
  history.pushState(null, "", changed({ ...NO_CHOICE, ...range, ...parts }));
  loadAll();
}

/** Shows a range of time. One that reaches the latest bar follows the stream. */
function showRange(from, to) {
  const { first, last, step } = chart.view;
  const length = Math.min(Math.max(to - from, MIN_BARS * step), Math.max(last - first, MIN_BARS * step));
  const end = Math.max(from + length, first + length);
  const isChosen = part("at") || part("like");
  const follows = { from: null, to: null, span: `${Math.round(1000 * length)}ms` };
  const fixed = { from: iso(Math.min(end, last) - length), to: iso(Math.min(end, last)), span: null };
  history.replaceState(null, "", changed(end >= last && !isChosen ? follows : fixed));
  loadChart();
}

const actions = {
  explain: (time) => choose({ at: iso(time) }),
  search: ([start, end]) => choose({ like: `${iso(start)}..${iso(end)}`, compare: part("compare") }),
  clear: () => choose({}),

  zoom(factor, centre) {
    const { from, to } = chart.view;
    showRange(centre - factor * (centre - from), centre + factor * (to - centre));
  },

  move(how) {
    const { from, to, first, last, at } = chart.view;
    const half = (to - from) / 2;
    const centre = at ?? (to >= last ? to : from + half);
    if (how === "in") actions.zoom(1 / 2, centre);
    if (how === "out") actions.zoom(2, centre);
    if (how === "earlier") showRange(from - half, to - half);
    if (how === "later") showRange(from + half, to + half);
    if (how === "all") showRange(first, last);
    if (how === "latest") {
      history.pushState(null, "", changed({ ...NO_CHOICE, from: null, to: null, span: null }));
      loadAll();
    }
  },
};

document.addEventListener("click", (event) => {
  const how = event.target.dataset.move;
  if (how && chart) actions.move(how);

  // A link to another view of this series needs no new page.
  const link = event.target.closest("a[href]");
  const url = link && new URL(link.href);
  const isOwn = url?.pathname === location.pathname && url.searchParams.get("name") === part("name") && !url.hash;
  if (isOwn && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    history.pushState(null, "", url);
    loadAll();
    refresh();
    if (!link.closest("nav")) element.scrollIntoView({ block: "nearest" });
  }
});
document.getElementById("channel")?.addEventListener("change", ({ target }) => {
  history.replaceState(null, "", changed({ channel: target.value }));
  loadChart();
});
document.addEventListener("refreshed", () => {
  if (!isLoading && !chart?.view.is_final) loadChart();
});
addEventListener("popstate", loadAll);

loadAll();
