// The table of a job's trials. It is sorted and filtered here, and only one page of it is ever in the document.
import { csv } from "../lib/csv.js";
import { h, saveFile, update } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, card, isLive, nothing, pager, setting, table } from "../lib/widgets.js";

const PAGE_SIZE = 15;
const EXPORTED = ["number", "state", "cost", "predicted", "unit", "spread", "seconds", "error", "schedule"];
const FILTERS = { all: () => true, succeeded: (trial) => trial.cost != null, failed: (trial) => trial.cost == null };

/** `now()` gives the job, and for a model the `part` whose trials these are. */
export function trialTable(page, now, series, open) {
  const [body, { job }] = [h("div"), now()];
  // The trial that was fastest once may lose when the best are timed again side by side.
  const state = (trial) => {
    if (series.delivered.includes(trial.number)) return "best";
    return isLive(now().job) && trial === series.bestBeside(trial) ? "fastest_so_far" : trial.state;
  };
  const cost = (value) => format.cost(value, series.unit);
  const columns = [
    {
      title: "Trial",
      sort: "number",
      cell: ({ number }) => h("button.link", { "aria-label": `Trial ${number}`, onclick: () => open(number) }, number),
    },
    { title: "State", sort: "state", cell: (trial) => badge(state(trial)) },
    ...(job.sizes.length ? [{ title: "Serves", sort: "region", cell: (trial) => trial.region || "all sizes" }] : []),
    { title: "Cost", sort: "cost", style: "number strong", cell: (trial) => cost(trial.cost) },
    { title: "Over fastest", style: "number wide", cell: (t) => format.ratio(t.cost && t.cost / series.bestBeside(t).cost) },
    { title: "Predicted", sort: "predicted", style: "number", cell: (trial) => cost(trial.predicted) },
    { title: "Spread", sort: "spread", style: "number wide", cell: (trial) => format.percent(trial.spread) },
    { title: "Ended after", sort: "seconds", style: "number wide", cell: (trial) => format.duration(trial.seconds) },
  ];
  const change = (query) => (page.remember({ page: null, ...query }), draw());
  const labels = { all: "All", succeeded: "Succeeded", failed: "Failed" };
  const shown = setting(page, "show", "Trials shown", labels, () => change({}));

  function sorting() {
    const asked = page.query("sort") ?? "";
    const by = columns.find(({ sort }) => sort === asked.replace(/^-/, ""))?.sort ?? "cost";
    const descending = asked.startsWith("-");
    return { by, descending, change: (next) => change({ sort: next === by && !descending ? `-${next}` : next }) };
  }

  /** Trials without the value come last, whichever the direction. */
  function rows() {
    const { by, descending } = sorting();
    const sign = descending ? -1 : 1;
    const order = (a, b) => (a == null) - (b == null) || sign * ((a > b) - (a < b));
    return series.trials.filter(FILTERS[shown.read()]).sort((a, b) => order(a[by], b[by]));
  }

  function draw() {
    const all = rows();
    if (!all.length) return update(body, nothing("No such trials."));
    const pages = Math.ceil(all.length / PAGE_SIZE);
    const current = Math.min(Math.max(parseInt(page.query("page")) || 1, 1), pages);
    const first = (current - 1) * PAGE_SIZE;
    const visible = all.slice(first, first + PAGE_SIZE);
    update(
      body,
      table("Trials", columns, visible, { key: (trial) => trial.number, sorting: sorting() }),
      pager(
        `${format.count(first + 1)}–${format.count(first + visible.length)} of ${format.count(all.length)}`,
        ["Previous", current > 1, () => change({ page: current - 1 })],
        ["Next", current < pages, () => change({ page: current + 1 })],
      ),
    );
  }

  async function save() {
    const [listed, kernel] = [rows(), now().part?.name];
    const schedules = new Map((await page.api.all(`/jobs/${job.id}/trials`)).map((t) => [t.number, t.schedule]));
    const full = (trial) => ({ ...trial, kernel, unit: series.unit, schedule: JSON.stringify(schedules.get(trial.number)) });
    const fields = [...EXPORTED, ...(job.sizes.length ? ["region"] : []), ...(kernel ? ["kernel"] : [])];
    const lines = listed.map(full).map((trial) => fields.map((field) => trial[field]));
    saveFile(csv([fields, ...lines]), `job-${job.id}${kernel ? `-${kernel}` : ""}-trials.csv`);
  }

  return { element: card("Trials", [shown.element, h("button", { onclick: save }, "Export CSV")], body), draw };
}
