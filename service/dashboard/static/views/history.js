// One operator at one set of shapes: each change of its best kernel on each device, and its searches overlaid.
import { PROGRESS_OPTIONS } from "../charts/axes.js";
import { Chart } from "../charts/chart.js";
import { historyFigure, overlayFigure } from "../charts/figures.js";
import { Problem } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { navigate } from "../lib/router.js";
import { Series } from "../lib/series.js";
import * as ui from "../lib/widgets.js";

const COLOURS = Array.from({ length: 8 }, (_, i) => `series-${i + 1}`);
const OVERLAID_AT_FIRST = 4;
const RISE = "A cost rises only where a kernel beat the one before it side by side, while the device ran slower.";

export async function history(page, name) {
  const both = (query) =>
    Promise.all(["/jobs", "/kernels"].map(async (path) => (await page.api.get(path, { ...query, page_size: 1000 })).items));
  const named = (await both({ name })).flat();
  const computation = page.query("computation") ?? named[0]?.computation;
  if (!computation) throw new Problem({ status: 404, detail: `no job or kernel is named ${name}` });
  const [progressCharts, overlayCharts] = [chartPerUnit(page), chartPerUnit(page)];
  const [listed, tools] = [h("div"), h(".actions")];
  const by = ui.setting(page, "x", "Horizontal axis", PROGRESS_OPTIONS, drawOverlay);
  const series = new Map();
  let [runs, changes, latest] = [[], []];

  function chosen() {
    const ids = page.query("jobs")?.split(",");
    if (ids) return runs.filter(({ job }) => ids.includes(job?.id)).slice(0, COLOURS.length);
    if (ui.isModel(latest)) return [];
    return runs.filter(({ job }) => job?.trials_done > 1).slice(-OVERLAID_AT_FIRST);
  }

  function toggle(id) {
    const ids = new Set(chosen().map(({ job }) => job.id));
    if (!ids.delete(id)) ids.add(id);
    page.remember({ jobs: [...ids].join(",") || "none" });
    drawOverlay();
  }

  async function drawOverlay() {
    update(listed, runTable(runs, chosen(), toggle), rises(changes) && h("p.muted", RISE));
    update(tools, compareLink(chosen()));
    if (ui.isModel(latest)) return; // its trials are of many kernels, and make no one curve
    await Promise.all(
      chosen().map(({ job }) => {
        if (!series.has(job.id)) series.set(job.id, new Series(page.api, job.id));
        return series.get(job.id).trials.length < job.trials_done && series.get(job.id).extend();
      }),
    );
    const curves = chosen()
      .map(({ job }, i) => ({ name: `Job ${job.id}`, colour: COLOURS[i], series: series.get(job.id) }))
      .filter(({ series }) => series?.best);
    const figure = (members, unit) => overlayFigure(members, unit, by.read());
    overlayCharts.draw(
      Map.groupBy(curves, ({ series }) => series.unit),
      figure,
      "Tick jobs below to overlay them.",
    );
  }

  let seen;
  async function refresh() {
    const [[jobs, kernels], bests] = await Promise.all([both({ computation }), page.api.all("/bests", { computation })]);
    latest = jobs.find((job) => job.kernel_id) ?? jobs[0] ?? kernels[0];
    if (!latest) throw new Problem({ status: 404, detail: "no job or kernel has this computation" });
    const state = JSON.stringify([bests, jobs.map((job) => [job.id, job.state, job.trials_done])]);
    if (state === seen) return;
    [seen, changes, runs] = [state, bests, runsOf(jobs, kernels, bests)];
    const timed = changes.filter(({ best }) => best.cost > 0);
    const lines = [...Map.groupBy(timed, ({ key }) => key).values()].map((changes, i) => ({
      name: format.placement(changes[0]),
      colour: COLOURS[i % COLOURS.length],
      changes,
    }));
    const open = ({ job_id, kernel_id }) => (job_id || kernel_id) && navigate(job_id ? `/jobs/${job_id}` : `/kernels/${kernel_id}`);
    progressCharts.draw(
      Map.groupBy(lines, ({ changes }) => changes[0].best.unit),
      (members, unit) => historyFigure(members, unit, open),
      "No job has a kernel yet.",
    );
    await drawOverlay();
  }

  await refresh();
  const variants = new Map([...named, latest].map((record) => [record.computation, variantName(record)]));
  const further = latest.request ? `/new?job=${latest.id}` : !ui.isModel(latest) && `/new?kernel=${latest.id}&use=start`;
  const pick = (computation) => navigate(ui.historyAddress({ name, computation }));
  const best = ui.card(`Best ${ui.noun(latest)}, job by job`, ui.muted("Each dot is a new best"), progressCharts.element);
  page.show(
    `${name}, history`,
    ui.heading({
      trail: [h("a", { href: "/history" }, "History"), ` / ${format.plural(variants.size, "variant")}`],
      title: name,
      about: ui.signature(latest),
      actions: [
        variants.size > 1 && ui.select("Variant", [...variants], computation, pick),
        further && h("a.button", { href: further }, "Tune further"),
      ],
    }),
    ui.isModel(latest) ? best : h(".columns", best, ui.card("Searches overlaid", by.element, overlayCharts.element)),
    ui.card("Jobs", tools, listed),
  );
  page.poll(3000, refresh);
}

const variantName = (job) => format.params(job.params) || format.shapes(job);

/** Oldest first: each job with its own kernel and the change that it made, and each change that none of them made. */
function runsOf(jobs, kernels, changes) {
  const kernel = (id) => kernels.find((each) => each.id === id);
  const changeBy = (job) => changes.find((change) => change.job_id === job.id);
  const ofJobs = jobs.map((job) => ({ job, own: kernel(job.own_kernel_id), change: changeBy(job) }));
  const others = changes.filter((change) => !ofJobs.some((run) => run.change === change));
  const runs = [...ofJobs.reverse(), ...others.map((change) => ({ change, own: kernel(change.kernel_id) }))];
  return runs.sort((a, b) => new Date((a.job ?? a.change).created_at) - new Date((b.job ?? b.change).created_at));
}

const rises = (changes) =>
  changes.some(({ key, best }, i) => changes.slice(0, i).findLast((each) => each.key === key)?.best.cost < best.cost);

/** Costs in different units get charts of their own. */
function chartPerUnit(page) {
  const element = h(".stack");
  const charts = new Map();
  function draw(groups, figure, otherwise) {
    for (const [unit, members] of groups) {
      if (!charts.has(unit)) charts.set(unit, new Chart(page));
      charts.get(unit).draw(figure(members, unit));
    }
    const wanted = groups.size ? [...groups.keys()].map((unit) => charts.get(unit).element) : [ui.nothing(otherwise)];
    if (wanted.length !== element.children.length || wanted.some((child, i) => child !== element.children[i])) {
      element.replaceChildren(...wanted);
    }
  }
  return { element, draw };
}

function compareLink(chosen) {
  const kernels = chosen.map(({ own }) => own).filter(Boolean);
  if (kernels.length !== 2) return ui.muted("Tick exactly two to compare their schedules");
  return h("a.button", { href: `/compare?a=kernel-${kernels[0].id}&b=kernel-${kernels[1].id}` }, "Compare schedules");
}

function runTable(runs, chosen, toggle) {
  const tick = (run) => {
    const place = chosen.indexOf(run);
    return h("input", {
      type: "checkbox",
      "aria-label": `Overlay job ${run.job.id}`,
      checked: place >= 0,
      disabled: place < 0 && chosen.length === COLOURS.length,
      colour: COLOURS[place],
      onchange: () => toggle(run.job.id),
    });
  };
  const maker = ({ job_id }) => (job_id ? ui.jobLink(job_id) : ui.muted("A deleted job"));
  const columns = [
    { title: "Job", cell: (run) => (run.job ? h("span.check", tick(run), ui.jobLink(run.job.id)) : maker(run.change)) },
    { title: "Device", style: "wide", cell: ({ job, change }) => format.placement(job ?? change) },
    { title: "State", style: "wide", cell: ({ job }) => job && ui.badge(job.state) },
    { title: "Trials", style: "number wide", cell: ({ job }) => job && format.count(job.trials_done) },
    {
      title: "Own kernel",
      style: "number",
      cell: ({ own }) => (own ? ui.kernelLink(own.id, format.costOf(own)) : format.NONE),
    },
    { title: "New best", style: "number strong", cell: ({ change }) => format.costOf(change?.best) },
    { title: "Gain", style: "number", cell: ({ change }) => format.ratio(change?.gain) },
    { title: "When", style: "number wide", cell: ({ job, change }) => ui.muted(ui.when((job ?? change).created_at)) },
  ];
  return ui.table("Jobs", columns, runs.toReversed(), { key: ({ job, change }) => job?.id ?? `change ${change.id}` });
}
