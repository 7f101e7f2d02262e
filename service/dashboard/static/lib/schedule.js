// Schedules as text, and the differences between two texts.
import { code } from "./code.js";
import { box } from "./format.js";
import { nothing } from "./widgets.js";

const valueText = (value) => (Array.isArray(value) ? `[${value.join(", ")}]` : String(value));

/** `split(Y, i, factor=4)`: what a step acts on needs no label. Its fields may have been stored in any order. */
function stepText({ op, stage, tensor, host, loop, loops, ...options }) {
  const subjects = [stage, tensor, host, loop, loops].filter((value) => value != null).map(valueText);
  const given = Object.keys(options).filter((name) => options[name] != null);
  return `${op}(${[...subjects, ...given.sort().map((name) => `${name}=${valueText(options[name])}`)].join(", ")})`;
}

/** A model's schedule lists those of its kernels. */
function entryText(entry) {
  if (entry.op === "when") return `# when ${box(entry.sizes) || "no case above applies"}`;
  return entry.op ? stepText(entry) : `# ${entry.kernel}\n${scheduleText(entry.steps)}`;
}

export const scheduleText = (steps) => steps.map(entryText).join("\n");
export const scheduleJson = (steps) => `[${steps.map((step) => `\n  ${JSON.stringify(step)}`).join(",")}\n]`;

export const scheduleView = (steps) =>
  steps.length
    ? code("the schedule", scheduleText(steps), "python", { copied: scheduleJson(steps) })
    : nothing("No steps: the loops run as the definition writes them.");

/** Positions [i, j] that pair two lists: common items, and the others side by side or with `undefined`. */
export function align(a, b) {
  const common = Array.from({ length: a.length + 1 }, () => new Uint32Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const pairs = [];
  for (let i = 0, j = 0; i < a.length || j < b.length;) {
    const both = i < a.length && j < b.length;
    if (both && (a[i] === b[j] || common[i + 1][j + 1] === common[i][j])) pairs.push([i++, j++]);
    else if (j === b.length || (both && common[i + 1][j] >= common[i][j + 1])) pairs.push([i++, undefined]);
    else pairs.push([undefined, j++]);
  }
  return pairs;
}
