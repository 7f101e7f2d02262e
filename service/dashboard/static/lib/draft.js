// What the form for a new job holds, as typed, and its way to and from a request.
import * as format from "./format.js";
import { scheduleJson } from "./schedule.js";

const NUMBERS = ["trials", "seconds", "threads", "seed"];

const BLANK = {
  kind: "operator",
  operator: "",
  source: `def scaled_product(A: f32[M, K], B: f32[K, N]):
    Y[i:M, j:N] = sum[k:K](A[i, k] * B[k, j]) * 0.5
    return Y
`,
  einsum: "ik,kj->ij",
  params: { operator: "", source: "M=256, N=256, K=256", einsum: "i=256, j=256, k=256", model: "" },
  ...Object.fromEntries(["gradient", "machines", "weights", "precision", "state"].map((name) => [name, ""])),
  device: "",
  ...Object.fromEntries(NUMBERS.map((name) => [name, ""])),
  rewrites: true,
  use: "schedule",
  steps: "",
};

/** A fault that the form finds by itself, in the field of that name. */
export class FieldError extends Error {
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

export function draftOf(request) {
  const kind = ["source", "einsum", "operator", "model"].find((name) => request[name] != null);
  const draft = { ...BLANK, kind, params: { ...BLANK.params, [kind]: format.params(request.params) } };
  for (const name of [kind, "target", "device", "rewrites", "use", "weights", "precision", ...NUMBERS]) {
    draft[name] = request[name] ?? draft[name];
  }
  draft.state = Object.entries(request.state ?? {}).map((pair) => pair.join("=")).join(" ");
  draft.gradient = request.gradient?.join(" ") ?? "";
  draft.machines = request.machines?.join(" ") ?? "";
  return request.schedule ? { ...draft, steps: scheduleJson(request.schedule) } : draft;
}

export function requestOf(draft) {
  const { kind, target, device, rewrites, use, steps } = draft;
  const request = { params: parseParams(draft.params[kind]), target, rewrites };
  for (const name of NUMBERS) if (draft[name] !== "") request[name] = Number(draft[name]);
  if (device) request.device = device;
  if (wordsIn(draft.machines)) request.machines = wordsIn(draft.machines);
  if (kind === "model") {
    const state = wordsIn(draft.state) && Object.fromEntries(wordsIn(draft.state).map(parsePair));
    return { ...request, state, weights: draft.weights || null, precision: draft.precision || null };
  }
  if (wordsIn(draft.gradient)) request.gradient = wordsIn(draft.gradient);
  if (steps.trim()) request[use] = parseSchedule(steps.trim());
  return { ...request, [kind]: draft[kind] };
}

/** Whether the definition is the user's own work. */
export const isTyped = (source, library) => ![BLANK, ...library.values()].some((known) => known.source === source);

/** The line on which a step of a JSON list begins. */
export function lineOfStep(text, position) {
  let [depth, seen] = [0, 0];
  for (const { 0: token, index } of text.matchAll(/"(?:[^"\\]|\\.)*"|[^\s,:[\]{}"]+|[[\]{}]/g)) {
    if (depth === 1 && token !== "]" && seen++ === position) return text.slice(0, index).split("\n").length;
    depth += "[{".includes(token) - "]}".includes(token);
  }
}

const wordsIn = (text) => text.match(/[^\s,]+/g);

function parsePair(word) {
  if (word.split("=").length !== 2) throw new FieldError("state", `“${word}” is not of the form OUTPUT=INPUT.`);
  return word.split("=");
}

function parseParams(text) {
  const pairs = text
    .replace(/\s*=\s*/g, "=")
    .match(/[^\s,;(]+(\s*\([^)]*\))?|\(/g);
  const params = new Map();
  for (const pair of pairs ?? []) {
    const [, name, digits] = pair.match(/^([^=]+)=([^=]+)$/) ?? [];
    const [value, range] = [Number(digits), parseRange(digits ?? "")];
    if (!Number.isFinite(value) && !range) {
      throw new FieldError("params", `“${pair}” is not of the form NAME=NUMBER or NAME=MIN..MAX.`);
    }
    if (params.has(name)) throw new FieldError("params", `${name} is given twice.`);
    // JavaScript would write 2.0 as 2, and round a large integer; either changes what is computed.
    const isJson = /^-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?$/i.test(digits);
    params.set(name, range ?? (isJson ? (JSON.rawJSON?.(digits) ?? value) : value));
  }
  return Object.fromEntries(params);
}

/** `1..512`, or `1..512 (typical 32 128)`. */
function parseRange(text) {
  const [found, min, max, typical] = text.match(/^(-?\d+)\.\.(-?\d+)(?:\s*\(typical((?:[\s,]+-?\d+)+)\s*\))?$/) ?? [];
  const values = typical && { typical: typical.match(/-?\d+/g).map(Number) };
  return found && { min: Number(min), max: Number(max), ...values };
}

function parseSchedule(text) {
  if (/^\w+$/.test(text)) return text;
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new FieldError("steps", `This is not JSON: ${error.message}`);
  }
}
