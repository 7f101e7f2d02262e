// The form for a new job. It is checked as it is typed, and its draft outlives a reload.
import { Problem } from "../lib/api.js";
import { code } from "../lib/code.js";
import { h, update } from "../lib/dom.js";
import { FieldError, draftOf, requestOf } from "../lib/draft.js";
import { editor } from "../lib/editor.js";
import * as format from "../lib/format.js";
import { navigate } from "../lib/router.js";
import * as ui from "../lib/widgets.js";

const CHECK_DELAY_MS = 500;
const KINDS = { operator: "Library", source: "Definition", einsum: "Einsum" };

/** The request that the address asks for: more of a job, a kernel's schedule, or a library operator. */
async function startingPoint(page, library) {
  const fetched = (kind) => page.query(kind) && page.api.exact(`/${kind}s/${encodeURIComponent(page.query(kind))}`);
  const [job, kernel] = await Promise.all([fetched("job"), fetched("kernel")]);
  if (ui.isModel(job || kernel || {})) {
    throw new Problem({ status: 422, detail: "a model is tuned further by sending its file again" });
  }
  if (job) {
    const { request, threads, device } = job;
    const { params } = request.gradient ? request : job; // a gradient's job keeps only the ranges
    return { ...request, params, threads, device: device?.kind, trials: request.trials || null, schedule: null };
  }
  if (kernel) return { ...kernel, source: kernel.definition, device: kernel.device.kind };
  const { name, params } = library.get(page.query("operator")) ?? library.get("matmul");
  return { operator: name, params };
}

export async function newJob(page) {
  const catalog = [page.api.exact("/operators", { page_size: 1000 }), page.api.all("/targets")];
  const [operators, targets] = await Promise.all(catalog);
  const library = new Map(operators.items.map((operator) => [operator.name, operator]));
  const storageKey = `draft${location.search}`;
  const saved = JSON.parse(sessionStorage.getItem(storageKey));
  const draft = saved ?? draftOf({ target: targets[0].name, ...(await startingPoint(page, library)) });
  const [computation, devices, preview] = [h(".stack"), h("select", { name: "device" }), h("div")];
  const faults = Object.fromEntries(
    ["params", "steps", "other"].map((name) => [name, h("p.fault", { role: "alert" })]),
  );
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

  function showFault(error) {
    if (error && !(error instanceof Problem || error instanceof FieldError)) throw error;
    const atLine = Boolean(source && error?.line);
    source?.mark(atLine && error);
    const place = error?.field ?? (error?.step !== undefined ? "steps" : "other");
    for (const [name, element] of Object.entries(faults)) update(element, !atLine && name === place && error?.message);
    if (place === "steps") advanced.open = true;
    if (error) update(preview);
  }

  async function check() {
    const turn = latest;
    try {
      const definition = await page.api.post("/check", requestOf(draft));
      if (turn !== latest) return;
      showFault(null);
      update(preview, understood(definition));
    } catch (error) {
      if (turn === latest) showFault(error);
    }
  }

  async function submit(event) {
    event.preventDefault();
    clearTimeout(timer);
    latest++;
    idempotencyKey ??= crypto.getRandomValues(new Uint32Array(4)).join("-"); // so that a double click makes one job
    try {
      const job = await page.api.post("/jobs", requestOf(draft), { "Idempotency-Key": idempotencyKey });
      navigate(`/jobs/${job.id}`);
    } catch (error) {
      showFault(error);
      if (source && error.line) source.goTo(error);
      else if (error.field) form.elements[error.field].focus();
      else
        Object.values(faults)
          .find((fault) => fault.textContent)
          ?.scrollIntoView({ block: "nearest" });
    }
  }

  const field = (label, control, hint) => h(".field", h("label", label, control), hint && h("small", hint));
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
    const edit = () =>
      redraw({ kind: "source", source, ...paramsAs("source", draft.params.operator) }, ".editor textarea");
    const picker = control("select", "operator", { oninput }, options([...library.keys()].map((name) => [name])));
    return [
      h(".picker", field("Operator", picker, summary), h("button", { type: "button", onclick: edit }, "Edit a copy")),
      code("the definition", source, "python"),
    ];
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
    const fields = source?.element ?? (kind === "einsum" ? einsum() : operatorFields());
    const oninput = ({ target }) => change(paramsAs(kind, target.value));
    const params = control("input.mono", "params", { value: draft.params[kind], oninput, placeholder: "M=1..512, N=256" });
    const gradient = field("Gradient of", control("input.mono", "gradient"), "Optional: the names of float inputs.");
    computation.replaceChildren(h(".stack", fields), field("Parameters", params), faults.params, gradient, preview);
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

  const kinds = h("div");
  const pickTarget = ({ target }) => (change({ target: target.value, device: "" }), drawDevices());
  const targetOptions = options(
    targets.map(({ name, available }) => [name, available ? name : `${name} (unavailable)`]),
  );
  const uses = options([
    ["schedule", "Time it as it is"],
    ["start", "Search from it"],
  ]);
  const steps = control("textarea.mono", "steps", { rows: draft.steps ? 12 : 4, wrap: "off" });
  const advanced = h(
    "details.card",
    { open: draft.steps !== "" },
    h("summary", h("h2", "Your own schedule")),
    h(
      ".stack",
      field("Steps", steps, "A JSON list of steps, or “naive” or “injective”. Leave it empty to search."),
      faults.steps,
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
    ui.card("Search", null, h(".stack", settings, faults.other, start)),
  );
  drawComputation();
  drawDevices();
  const job = page.query("job");
  const about = job && [
    "Goes on from ",
    ui.jobLink(encodeURIComponent(job), `job ${job}`),
    ": what it measured is reused.",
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
