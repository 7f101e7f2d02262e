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
  params: { operator: "", source: "M=256, N=256, K=256", einsum: "i=256, j=256, k=256" },
  gradient: "",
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
  const kind = ["source", "einsum", "operator"].find((name) => request[name] != null);
  const draft = { ...BLANK, kind, params: { ...BLANK.params, [kind]: format.params(request.params) } };
  for (const name of [kind, "target", "device", "rewrites", ...NUMBERS]) draft[name] = request[name] ?? draft[name];
  draft.gradient = request.gradient?.join(" ") ?? "";
  return request.schedule ? { ...draft, steps: scheduleJson(request.schedule) } : draft;
}

export function requestOf(draft) {
  const { kind, target, device, rewrites, use, steps } = draft;
  const request = { [kind]: draft[kind], params: parseParams(draft.params[kind]), target, rewrites };
  for (const name of NUMBERS) if (draft[name] !== "") request[name] = Number(draft[name]);
  if (draft.gradient?.trim()) request.gradient = draft.gradient.match(/[^\s,]+/g);
  if (device) request.device = device;
  if (steps.trim()) request[use] = parseSchedule(steps.trim());
  return request;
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
