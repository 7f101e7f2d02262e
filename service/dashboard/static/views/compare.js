// Two schedules side by side. Each is named in the query, as kernel-ID or trial-JOB-NUMBER.
import { Problem } from "../lib/api.js";
import { inline } from "../lib/code.js";
import { h, update } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { align, scheduleText } from "../lib/schedule.js";
import { Series } from "../lib/series.js";
import * as ui from "../lib/widgets.js";

const SIDES = ["a", "b"];
const MOST_TRIALS = 50; // of one job, in the pickers

const fromKernel = (kernel) => ({
  ...kernel,
  reference: `kernel-${kernel.id}`,
  title: `Kernel ${kernel.id}`,
  href: `/kernels/${kernel.id}`,
});
const optionFor = (side) => [
  side.reference,
  `${side.title}: ${side.name}, ${side.part == null ? `${format.shapes(side)}, ` : ""}${format.costOf(side)}`,
];

async function load(api, reference) {
  if (!reference) return null;
  const [, kernelId, jobId, number] = reference.match(/^(?:kernel-(\d+)|trial-(\d+)-(\d+))$/) ?? [];
  if (kernelId) return fromKernel(await api.get(`/kernels/${kernelId}`));
  if (!jobId) throw new Problem({ status: 404, detail: `${reference} names neither a kernel nor a trial` });
  const [job, trial] = await Promise.all([api.get(`/jobs/${jobId}`), api.get(`/jobs/${jobId}/trials/${number}`)]);
  return {
    ...job,
    ...trial,
    job_id: jobId,
    reference,
    title: `Trial ${number} of job ${jobId}`,
    href: `/jobs/${jobId}?trial=${number}`,
  };
}

/** The side itself, other kernels of its computation, and the fastest trials of the job that it came from. */
async function optionsBeside(api, side) {
  const kernels = side.computation ? (await api.get("/kernels", { computation: side.computation })).items : [];
  const options = [side, ...kernels.map(fromKernel)].map(optionFor);
  if (!side.job_id || (ui.isModel(side) && side.part == null)) return options;
  const job = await api.get(`/jobs/${side.job_id}`);
  const part = side.part ?? job.parts?.findIndex(({ kernel_id }) => kernel_id === side.id);
  if (part < 0) return options;
  const series = new Series(api, job.id, part);
  await series.extend();
  const fastest = series.trials.filter(({ cost }) => cost != null).sort((a, b) => a.cost - b.cost);
  const option = ({ number, cost }) => [
    `trial-${job.id}-${number}`,
    `Trial ${number} of job ${job.id}: ${side.name}, ${format.cost(cost, series.unit)}`,
  ];
  return [...options, ...fastest.slice(0, MOST_TRIALS).map(option)];
}

export async function compare(page) {
  const recent = (await page.api.get("/kernels")).items.map(fromKernel).map(optionFor);
  const options = new Map(); // it only grows at its end, so that the arrow keys can walk through it
  const [pickers, result] = [h(".columns"), h(".stack")];
  let latest = 0;

  async function draw() {
    const turn = ++latest;
    const sides = await Promise.all(SIDES.map((name) => load(page.api, page.query(name))));
    const related = await Promise.all(sides.filter(Boolean).map((side) => optionsBeside(page.api, side)));
    const isKernel = (side) => side?.reference.startsWith("kernel") && !ui.isModel(side);
    const loops =
      sides.every(isKernel) && (await Promise.all(sides.map(({ id }) => page.api.text(`/kernels/${id}/loops`))));
    if (turn !== latest) return;
    for (const [reference, text] of [...related.flat(), ...recent]) options.set(reference, options.get(reference) ?? text);
    update(
      pickers,
      sides.map((side, i) => picker(SIDES[i], side, [["", "Choose a kernel or a trial"], ...options])),
    );
    if (!sides.every(Boolean))
      return update(result, h(".card", ui.nothing("Choose two kernels to see how they differ.")));
    update(
      result,
      verdict(...sides),
      difference(
        "Schedule",
        sides,
        sides.map(({ schedule }) => scheduleText(schedule)),
      ),
      loops && difference("Loop nest", sides, loops),
    );
  }

  const picker = (name, side, options) =>
    h(
      ".card.stack.tight.side",
      ui.select(name === "a" ? "Left" : "Right", options, side?.reference, (value) => {
        page.remember({ [name]: value });
        draw();
      }),
      side && h("p.value", side.cost == null ? format.words(side.state) : format.costOf(side)),
      side && h("p.muted", h("a", { href: side.href }, side.title), ` · ${format.placement(side)}`),
    );

  await draw();
  page.show("Compare", ui.heading({ title: "Compare schedules" }), pickers, result);
}

function verdict(a, b) {
  if (!a.computation || a.computation !== b.computation)
    return ui.notice("warn", "These compute different things, so their costs do not compare.");
  if (JSON.stringify(a.box ?? null) !== JSON.stringify(b.box ?? null))
    return ui.notice("warn", "These were timed at different sizes, so their costs do not compare.");
  if (!a.cost || !b.cost) return null;
  if (a.unit !== b.unit)
    return ui.notice("warn", `One cost is in ${a.unit} and the other in ${b.unit}, so they do not compare.`);
  const [fast, slow] = a.cost <= b.cost ? [a, b] : [b, a];
  const ratio = slow.cost / fast.cost;
  const [timed, times] = [a.unit === "seconds", format.ratio(ratio)];
  return ui.notice(
    "plain",
    h("b", `${fast.title} ${timed ? `is ${times} as fast` : `takes ${times} fewer packets`}.`),
    timed && ratio - 1 <= Math.max(a.spread, b.spread) && " That is within the spread of the timings.",
    (a.device?.kind !== b.device?.kind || a.threads !== b.threads) && " They differ in device or threads.",
  );
}

function difference(title, sides, texts) {
  const [a, b] = texts.map((text) => (text ? text.trimEnd().split("\n") : []));
  const pairs = align(a, b);
  const cell = (lines, at, other, style) => [
    h("td.gutter", at === undefined ? "" : at + 1),
    h(
      "td",
      { class: at === undefined ? "absent" : lines[at] !== other && style },
      at !== undefined && hanging(lines[at], other),
    ),
  ];
  const row = ([i, j]) => h("tr", cell(a, i, b[j], "left"), cell(b, j, a[i], "right"));
  const changed = pairs.filter(([i, j]) => a[i] !== b[j]).length;
  const head = h(
    "tr",
    sides.map((side) => [h("td.gutter"), h("th", { scope: "col" }, side.title)]),
  );
  return ui.card(
    title,
    ui.muted(
      changed ? `${changed} of ${format.plural(pairs.length, "line")} differ${changed === 1 ? "s" : ""}` : "The same",
    ),
    h(
      ".scroll",
      { tabindex: 0 },
      h("table.diff.code", { "aria-label": title }, h("thead", head), h("tbody", pairs.map(row))),
    ),
  );
}

/** A line that wraps keeps its indent, which is halved to fit. */
function hanging(line, other) {
  const text = line.trimStart();
  return h(
    ".hanging",
    h("span", " ".repeat((line.length - text.length) / 2)),
    h("span", marked(text, other?.trimStart())),
  );
}

/** Where two lines are nearly the same, mark the words that differ. */
function marked(line, other = line) {
  const [mine, theirs] = [line, other].map((text) => text.match(/\s+|[\w.']+|./g) ?? []);
  if (line === other || mine.length > 200) return inline(line, "python");
  const kept = new Set(align(mine, theirs).flatMap(([i, j]) => (mine[i] === theirs[j] ? [i] : [])));
  if (kept.size < 0.7 * Math.max(mine.length, theirs.length)) return inline(line, "python");
  const coloured = (word, i) =>
    mine[i + 1] === "(" && /^\w/.test(word) ? h("span.call", word) : inline(word, "python");
  return mine.map((word, i) => (kept.has(i) || !word.trim() ? coloured(word, i) : h("mark", word)));
}
