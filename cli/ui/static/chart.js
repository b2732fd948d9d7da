// A series' chart: its bars, with the marks over them, and a readout of what the pointer is at.

import { colour, localTime, number, timeChart } from "./axes.js";
import { drawLanes } from "./lanes.js";
import { drawOver, drawUnder } from "./marks.js";

/** Returns the index of the number that is nearest to `wanted`, or -1 if there are none. */
export function nearest(numbers, wanted) {
  const distances = numbers.map((each) => Math.abs(each - wanted));
  return distances.indexOf(Math.min(...distances));
}

export class SeriesChart {
  /** `view` is what the server's `chart` sends. */
  constructor(element, view) {
    this.view = view;
    this.stretch = null;
    this.isHeld = false; // while a stretch is being chosen, the chart must not move
    const edge = { stroke: "transparent", points: { show: false } };
    const dots = { show: false, filter: () => this.lonePoints(), size: 4 };
    this.plot = timeChart(element, view.zone, number, {
      cursor: { y: false, drag: { x: false, y: false }, points: { show: false }, bind: { dblclick: () => null } },
      scales: { x: { range: () => this.timeRange() }, y: { range: (_, low, high) => this.valueRange(low, high) } },
      series: [{}, { stroke: () => colour("ink"), width: 1.5, points: dots }, edge, edge],
      bands: [{ series: [3, 2], fill: () => colour("band") }],
      hooks: {
        drawAxes: [(plot) => drawUnder(plot, this.view, this.stretch)],
        draw: [(plot) => drawOver(plot, this.view), (plot) => drawLanes(plot, this.view)],
        setCursor: [(plot) => this.readOut(plot.cursor.idx)],
      },
    });
  }

  show(view) {
    this.view = view;
    this.stretch = view.like;
    this.plot.setData(view.bars);
    this.readOut(this.plot.cursor.idx);
  }

  /** Shades a stretch, as [start, end], or none. */
  shade(stretch) {
    this.stretch = stretch;
    this.plot.redraw(false);
  }

  /** At the latest bar, there is room on the right for the forecast. */
  timeRange() {
    const { from, to, last, forecast } = this.view;
    const ahead = to >= last ? Math.max(to + (to - from) / 50, forecast?.time.at(-1) ?? to) : to;
    return [from, Math.min(ahead, to + (to - from) / 2)];
  }

  valueRange(low, high) {
    const { level, forecast } = this.view;
    const values = [low, high, level, ...(forecast?.lower ?? []), ...(forecast?.upper ?? [])].filter(Number.isFinite);
    if (!values.length) return [0, 1];
    const least = Math.min(...values);
    const most = Math.max(...values);
    const margin = (most - least || Math.abs(most) || 1) / 16;
    return [least - margin, most + margin];
  }

  /** The bars that have a gap on both sides, which a line would not show. */
  lonePoints() {
    const values = this.view.bars[1];
    return [...values.keys()].filter((row) => values[row] != null && (values[row - 1] ?? values[row + 1]) == null);
  }

  readOut(hovered) {
    const [times, values] = this.view.bars;
    const row = hovered ?? times.findLastIndex((time) => time <= (this.view.at ?? this.view.to));
    const call = this.view.calls.find((each) => each.time === times[row]);
    const words = values[row] == null ? [] : [localTime(times[row], this.view.zone), number(values[row])];
    if (call) words.push(`${call.outcome} ${Math.round(100 * call.confidence)}% (${call.result})`);
    document.getElementById("readout").textContent = words.join("  ·  ");
  }
}
