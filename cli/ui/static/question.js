// Draws a question's stated confidence and hit rate over time, from the numbers that its page carries.

import { colour, timeChart } from "./axes.js";

const element = document.getElementById("curves");
let chart;

function draw() {
  const given = document.querySelector("[data-curves]")?.dataset;
  element.hidden = !given;
  if (!given) return;
  const edge = { stroke: "transparent", points: { show: false } };
  chart ??= timeChart(element, given.zone, (share) => `${Math.round(1000 * share) / 10}%`, {
    cursor: { show: false },
    scales: { y: { range: (_, low) => [Math.max(Math.floor(20 * low) / 20, 0), 1] } },
    series: [
      {},
      { stroke: () => colour("ink"), width: 1.5, dash: [5, 4], points: { show: true, size: 3 } },
      { stroke: () => colour("accent"), width: 2, points: { show: true, size: 6, fill: () => colour("accent") } },
      edge,
      edge,
    ],
    bands: [{ series: [4, 3], fill: () => colour("accent-wash") }],
  });
  chart.setData(JSON.parse(given.curves));
}

draw();
document.addEventListener("refreshed", draw);
