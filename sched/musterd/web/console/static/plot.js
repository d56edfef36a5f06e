// A line plot of the last minutes. Its <figure> names the lines; the points are {at, key: value}.

export const LONGEST_MS = 300_000;
const SPANS_MS = [30_000, 60_000, 120_000, LONGEST_MS];
const MARGIN = { left: 44, right: 4, top: 8, bottom: 20 };

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fine = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function roundCeiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * [1, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value);
}

// A line is broken where there is no value, as with the latency of a second without requests.
function stretches(points, key) {
  const found = [[]];
  for (const point of points) {
    if (point[key] === null) found.push([]);
    else found.at(-1).push(point);
  }
  return found.filter((stretch) => stretch.length);
}

export class Plot {
  constructor(figure) {
    this.source = figure.dataset.source;
    this.svg = figure.querySelector("svg");
    this.keys = [...figure.querySelectorAll(".key")];
    this.pointer = null;
    this.show([], Date.now(), Date.now());
    this.svg.addEventListener("pointermove", (event) => this.pointAt(event.clientX));
    this.svg.addEventListener("pointerleave", () => this.pointAt(null));
    new ResizeObserver(() => this.draw()).observe(this.svg);
  }

  show(points, first, now) {
    this.span = SPANS_MS.find((span) => span >= now - first) ?? LONGEST_MS;
    this.points = points.filter((point) => point.at >= now - this.span);
    this.now = now;
    this.draw();
  }

  pointAt(x) {
    this.pointer = x === null ? null : x - this.svg.getBoundingClientRect().left;
    this.draw();
  }

  draw() {
    const { width, height } = this.svg.getBoundingClientRect();
    const [right, floor] = [width - MARGIN.right, height - MARGIN.bottom];
    const values = this.keys.flatMap((key) => this.points.map((point) => point[key.dataset.key] ?? 0));
    const ceiling = roundCeiling(Math.max(0, ...values));
    const x = (at) => right - ((this.now - at) / this.span) * (right - MARGIN.left);
    const y = (value) => floor - (value / ceiling) * (floor - MARGIN.top);
    const shapes = [...this.axes(x, y, ceiling), ...this.keys.toReversed().flatMap((key) => this.line(key, x, y))];
    let shown = this.points.at(-1);
    if (shown && this.pointer !== null) {
      const distance = (point) => Math.abs(x(point.at) - this.pointer);
      shown = this.points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
      shapes.push(shape("path", { class: "cursor", d: `M${x(shown.at)},${MARGIN.top}V${floor}` }));
    }
    this.svg.replaceChildren(...shapes);
    for (const key of this.keys) {
      const value = shown?.[key.dataset.key] ?? null;
      key.querySelector("b").textContent = value === null ? "–" : (value < 100 ? fine : whole).format(value);
    }
  }

  *axes(x, y, ceiling) {
    for (const value of [0, ceiling / 2, ceiling]) {
      yield shape("path", { class: "rule", d: `M${MARGIN.left},${Math.round(y(value)) + 0.5}H${x(this.now)}` });
      yield shape("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, compact.format(value));
    }
    for (const [part, anchor] of [[1, "start"], [0.5, "middle"], [0, "end"]]) {
      const seconds = (part * this.span) / 1000;
      const label = !seconds ? "now" : seconds < 60 ? `${seconds} s ago` : `${seconds / 60} min ago`;
      yield shape("text", { x: x(this.now - 1000 * seconds), y: y(0) + 16, "text-anchor": anchor }, label);
    }
  }

  line({ dataset: { key, colour } }, x, y) {
    return stretches(this.points, key).flatMap((points) => {
      const path = `M${points.map((point) => `${x(point.at).toFixed(1)},${y(point[key]).toFixed(1)}`).join("L")}`;
      return [
        shape("path", { class: `area ${colour}`, d: `${path}V${y(0)}H${x(points[0].at)}Z` }),
        shape("path", { class: `line ${colour}`, d: `${path}h0` }),
      ];
    });
  }
}
