// A line plot of the last minutes. Its <figure> names the lines; the points are {at, key: value}.

export const LONGEST_MS = 300_000;
const SPANS_MS = [30_000, 60_000, 120_000, LONGEST_MS];

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fine = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const ago = (ms) => (!ms ? "now" : ms > -60_000 ? `${-ms / 1000} s ago` : `${-ms / 60_000} min ago`);
// Looked up at each drawing, to follow a change between light and dark. Only #rrggbb takes an alpha.
const colour = (name, alpha = "") => () => getComputedStyle(document.body).getPropertyValue(`--${name}`) + alpha;

export class Plot {
  constructor(figure) {
    this.source = figure.dataset.source;
    this.keys = [...figure.querySelectorAll(".key")];
    const datasets = this.keys.map(({ dataset }) => ({
      borderColor: colour(dataset.colour), backgroundColor: colour(dataset.colour, "17"), borderWidth: 1.8, fill: true,
      // A value between two gaps would not show as a line.
      pointRadius: ({ dataset: { data }, dataIndex: n }) => ((data[n - 1]?.y ?? data[n + 1]?.y ?? null) === null ? 1 : 0),
    }));
    const ticks = { color: colour("soft"), font: { size: 11 }, count: 3 };
    const scales = {
      x: { type: "linear", min: -SPANS_MS[0], max: 0, grid: { display: false }, ticks: { ...ticks, align: "inner", callback: ago } },
      y: { min: 0, suggestedMax: 1, grid: { color: colour("line") }, ticks: { ...ticks, callback: compact.format } },
    };
    this.chart = new Chart(figure.querySelector("canvas"), {
      type: "line",
      data: { datasets },
      options: {
        scales, animation: false, maintainAspectRatio: false, plugins: { legend: false, tooltip: false },
        interaction: { mode: "index", intersect: false },
      },
      plugins: [{ afterDraw: (chart) => this.label(chart) }],
    });
  }

  // Nothing is known of the time between points that are more than `gap` apart, so the line breaks there.
  show(points, first, now, gap) {
    const span = SPANS_MS.find((span) => span >= now - first) ?? LONGEST_MS;
    const shown = points
      .filter((point) => point.at >= now - span)
      .flatMap((point, n, all) => ((all[n + 1]?.at ?? now) - point.at > gap ? [point, { at: point.at + 1 }] : point));
    this.keys.forEach(({ dataset: { key } }, n) => {
      this.chart.data.datasets[n].data = shown.map((point) => ({ x: point.at - now, y: point[key] ?? null }));
    });
    this.chart.options.scales.x.min = -span;
    this.chart.update();
  }

  // The keys show the values under the pointer, or else the latest.
  label(chart) {
    const index = chart.getActiveElements()[0]?.index ?? -1;
    this.keys.forEach((key, n) => {
      const value = chart.data.datasets[n].data.at(index)?.y ?? null;
      key.querySelector("b").textContent = value === null ? "–" : (value < 100 ? fine : whole).format(value);
    });
  }
}
