// Draws on a series' chart: shaded stretches and the forecast under its line, and the level and the calls over it.

import { colour } from "./axes.js";

const RESULT_COLOURS = { hit: "good", miss: "bad", open: "ink", void: "muted" };
const SHADED_LANES = { Alarms: "bad-wash", Anomalies: "warning-wash" };
// The corners of each call's sign, as the server names them. Any other is a dot.
const CORNERS = {
  "▲": [[0, -1.2], [1.1, 0.8], [-1.1, 0.8]],
  "▼": [[0, 1.2], [1.1, -0.8], [-1.1, -0.8]],
  "◆": [[0, -1.3], [1.1, 0], [0, 1.3], [-1.1, 0]],
};

/** Calls `draw` with a clipped context, and with functions from a time and a value to its pixels. */
function onCanvas(plot, draw) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  draw(ctx, (time) => plot.valToPos(time, "x", true), (value) => plot.valToPos(value, "y", true));
  ctx.restore();
}

function trace(context, points) {
  context.beginPath();
  for (const point of points) context.lineTo(...point);
}

function stroke(context, style, width, dashes = []) {
  context.strokeStyle = style;
  context.lineWidth = width * devicePixelRatio;
  context.setLineDash(dashes.map((length) => length * devicePixelRatio));
  context.stroke();
}

export function drawUnder(plot, view, stretch) {
  onCanvas(plot, (context, x, y) => {
    const shade = (start, end, name) => {
      context.fillStyle = colour(name);
      context.fillRect(x(start), plot.bbox.top, Math.max(x(end) - x(start), 2), plot.bbox.height);
    };
    for (const [lane, name] of Object.entries(SHADED_LANES)) {
      for (const span of view.lanes[lane] ?? []) shade(span.start, span.end, name);
    }
    if (stretch) shade(...stretch, "accent-wash");
    if (view.forecast) drawFan(context, x, y, view);
  });
}

/** The fan opens from the bar at which the forecast was made. */
function drawFan(context, x, y, { forecast, bars }) {
  const [times, values] = bars;
  const made = times.findLastIndex((time) => time <= forecast.made);
  const origin = values[made] == null ? [] : [[x(times[made]), y(values[made])]];
  const points = (field) => forecast.time.map((time, step) => [x(time), y(forecast[field][step])]);
  trace(context, [...origin, ...points("upper"), ...points("lower").reverse()]);
  context.fillStyle = colour("accent-wash");
  context.fill();
  trace(context, [...origin, ...points("value")]);
  stroke(context, colour("accent"), 2, [2, 3]);
}

export function drawOver(plot, view) {
  const { left, top, width, height } = plot.bbox;
  onCanvas(plot, (context, x, y) => {
    if (view.level !== null) {
      trace(context, [[left, y(view.level)], [left + width, y(view.level)]]);
      stroke(context, colour("bad"), 1.25, [7, 4]);
    }
    if (view.at !== null) {
      trace(context, [[x(view.at), top], [x(view.at), top + height]]);
      stroke(context, colour("accent"), 1.5);
    }
    const room = width / devicePixelRatio / Math.max(view.closes.length, 1);
    const radius = Math.min(Math.max(room / 2.2, 2), 5) * devicePixelRatio;
    const colours = Object.fromEntries(Object.entries(RESULT_COLOURS).map(([result, name]) => [result, colour(name)]));
    colours.card = colour("card");
    const missesLast = view.calls.toSorted((one, other) => (one.result === "miss") - (other.result === "miss"));
    for (const call of missesLast) drawCall(context, x(call.time), y(call.value), radius, call, colours);
  });
}

/** A call that came true is solid, one that missed is a cross, and any other is hollow. */
function drawCall(context, x, y, radius, call, colours) {
  if (call.result === "miss") {
    trace(context, [[x - radius, y - radius], [x + radius, y + radius]]);
    context.moveTo(x - radius, y + radius);
    context.lineTo(x + radius, y - radius);
    stroke(context, colours.miss, 2);
    return;
  }
  const corners = CORNERS[call.sign] ?? [];
  trace(context, corners.map(([right, down]) => [x + right * radius, y + down * radius]));
  if (!corners.length) context.arc(x, y, 0.6 * radius, 0, 2 * Math.PI);
  context.closePath();
  context.fillStyle = call.result === "hit" ? colours.hit : colours.card;
  context.fill();
  stroke(context, colours[call.result], 1.25);
}
