// Every chart: uPlot for scales, axes and painting, with a legend, a tooltip, zooming and the keyboard around it.
//
// A figure is {summary, x, y, layers}. A layer is {name, colour, mark, points, radius, dashed, describe, open}.
// A point is {x, y}; one with no y lies along the top edge. Layers with `describe(point)` can be pointed at.
import { h, update } from "../lib/dom.js";
import { fit, ticks } from "./axes.js";
import { MARKS } from "./marks.js";

const FONT = "12px Inter, system-ui, sans-serif"; // uPlot scales only whole sizes for dense screens
const REACH = 28; // pixels from the pointer to a point
const TOP_EDGE = 6;
const LINGER_MS = 2000; // a view stays on show until the next has loaded

export class Chart {
  #canvas = h(".canvas", { tabindex: 0, role: "application", "aria-roledescription": "chart" });
  #legend = h("ul.legend");
  #blank = h("p.nothing");
  #tip = h(".tip", { role: "status" });
  #ring = h(".ring", { hidden: true });
  #reset = h("button.reset", { hidden: true, onclick: () => this.#zoomTo(null) }, "Reset zoom");
  #figure;
  #plot;
  #form;
  #ranges;
  #zoom;
  #pointed;

  constructor(page, size = "") {
    this.element = h(".chart", { class: size }, this.#legend, this.#canvas, this.#reset, this.#blank);
    const sizes = new ResizeObserver(() => this.#paint());
    sizes.observe(this.#canvas);
    addEventListener("themechange", () => this.#paint(), { signal: page.signal });
    if (!document.fonts.check(FONT)) document.fonts.ready.then(() => this.#paint());
    this.#canvas.onkeydown = (event) => this.#onKey(event);
    this.#canvas.onblur = () => this.#point(null);
    page.signal.addEventListener("abort", () => {
      sizes.disconnect();
      setTimeout(() => this.#plot?.destroy(), LINGER_MS);
    });
  }

  draw(figure) {
    if (figure.x.label !== this.#figure?.x.label) this.#zoom = null;
    this.#figure = figure;
    this.#canvas.hidden = false;
    this.#canvas.ariaLabel = `${figure.summary} Arrow keys step through the points.`;
    const key = ({ name, colour, mark, dashed }) =>
      h("li", h("i", { colour, "data-mark": dashed ? "dashes" : mark }), name);
    update(this.#blank);
    update(this.#legend, figure.layers.filter(({ name, points }) => name && points.length).map(key));
    this.#paint();
  }

  /** Say why there is nothing to draw. */
  clear(reason) {
    this.#figure = undefined;
    this.#canvas.hidden = true;
    update(this.#legend);
    update(this.#blank, reason);
  }

  #paint() {
    const size = { width: this.#canvas.clientWidth, height: this.#canvas.clientHeight };
    if (!this.#figure || !size.width) return;
    const { x, y, layers } = this.#figure;
    const across =
      this.#zoom ??
      x.range ??
      fit(
        layers.flatMap(({ points }) => points.map((p) => p.x)),
        x.log,
      );
    const inView = layers.flatMap(({ points }) => points.filter((p) => !(p.x < across[0] || p.x > across[1])));
    this.#ranges = {
      x: across,
      y:
        y.range ??
        fit(
          inView.map((p) => p.y),
          y.log,
        ),
    };
    this.#reset.hidden = !this.#zoom;
    const data = [null, ...layers.map(({ points }) => [points.map((p) => p.x ?? 0), points.map((p) => p.y ?? null)])];
    const form = JSON.stringify([x.label, x.log, y.label, y.log, layers.map(({ mark, dashed }) => [mark, dashed])]);
    if (form === this.#form) {
      this.#plot.batch(() => (this.#plot.setSize(size), this.#plot.setData(data)));
      return;
    }
    this.#form = form;
    this.#plot?.destroy();
    this.#point(null);
    this.#plot = new uPlot({ ...size, ...this.#options() }, data, this.#canvas);
    const { over } = this.#plot;
    over.append(this.#ring, this.#tip);
    over.onpointermove = over.onpointerdown = (event) => this.#point(this.#nearest(event));
    over.onpointerleave = (event) => event.pointerType === "mouse" && this.#point(null);
    over.onclick = () => this.#open();
  }

  #options() {
    const scale = (name) => ({ time: false, distr: this.#figure[name].log ? 3 : 1, range: () => this.#ranges[name] });
    const axis = (name, room) => ({
      label: this.#figure[name].label,
      font: FONT,
      labelFont: FONT,
      labelSize: 20,
      stroke: () => this.#colour("muted"),
      grid: { stroke: () => this.#colour("grid"), width: 1, filter: (_, values) => values },
      ticks: { show: false },
      filter: (_, values) => values,
      splits: (_, __, low, high) => ticks(this.#figure[name], low, high, Math.max(3, room())),
      values: (_, values) => values.map((value) => this.#figure[name].write(value)),
    });
    const series = ({ mark, dashed }, position) => {
      const colour = () => this.#colour(this.#figure.layers[position].colour);
      const paths = () => this.#paths(this.#figure.layers[position]);
      const width = dashed || mark === "crosses" ? 1.25 : 2;
      return {
        stroke: colour,
        fill: colour,
        paths,
        width,
        dash: dashed ? [5, 4].map((d) => d * devicePixelRatio) : [],
      };
    };
    const widest = (_, labels) => 14 + 7 * Math.max(3, ...(labels ?? []).map((label) => label.length));
    return {
      mode: 2,
      padding: [6, 18, 0, 0],
      legend: { show: false },
      cursor: { x: false, y: false, points: { show: false }, dataIdx: () => null, drag: { setScale: false, dist: 8 } },
      scales: { x: scale("x"), y: scale("y") },
      axes: [
        { ...axis("x", () => this.#canvas.clientWidth / 85), size: 26 },
        { ...axis("y", () => this.#canvas.clientHeight / 38), size: widest },
      ],
      series: [{}, ...this.#figure.layers.map(series)],
      hooks: { setSelect: [(plot) => this.#onSelect(plot)] },
    };
  }

  /** A canvas cannot read the stylesheet's variables, but an element can. */
  #colour(name) {
    this.#canvas.style.color = `var(--${name})`;
    return getComputedStyle(this.#canvas).color;
  }

  /** In CSS pixels from the corner of the plotting area. */
  #place({ x, y }) {
    return [this.#plot.valToPos(x ?? 0, "x"), y == null ? TOP_EDGE : this.#plot.valToPos(y, "y")];
  }

  #paths({ mark, points, radius = 3 }) {
    const box = this.#plot.bbox;
    const scale = uPlot.pxRatio;
    const placed = points
      .map((point) => this.#place(point))
      .map(([x, y]) => [box.left + x * scale, box.top + y * scale]);
    const clip = new Path2D();
    clip.rect(box.left, box.top, box.width, box.height);
    return { stroke: null, fill: null, clip, flags: 0, ...MARKS[mark](placed, { radius: radius * scale, box }) };
  }

  #onSelect(plot) {
    const { left, width } = plot.select;
    if (width < 8) return;
    const [low, high] = [left, left + width].map((position) => plot.posToVal(position, "x"));
    plot.setSelect({ left: 0, width: 0 }, false);
    if (high - low > high * 1e-6) this.#zoomTo([low, high]);
  }

  #zoomTo(range) {
    this.#zoom = range;
    this.#point(null);
    this.#paint();
    this.#canvas.focus();
  }

  /** The points in view that can be pointed at, from left to right. */
  #targets() {
    const [low, high] = this.#ranges.x;
    return this.#figure.layers
      .flatMap((layer, i) => (layer.describe ? layer.points.map((point, j) => ({ layer, point, id: `${i} ${j}` })) : []))
      .filter(({ point }) => point.x >= low && point.x <= high)
      .sort((a, b) => a.point.x - b.point.x);
  }

  #nearest({ clientX, clientY }) {
    const { left, top } = this.#plot.over.getBoundingClientRect();
    let [nearest, least] = [null, REACH];
    for (const target of this.#targets()) {
      const [x, y] = this.#place(target.point);
      const distance = Math.hypot(left + x - clientX, top + y - clientY);
      if (distance < least) [nearest, least] = [target, distance];
    }
    return nearest;
  }

  #onKey(event) {
    const targets = this.#targets();
    const at = targets.findIndex(({ id }) => id === this.#pointed?.id);
    const last = targets.length - 1;
    const next = { ArrowRight: Math.min(at + 1, last), ArrowLeft: Math.max(at - 1, 0), Home: 0, End: last }[event.key];
    if (next !== undefined) this.#point(targets[next]);
    else if (event.key === "Enter") this.#open();
    else if (event.key === "Escape") this.#zoomTo(null);
    else return;
    event.preventDefault();
  }

  #open() {
    this.#pointed?.layer.open?.(this.#pointed.point);
  }

  #point(target) {
    this.#pointed = target;
    this.#ring.hidden = !target;
    this.#canvas.classList.toggle("opens", Boolean(target?.layer.open));
    if (!target) return update(this.#tip);
    const [title, ...lines] = target.layer.describe(target.point).filter(Boolean);
    update(
      this.#tip,
      h("b", title),
      lines.map((line) => h("div", line)),
    );
    const [x, y] = this.#place(target.point);
    const { clientWidth: width, clientHeight: height } = this.#plot.over;
    const tipX = x > width / 2 ? Math.max(x - this.#tip.offsetWidth - 12, -50) : x + 12;
    this.#ring.style.translate = `${x}px ${y}px`;
    this.#tip.style.translate = `${tipX}px ${y > height / 2 ? y - this.#tip.offsetHeight - 8 : y + 8}px`;
  }
}
