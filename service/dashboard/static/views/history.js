// One operator's jobs at one set of shapes: its best kernel over time on each device, and searches overlaid.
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
const RISE =
  "A gain below 1 is a kernel that beat the one before it side by side, at a time when the device ran slower.";

export async function history(page, name) {
  const named = (await page.api.get("/jobs", { name, page_size: 1000 })).items;
  if (!named.length) throw new Problem({ status: 404, detail: `no job has tuned an operator named ${name}` });
  const computation = page.query("computation") ?? named[0].computation;
  const [progressCharts, overlayCharts] = [chartPerUnit(page), chartPerUnit(page)];
  const [listed, tools] = [h("div"), h(".actions")];
  const by = ui.setting(page, "x", "Horizontal axis", PROGRESS_OPTIONS, drawOverlay);
  const series = new Map();
  let runs = [];

  function chosen() {
    const ids = page.query("jobs")?.split(",");
    if (ids) return runs.filter(({ job }) => ids.includes(job.id)).slice(0, COLOURS.length);
    if (ui.isModel(runs[0].job)) return [];
    return runs.filter(({ job }) => job.trials_done > 1).slice(-OVERLAID_AT_FIRST);
  }

  function toggle(id) {
    const ids = new Set(chosen().map(({ job }) => job.id));
    if (!ids.delete(id)) ids.add(id);
    page.remember({ jobs: [...ids].join(",") || "none" });
    drawOverlay();
  }

  async function drawOverlay() {
    update(listed, runTable(runs, chosen(), toggle), runs.some(({ gain }) => gain < 1) && h("p.muted", RISE));
    update(tools, compareLink(chosen()));
    if (ui.isModel(runs[0].job)) return; // its trials are of many kernels, and make no one curve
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
    const jobs = (await page.api.get("/jobs", { computation, page_size: 1000 })).items.reverse();
    if (!jobs.length) throw new Problem({ status: 404, detail: "no job has tuned this computation" });
    const state = JSON.stringify(jobs.map((job) => [job.id, job.state, job.trials_done]));
    if (state === seen) return;
    seen = state;
    runs = runsOf(jobs, (await page.api.get("/kernels", { computation, page_size: 1000 })).items);
    const lines = [
      ...Map.groupBy(
        runs.filter((run) => run.standing),
        ({ job }) => job.key,
      ).values(),
    ].map((runs, i) => ({
      name: format.placement(runs[0].job),
      colour: COLOURS[i % COLOURS.length],
      runs,
    }));
    const figure = (members, unit) => historyFigure(members, unit, (id) => navigate(`/jobs/${id}`));
    progressCharts.draw(
      Map.groupBy(lines, ({ runs }) => runs[0].job.best.unit),
      figure,
      "No job has a kernel yet.",
    );
    await drawOverlay();
  }

  await refresh();
  const { job: latest } = runs.findLast((run) => run.standing) ?? runs.at(-1);
  const variants = new Map([latest, ...named].map((job) => [job.computation, variantName(job)]));
  const pick = (computation) => navigate(ui.historyAddress({ name, computation }));
  const best = ui.card(`Best ${ui.noun(latest)}, job by job`, ui.muted("Dots are each job’s own"), progressCharts.element);
  page.show(
    `${name}, history`,
    ui.heading({
      trail: [h("a", { href: "/history" }, "History"), ` / ${format.plural(variants.size, "variant")}`],
      title: name,
      about: ui.signature(latest),
      actions: [
        variants.size > 1 && ui.select("Variant", [...variants], computation, pick),
        !ui.isModel(latest) && h("a.button", { href: `/new?job=${latest.id}` }, "Tune further"),
      ],
    }),
    ui.isModel(latest) ? best : h(".columns", best, ui.card("Searches overlaid", by.element, overlayCharts.element)),
    ui.card("Jobs", tools, listed),
  );
  page.poll(3000, refresh);
}

const variantName = (job) => format.params(job.params) || format.shapes(job);

/** Each job with its own kernel, the cost of the best known for its key once it ended, and its gain on the one before. */
function runsOf(jobs, kernels) {
  const byId = new Map(kernels.map((kernel) => [kernel.id, kernel]));
  const standings = new Map();
  return jobs.map((job) => {
    if (!job.kernel_id) return { job };
    const before = standings.get(job.key);
    // A finished search answers with its key's best; any other job may answer with a slower kernel.
    const searched = job.state === "succeeded" && job.stopped !== "single";
    const standing = searched ? job.best.cost : Math.min(job.best.cost, before ?? Infinity);
    standings.set(job.key, standing);
    return { job, own: byId.get(job.own_kernel_id), standing, gain: before && before / standing };
  });
}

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
  const columns = [
    { title: "Job", cell: (run) => h("span.check", tick(run), ui.jobLink(run.job.id)) },
    { title: "Device", style: "wide", cell: ({ job }) => format.placement(job) },
    { title: "State", style: "wide", cell: ({ job }) => ui.badge(job.state) },
    { title: "Trials", style: "number wide", cell: ({ job }) => format.count(job.trials_done) },
    {
      title: "Own kernel",
      style: "number",
      cell: ({ own }) => (own ? ui.kernelLink(own.id, format.costOf(own)) : format.NONE),
    },
    { title: "Best known", style: "number strong", cell: ({ job, standing }) => format.cost(standing, job.best?.unit) },
    { title: "Gain", style: "number", cell: ({ gain }) => format.ratio(gain === 1 ? null : gain) },
    { title: "Submitted", style: "number wide", cell: ({ job }) => ui.muted(ui.when(job.created_at)) },
  ];
  return ui.table("Jobs", columns, runs.toReversed(), { key: ({ job }) => job.id });
}
