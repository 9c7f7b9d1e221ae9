// Draws the history that is embedded in the page as JSON.
const height = 170;
const minRangeSeconds = 60;

const getStyleProperty = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const formatNumber = new Intl.NumberFormat("en", { maximumFractionDigits: 1 }).format;
const formatCompact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const formatTime = (seconds, timeStyle) => new Date(seconds * 1000).toLocaleTimeString([], { timeStyle });
const getTimeRange = (first, last) => [Math.min(first ?? last, last - minRangeSeconds), last];

const createThresholdGradient = (opacity) => (plot) => {
  const threshold = plot.data?.[2][0];
  if (threshold == null) return getStyleProperty("--accent") + opacity;
  const y = plot.valToPos(threshold, "y", true);
  const gradient = plot.ctx.createLinearGradient(0, y - 1, 0, y);
  gradient.addColorStop(0, getStyleProperty("--bad") + opacity);
  gradient.addColorStop(1, getStyleProperty("--accent") + opacity);
  return gradient;
};

const charts = [
  {
    id: "freshness-chart",
    unit: " s",
    getColumns: (history) => [history.freshness, history.times.map(() => history.window)],
    getSeries: () => [
      { label: "Behind", stroke: createThresholdGradient(""), fill: createThresholdGradient("22") },
      { label: "Agreed window", stroke: getStyleProperty("--warning"), dash: [6, 5] },
    ],
  },
  {
    id: "throughput-chart",
    unit: "/s",
    getColumns: (history) => [history.read, history.written],
    getSeries: () => [
      { label: "Into the read DB", stroke: getStyleProperty("--accent"), fill: getStyleProperty("--accent") + "22" },
      { label: "Written", stroke: getStyleProperty("--muted"), dash: [4, 3] },
    ],
  },
];

// The legend shows the latest values unless the pointer is over the chart.
function showLatestValues(plot) {
  if (plot.cursor.idx == null && plot.data[0].length > 0) plot.setLegend({ idx: plot.data[0].length - 1 });
}

function createPlot({ id, unit, getSeries }) {
  const container = document.getElementById(id);
  const axis = { stroke: getStyleProperty("--muted"), font: `11px ${getStyleProperty("--sans")}`, ticks: { show: false }, grid: { stroke: getStyleProperty("--line"), width: 1 } };
  const buildSeriesOptions = (s) => ({
    ...s,
    width: 1.5,
    dash: s.dash?.map((length) => length * devicePixelRatio),
    points: { show: false },
    value: (_, value) => (value == null ? "?" : formatNumber(value) + unit),
  });
  return new uPlot(
    {
      width: container.clientWidth,
      height,
      padding: [10, 24, 0, 0],
      cursor: { y: false, drag: { x: false } },
      legend: { markers: { dash: (plot, i) => (plot.series[i].dash ? "dashed" : "solid") } },
      scales: {
        x: { range: (_, first, last) => getTimeRange(first, last ?? Date.now() / 1000) },
        y: { range: (_, __, maximum) => [0, Math.max(maximum ?? 0, 1) * 1.15] },
      },
      axes: [
        { ...axis, size: 26, space: 80, incrs: [60, 120, 300, 600, 900, 1800], grid: { show: false }, values: (_, ticks) => ticks.map((t) => formatTime(t, "short")) },
        { ...axis, size: 54, values: (_, ticks) => ticks.map((value) => formatCompact(value) + unit) },
      ],
      series: [{ label: "At", value: (_, t) => (t == null ? "?" : formatTime(t, "medium")) }, ...getSeries().map(buildSeriesOptions)],
      hooks: { draw: [showLatestValues], setCursor: [showLatestValues] },
    },
    [[], [], []],
    container,
  );
}

function drawCharts() {
  const history = JSON.parse(document.getElementById("history").textContent);
  for (const chart of charts) {
    chart.plot ??= createPlot(chart);
    chart.plot.setData([history.times, ...chart.getColumns(history)]);
  }
}

function recreateCharts() {
  for (const chart of charts) {
    chart.plot?.destroy();
    chart.plot = null;
  }
  drawCharts();
}

drawCharts();
document.addEventListener("refreshed", drawCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", recreateCharts);
new ResizeObserver(() => {
  for (const { id, plot } of charts) plot?.setSize({ width: document.getElementById(id).clientWidth, height });
}).observe(document.body);
