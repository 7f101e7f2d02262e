// An axis is {label, write(value), log, whole, range}. Unless it has a range, it fits the data.
import * as format from "../lib/format.js";

/** One axis holds one unit. */
export const costAxis = (unit, label, log = true) => ({
  label: `${label} (${unit === "seconds" ? "time per call" : unit})`,
  write: (value) => (unit === "seconds" ? format.cost(value, unit, format.tick) : format.tick(value)),
  log,
});

export const PROGRESS_OPTIONS = { number: "By trial", seconds: "By time" };
export const PROGRESS_AXES = {
  number: { label: "Trial", write: format.count, whole: true },
  seconds: { label: "Running time", write: format.duration },
};

/** A logarithmic axis leaves a margin around the values; a linear one starts at zero. */
export function fit(values, log) {
  let [low, high] = [Infinity, 0];
  for (const value of values) {
    if (value > 0 && value < low) low = value;
    if (value > high) high = value;
  }
  if (!high) return log ? [0.1, 10] : [0, 1];
  const margin = Math.max((high / low) ** 0.08, 1.05);
  return log ? [low / margin, high * margin] : [0, high * 1.03];
}

/** Round values between `low` and `high`, about `most` at the most. */
export function ticks({ log, whole }, low, high, most) {
  const within = (values) => values.filter((value) => value >= low && value <= high);
  const span = (first, last) => Array.from({ length: last - first + 1 }, (_, i) => first + i);
  if (log && high / low > 5) {
    const powers = span(Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))).map((power) => 10 ** power);
    const choices = [[1, 2, 5], [1, 3], [1]].map((steps) => within(powers.flatMap((p) => steps.map((s) => s * p))));
    const stride = Math.ceil(choices[2].length / most);
    return choices.find((choice) => choice.length <= most) ?? choices[2].filter((_, i) => i % stride === 0);
  }
  const rough = Math.max((high - low) / most, whole ? 1 : 0);
  const step = [1, 2, 5, 10].map((s) => s * 10 ** Math.floor(Math.log10(rough))).find((s) => s >= rough);
  return span(Math.ceil(low / step), Math.floor(high / step)).map((multiple) => multiple * step + 0);
}
