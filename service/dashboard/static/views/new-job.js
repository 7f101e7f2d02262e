// The form for a new job. It is checked as it is typed, and its draft outlives a reload and Back.
import { Problem, announce, isPassing } from "../lib/api.js";
import { code } from "../lib/code.js";
import { h, toast, update } from "../lib/dom.js";
import { FieldError, draftOf, isTyped, lineOfStep, requestOf } from "../lib/draft.js";
import { editor } from "../lib/editor.js";
import * as format from "../lib/format.js";
import { navigate } from "../lib/router.js";
import { upload } from "../lib/transfers.js";
import * as ui from "../lib/widgets.js";
import { modelFields } from "./new-model.js";

const CHECK_DELAY_MS = 500;
const KINDS = { operator: "Library", source: "Definition", einsum: "Einsum", model: "Model" };
const RETRY_MS = 1500;
const { field } = ui;

const hostOf = (device) => device?.kind.split("@")[0];

/** The request that the address asks for: more of a job, a kernel's schedule, or a library operator. */
async function startingPoint(page, library) {
  const fetched = (kind) => page.query(kind) && page.api.exact(`/${kind}s/${encodeURIComponent(page.query(kind))}`);
  const [job, kernel] = await Promise.all([fetched("job"), fetched("kernel")]);
  if (kernel && ui.isModel(kernel)) throw new Problem({ status: 422, detail: "a model has no schedule of its own" });
  if (job) {
    const { request, threads, device } = job;
    const { params } = request.gradient ? request : job; // a gradient's job keeps only the ranges
    const same = { params, threads, device: hostOf(device), model: ui.isModel(job) ? job.name : null };
    return { ...request, ...same, trials: request.trials || null, schedule: null };
  }
  if (kernel) return { ...kernel, source: kernel.definition, device: hostOf(kernel.device), use: page.query("use") };
  const { name, params } = library.get(page.query("operator")) ?? library.get("matmul");
  return { operator: name, params };
}

export async function newJob(page) {
  const catalog = [page.api.exact("/operators", { page_size: 1000 }), page.api.all("/targets")];
  const [operators, targets] = await Promise.all(catalog);
  const library = new Map(operators.items.map((operator) => [operator.name, operator]));
  const storageKey = `draft ${page.entry}`;
  const saved = JSON.parse(sessionStorage.getItem(storageKey));
  const draft = saved ?? draftOf({ target: targets[0].name, ...(await startingPoint(page, library)) });
  const [computation, devices, preview] = [h(".stack"), h("select", { name: "device" }), h("div")];
  const faults = Object.fromEntries(["computation", "other"].map((name) => [name, h("p.fault", { role: "alert" })]));
  const warnings = h(".stack.tight");
  let source; // the editor, while it is shown
  let idempotencyKey;
  let timer;
  let latest = 0;

  function change(values) {
    Object.assign(draft, values);
    sessionStorage.setItem(storageKey, JSON.stringify(draft));
    idempotencyKey = undefined;
    latest++;
    clearTimeout(timer);
    timer = setTimeout(check, CHECK_DELAY_MS);
  }

  /** Show it beside what caused it, and give a function that takes the user there. */
  function showFault(error) {
    if (error && !(error instanceof Problem || error instanceof FieldError)) throw error;
    const inSteps = error && (error.step !== undefined || ["steps", "schedule", "start"].includes(error.field));
    const inSource = source && error?.line && !error.field;
    const stepFault = inSteps && { line: lineOfStep(draft.steps, error.position), cause: error.message };
    const input = error?.field && form.elements[error.field];
    const isOfComputation = input ? computation.contains(input) : error?.line || (draft.kind === "model" && error?.status === 422);
    const place = error && !inSteps && !inSource && faults[isOfComputation ? "computation" : "other"];
    source?.mark(inSource && error);
    steps.mark(stepFault);
    for (const element of Object.values(faults)) update(element, element === place && (error.cause ?? error.message));
    if (inSteps) advanced.open = true;
    if (error) update(preview);
    return () => {
      if (inSteps) steps.goTo(stepFault);
      else if (inSource) source.goTo(error);
      else input?.focus(), place.scrollIntoView({ block: "nearest" });
    };
  }

  function warn(unavailable) {
    const isTimedOnly = draft.kind !== "model" && draft.steps.trim() && draft.use === "schedule";
    update(
      warnings,
      unavailable && ui.notice("warn", `This job cannot run now: ${unavailable}.`),
      isTimedOnly && ui.notice("plain", "Your own schedule is set, so this job times it and does not search."),
    );
  }

  /** A model is read only when it is sent. */
  async function check() {
    const turn = latest;
    try {
      const request = requestOf(draft);
      const definition = draft.kind === "model" ? null : await page.api.post("/check", request);
      if (turn !== latest) return;
      showFault(null);
      warn(definition?.unavailable);
      update(preview, definition && understood(definition));
    } catch (error) {
      if (turn !== latest) return;
      if (!isPassing(error) || error.status === 500) return warn(), showFault(error);
      announce(error);
      timer = setTimeout(check, RETRY_MS);
    }
  }

  async function submit(event) {
    event.preventDefault();
    clearTimeout(timer);
    latest++;
    idempotencyKey ??= crypto.getRandomValues(new Uint32Array(4)).join("-"); // so that a double click makes one job
    try {
      const [request, headers] = [requestOf(draft), { "Idempotency-Key": idempotencyKey }];
      const job = await (draft.kind === "model"
        ? upload("/models", model.form(request), headers)
        : page.api.post("/jobs", request, headers));
      if (page.signal.aborted) toast(`Job ${job.id} has begun`);
      else navigate(`/jobs/${job.id}`);
    } catch (error) {
      if (page.signal.aborted) throw error;
      showFault(error)();
      if (error.status === 0) timer = setTimeout(check, RETRY_MS); // which takes the message away when the server is back
    }
  }

  const control = (selector, name, attributes, ...children) => {
    const oninput = ({ target }) => change({ [name]: target.type === "checkbox" ? target.checked : target.value });
    return h(selector, { name, value: draft[name], spellcheck: "false", oninput, ...attributes }, children);
  };
  const number = (name, attributes) => control("input", name, { type: "number", ...attributes });
  const options = (pairs) => pairs.map(([value, text = value]) => h("option", { value }, text));
  const paramsAs = (kind, text) => ({ params: { ...draft.params, [kind]: text } });
  const redraw = (values, focused) => (change(values), drawComputation(), form.querySelector(focused).focus());

  function operatorFields() {
    const defaults = (operator) => ({ operator, ...paramsAs("operator", format.params(library.get(operator).params)) });
    if (!library.has(draft.operator)) Object.assign(draft, defaults("matmul"));
    const { summary, source } = library.get(draft.operator);
    const oninput = ({ target }) => {
      change(defaults(target.value));
      form.elements.params.value = draft.params.operator;
      update(computation.firstChild, operatorFields());
    };
    const edit = () => {
      const replaced = isTyped(draft.source, library) ? [draft.source, draft.params.source] : draft.replaced;
      redraw({ kind: "source", source, replaced, ...paramsAs("source", draft.params.operator) }, ".editor textarea");
    };
    const picker = control("select", "operator", { oninput }, options([...library.keys()].map((name) => [name])));
    return [
      h(".picker", field("Operator", picker, summary), h("button", { type: "button", onclick: edit }, "Edit a copy")),
      code("the definition", source, "python"),
    ];
  }

  /** "Edit a copy" sets a typed definition aside, and this changes places with it. */
  function swapButton() {
    const swap = () => {
      const [source, params] = draft.replaced;
      redraw({ source, replaced: [draft.source, draft.params.source], ...paramsAs("source", params) }, ".editor textarea");
    };
    return draft.replaced && h("p", h("button", { type: "button", onclick: swap }, "Restore the previous definition"));
  }

  function drawComputation() {
    const { kind } = draft;
    const typed = (source) => change({ source });
    source =
      kind === "source"
        ? editor({ label: "Definition", value: draft.source, language: "python", oninput: typed })
        : null;
    const einsum = () =>
      field("Subscripts", control("input.mono", "einsum"), "As in NumPy. Give each letter a size below.");
    const fields = source ? [source.element, swapButton()] : { einsum, operator: operatorFields, model: () => model.element }[kind]();
    const oninput = ({ target }) => change(paramsAs(kind, target.value));
    const params = control("input.mono", "params", { value: draft.params[kind], oninput, placeholder: kind === "model" ? "batch=1" : "M=1..512, N=256" });
    const gradient = field("Gradient of", control("input.mono", "gradient"), "Optional: the names of float inputs.");
    const isModel = (advanced.hidden = kind === "model");
    const sizes = isModel
      ? field("Dimensions", params, "A size or a range for each symbolic one, such as batch=1..8, length=128.")
      : field("Parameters", params);
    computation.replaceChildren(h(".stack", fields), sizes, faults.computation, ...(isModel ? [] : [gradient]), preview);
    kinds.replaceChildren(
      ui.segments("Kind of definition", KINDS, kind, (kind) => redraw({ kind }, "[aria-pressed=true]")),
    );
  }

  function drawDevices() {
    const known = targets.find(({ name }) => name === draft.target)?.devices ?? [];
    const kinds = new Map([[draft.device, draft.device], ["", "Any"], ...known.map(({ kind, name }) => [kind, name])]);
    devices.replaceChildren(...options([...kinds]));
    devices.value = draft.device;
    devices.oninput = () => change({ device: devices.value });
  }

  const [kinds, model] = [h("div"), modelFields(control, () => change({}))];
  const pickTarget = ({ target }) => (change({ target: target.value, device: "" }), drawDevices());
  const targetOptions = options(
    targets.map(({ name, available }) => [name, available ? name : `${name} (unavailable)`]),
  );
  const uses = options([
    ["schedule", "Time it as it is"],
    ["start", "Search from it"],
  ]);
  const typedSteps = (steps) => change({ steps });
  const steps = editor({ label: "Steps", name: "steps", value: draft.steps, language: "python", oninput: typedSteps });
  const advanced = h(
    "details.card",
    { open: draft.steps !== "" },
    h("summary", h("h2", "Your own schedule")),
    h(
      ".stack.short",
      h("small", "A JSON list of steps, or “naive” or “injective”. Leave it empty to search."),
      steps.element,
      field("What to do with it", control("select", "use", {}, uses)),
    ),
  );
  const settings = h(
    ".fields",
    field("Seconds", number("seconds", { min: 0, step: "any" })),
    field("Trials", number("trials", { min: 0 })),
    h("small.span", "Ceilings. With neither, 60 seconds and 100 trials; one alone lifts the other."),
    field("Target", control("select", "target", { oninput: pickTarget }, targetOptions)),
    field("Device", devices),
    field("Threads", number("threads", { min: 1, placeholder: "Every core" })),
    field("Seed", number("seed", { min: 0, placeholder: "0" })),
    h(".span", field("Machines", control("input.mono", "machines"), "Optional, for one bundle that serves several: avx2 avx512 neon.")),
    h(
      "label.check.span",
      control("input", "rewrites", { type: "checkbox", checked: draft.rewrites }),
      "Allow inexact rewrites, such as Winograd",
    ),
  );
  const start = h("button.primary.large", { title: "Ctrl+Enter" }, "Start tuning");
  const form = h(
    "form.columns.uneven",
    {
      onsubmit: submit,
      onkeydown: (event) => void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && start.click()),
    },
    h(".stack", ui.card("Computation", kinds, computation), advanced),
    ui.card("Search", null, h(".stack", settings, warnings, faults.other, start)),
  );
  drawComputation();
  drawDevices();
  const job = page.query("job");
  const about = job && [
    "Goes on from ",
    ui.jobLink(encodeURIComponent(job), `job ${job}`),
    `: what it measured is reused.${draft.kind === "model" ? " Choose its file again." : ""}`,
  ];
  page.show("New job", ui.heading({ title: job ? "Tune further" : "New job", about }), form);
  check();
}

const understood = (definition) =>
  h(
    ".understood",
    ui.signature(definition),
    ui.muted(
      `${format.amount(definition.flops, "FLOP")} and at least ${format.amount(definition.bytes_moved, "B")} per call`,
    ),
    h(
      "details",
      h("summary", "Stages and loops"),
      code("the stages", definition.stages, "python", { numbered: false }),
    ),
  );
