// Turns the pointer and the keys on a series' chart into actions: explain, search, move and clear.

import { nearest } from "./chart.js";

const DRAG_PIXELS = 8;
const WHEEL_ZOOM = 1.25;
const WHEEL_PAUSE_MS = 120;
const MOVES = { "+": "in", "=": "in", "-": "out", PageUp: "earlier", PageDown: "later", Home: "all", End: "latest" };
const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

export function listen(element, chart, actions) {
  listenToPointer(chart, actions);
  listenToKeys(element, chart, actions);
}

function listenToPointer(chart, actions) {
  const { over } = chart.plot;
  const timeAt = (x) => chart.plot.posToVal(x - over.getBoundingClientRect().left, "x");
  const stretchTo = (x) => [timeAt(Math.min(startX, x)), timeAt(Math.max(startX, x))];
  const isDrag = (x) => Math.abs(x - startX) >= DRAG_PIXELS;
  let startX = null;
  let zoomedAt = 0;

  over.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    startX = event.clientX;
    chart.isHeld = true;
    over.setPointerCapture(event.pointerId);
  });
  over.addEventListener("pointermove", (event) => {
    if (startX !== null && isDrag(event.clientX)) chart.shade(stretchTo(event.clientX));
  });
  over.addEventListener("pointerup", (event) => {
    if (startX === null) return;
    if (isDrag(event.clientX)) actions.search(stretchTo(event.clientX));
    else actions.explain(closeNear(chart.view, timeAt(event.clientX)));
  });
  over.addEventListener("pointercancel", () => chart.shade(chart.view.like));
  over.addEventListener("lostpointercapture", () => {
    startX = null;
    chart.isHeld = false;
  });
  over.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return; // the page scrolls
    event.preventDefault();
    if (event.timeStamp - zoomedAt < WHEEL_PAUSE_MS) return;
    zoomedAt = event.timeStamp;
    actions.zoom(event.deltaY > 0 ? WHEEL_ZOOM : 1 / WHEEL_ZOOM, timeAt(event.clientX));
  });
}

/** In a long range only the latest closes are listed, and the server finds the others. */
function closeNear({ closes }, time) {
  return time >= closes[0] ? closes[nearest(closes, time)] : time;
}

function listenToKeys(element, chart, actions) {
  let anchor = null;
  let edge = null;

  element.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { closes, at, to } = chart.view;
    const current = at ?? closes.findLast((close) => close <= to) ?? to;
    const stepFrom = (time) => closes[nearest(closes, time) + STEPS[event.key]] ?? time;
    if (event.key in STEPS && event.shiftKey) {
      anchor ??= current;
      edge = stepFrom(edge ?? anchor);
      chart.isHeld = true;
      chart.shade([Math.min(anchor, edge), Math.max(anchor, edge)]);
    } else if (event.key in STEPS) {
      release();
      actions.explain(stepFrom(current));
    } else if (event.key === "Enter" && anchor !== edge) {
      const { stretch } = chart;
      release();
      actions.search(stretch);
    } else if (event.key === "Escape") {
      release();
      actions.clear();
    } else if (event.key in MOVES) {
      release();
      actions.move(MOVES[event.key]);
    } else {
      return;
    }
    event.preventDefault();
  });
  element.addEventListener("blur", release);

  function release() {
    anchor = null;
    edge = null;
    chart.isHeld = false;
  }
}
