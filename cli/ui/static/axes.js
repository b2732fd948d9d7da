// What the charts share: the style sheet's colours, axes, and a size that follows their element's.

/** Returns the present value of one of the style sheet's colours. */
export function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** Returns epoch seconds on a zone's clock, as the server writes them. */
export function localTime(seconds, zone) {
  return new Date(seconds * 1000).toLocaleString("sv", { timeZone: zone }).replace(/:00$/, "");
}

export function number(value) {
  return value.toLocaleString("en", { maximumSignificantDigits: 6 });
}

const DAY_S = 86400;
// As uPlot takes them: from this many seconds between ticks, the label, and that of a new year, month and day.
const TIME_LABELS = [
  [365 * DAY_S, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * DAY_S, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [DAY_S, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [60, "{HH}:{mm}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
  [1, "{HH}:{mm}:{ss}", "\n{D} {MMM} {YYYY}", null, "\n{D} {MMM}", null, null, null, 1],
  [0.001, ":{ss}.{fff}", "\n{D} {MMM} {HH}:{mm}", null, null, null, "\n{HH}:{mm}", null, 1],
];

/** Draws a uPlot chart over time in an element, whose height the style sheet sets. */
export function timeChart(element, zone, formatValue, options) {
  const axis = {
    stroke: () => colour("muted"),
    font: "12px system-ui, sans-serif",
    grid: { stroke: () => colour("grid"), width: 1 },
    ticks: { show: false },
  };
  const labelsWidth = (_, labels) => 16 + 7 * Math.max(4, ...(labels ?? []).map((label) => label.length));
  const size = () => ({ width: element.clientWidth, height: element.clientHeight });
  const chart = new uPlot(
    {
      ...size(),
      legend: { show: false },
      padding: [12, 20, 0, 0],
      tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), zone),
      axes: [
        { ...axis, values: TIME_LABELS, space: 80, size: 42 },
        { ...axis, values: (_, values) => values.map(formatValue), size: labelsWidth, space: 40 },
      ],
      ...options,
    },
    options.series.map(() => []),
    element,
  );
  new ResizeObserver(() => chart.setSize(size())).observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => chart.redraw());
  return chart;
}
