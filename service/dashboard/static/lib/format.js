// Numbers and records as text. A cost is never written without its unit.

export const NONE = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const padded = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const trimmed = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const TIME = [
  [1, "s"],
  [1e-3, "ms"],
  [1e-6, "µs"],
  [1e-9, "ns"],
];
const PREFIXES = [
  [1e12, "T"],
  [1e9, "G"],
  [1e6, "M"],
  [1e3, "k"],
  [1, ""],
];

export const count = whole.format;
export const figure = (value) => (value >= 1000 ? whole : padded).format(value);
export const tick = trimmed.format;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const ratio = (value) => (value == null ? NONE : `${figure(value)}×`);
export const percent = (share) => (share == null ? NONE : `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`);
export const words = (name) => name.replaceAll("_", " ");

function scaled(value, scales, write) {
  const [size, name] = scales.find(([size]) => value >= 0.9995 * size) ?? scales.at(value ? -1 : 0);
  return `${write(value / size)} ${name}`;
}

export const amount = (value, unit) => (value ? scaled(value, PREFIXES, figure) : "0 ") + unit;

export const perCall = (record, field, unit) =>
  `${amount(record[field], unit)} per call${record.sizes?.length ? " at the greatest sizes" : ""}`;

/** From billions a second, with the prefix that suits it. */
export const rate = (billions, unit) => (billions > 0 ? amount(billions * 1e9, `${unit}/s`) : NONE);

export function cost(value, unit, write = figure) {
  if (unit === "untimed") return "not timed";
  if (value == null) return NONE;
  return unit === "seconds" ? scaled(value, TIME, write) : `${whole.format(value)} ${unit}`;
}

/** Of a record with `cost` and `unit`, or of nothing. */
export const costOf = (record) => cost(record?.cost, record?.unit);

export function duration(seconds) {
  if (seconds < 119.5) return `${tick(Number(seconds.toFixed(seconds < 100 ? 1 : 0)))} s`;
  const rounded = Math.round(seconds);
  const minutes = Math.floor(rounded / 60);
  if (minutes < 60) return `${minutes} min${rounded % 60 ? ` ${rounded % 60} s` : ""}`;
  return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
}

export function ago(stamp) {
  const minutes = Math.floor((Date.now() - new Date(stamp)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(stamp).toLocaleDateString(undefined, { dateStyle: "medium" });
}

export const shape = (tensor) =>
  tensor.shape.map((extent) => (/\s/.test(extent) ? `(${extent})` : extent)).join("×") || "scalar";
export const tensorType = (tensor) => `${tensor.const ? "const " : ""}${tensor.dtype}[${tensor.shape.join(", ")}]`;

/** "f32 64×32, 32×8": a type is named only where it changes. */
export function shapes({ inputs, outputs, ...record }) {
  const tensors = inputs.length ? inputs : outputs;
  const types = tensors.map((t, i) => (t.dtype === tensors[i - 1]?.dtype ? "" : `${t.dtype} `) + shape(t));
  return [types.join(", "), ranges(record)].filter(Boolean).join("; ");
}

const param = (value) =>
  value.min == null ? value : `${value.min}..${value.max}${value.typical ? ` (typical ${value.typical.join(" ")})` : ""}`;

export const params = (values) =>
  Object.entries(values)
    .map(([name, value]) => `${name}=${param(value)}`)
    .join(", ");

/** The parameters of a job or a kernel that vary from call to call. */
export const ranges = (record) =>
  params(Object.fromEntries((record.sizes ?? []).map((name) => [name, record.params[name]])));

/** The least and the greatest value of some sizes. */
export const box = (ends) =>
  params(Object.fromEntries(Object.entries(ends).map(([name, [min, max]]) => [name, { min, max }])));

/** All but its name and shapes that a record may differ in. */
export function settings(record) {
  const fixed = Object.entries(record.params).filter(([name]) => !record.sizes?.includes(name));
  const { weights, precision, machines } = record.request ?? {};
  const fleet = machines?.join(" ") ?? record.device?.kind.split("@")[1];
  const facts = [params(Object.fromEntries(fixed)), record.target, fleet, threads(record), !record.rewrites && "no rewrites"];
  return [...facts, weights && `${weights} weights`, precision && `${precision} products`].filter(Boolean).join(" · ");
}

/** Where a job or a kernel runs. */
export const placement = (record) =>
  [record.device?.name ?? record.target, threads(record), !record.rewrites && "no rewrites"].filter(Boolean).join(" · ");

export const threads = (record) => record.has_thread_pool && record.threads && plural(record.threads, "thread");

/** A count of packets is exact. */
export const spread = (cost) =>
  ({ packets: "exact", untimed: "no processor here runs it" })[cost.unit] ?? `spread ${percent(cost.spread)}`;
