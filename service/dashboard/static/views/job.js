// One job, live while it runs.
import { PROGRESS_OPTIONS } from "../charts/axes.js";
import { Chart } from "../charts/chart.js";
import { predictionFigure, searchFigure } from "../charts/figures.js";
import { h, update } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { scheduleView } from "../lib/schedule.js";
import { Series, rankCorrelation } from "../lib/series.js";
import { downloadButton } from "../lib/usage.js";
import * as ui from "../lib/widgets.js";
import { failures } from "./job-failures.js";
import { trialDialog } from "./job-trial.js";
import { trialTable } from "./job-trials.js";

const REFRESH_MS = 700;
const STOPPED = {
  trials: "used all its trials",
  seconds: "used all its time",
  exhausted: "no schedules were left",
  converged: "the search converged",
  cancelled: "cancelled",
  single: "one schedule, no search",
};

export async function job(page, id) {
  const path = `/jobs/${encodeURIComponent(id)}`;
  // The job is read before its trials, so that one seen to have ended has them all.
  let job = await page.api.get(path);
  const series = new Series(page.api, job.id);
  await series.extend();

  const summary = h(".stack");
  const [search, prediction] = [new Chart(page, "tall"), new Chart(page)];
  const [accuracy, verdict, leader] = [h("span.muted"), h("span.muted"), h("span.muted")];
  const [causes, steps] = [h("div"), h("div")];
  let described; // the trial whose steps are shown
  const dialog = trialDialog(page, series);
  const trials = trialTable(page, job, series, dialog.open);
  const by = ui.setting(page, "x", "Horizontal axis", PROGRESS_OPTIONS, drawSearch);
  const scale = ui.setting(page, "scale", "Cost axis", { log: "Log", linear: "Linear" }, drawSearch);

  function drawSummary() {
    const cancel = async () => refresh(await page.api.post(`${path}/cancel`));
    update(summary, header(page, job, cancel), figures(job, series), remark(job));
  }

  function drawSearch() {
    if (!series.trials.length) return search.clear(whyNoTrials(job));
    search.draw(searchFigure(series, job.baseline, { by: by.read(), log: scale.read() === "log", open: dialog.open }));
  }

  function drawTrials() {
    drawSearch();
    const predicted = series.trials.filter((trial) => trial.cost > 0 && trial.predicted > 0);
    if (predicted.length) prediction.draw(predictionFigure(predicted, series.unit, dialog.open));
    else prediction.clear("No trial has both a predicted and a measured cost.");
    const correlation = rankCorrelation(
      predicted.map((t) => t.predicted),
      predicted.map((t) => t.cost),
    );
    update(accuracy, predicted.length > 2 && !isNaN(correlation) && `Rank correlation ${correlation.toFixed(2)}`);
    update(causes, failures(series.trials, dialog.open));
    update(verdict, !causes.firstChild && "None: every trial agreed with the reference");
    drawLeader();
    trials.draw();
    details.hidden = !series.trials.length;
  }

  async function drawLeader() {
    const { best } = series;
    if (!best) return update(steps, ui.nothing("No trial has succeeded."));
    if (best === described) return;
    described = best;
    const { schedule } = await page.api.get(`${path}/trials/${best.number}`);
    if (best !== described) return;
    update(leader, `Trial ${best.number}, ${format.cost(best.cost, series.unit)}`);
    update(steps, scheduleView(schedule));
  }

  async function refresh(latest) {
    const before = job;
    const grew = await series.extend();
    if (ui.isLive(job)) job = latest; // a slow reply must not undo a cancellation
    drawSummary();
    if (grew || job.state !== before.state || job.baseline?.cost !== before.baseline?.cost) drawTrials();
    return ui.isLive(job);
  }

  const beside = h(".stack.beside", ui.card("Failures", verdict, causes), ui.card("Fastest trial", leader, steps));
  const details = h(
    ".stack",
    h(".columns", ui.card("Cost model", accuracy, prediction.element), beside),
    trials.element,
  );
  drawSummary();
  drawTrials();
  const chart = ui.card("Search", [by.element, scale.element], search.element);
  page.show(`${job.name}, job ${job.id}`, summary, chart, details, dialog.element);
  if (page.query("trial")) dialog.open(page.query("trial"));
  if (ui.isLive(job)) page.poll(REFRESH_MS, async () => refresh(await page.api.get(path)));
}

function header(page, job, cancel) {
  const link = (href, text) => h("a.button", { href, "data-key": text }, text);
  return ui.heading({
    trail: [h("a", { href: "/" }, "Jobs"), ` / ${job.id} · ${format.placement(job)} · `, ui.when(job.created_at)],
    title: job.name,
    mark: h("span", { role: "status", "aria-label": "State" }, ui.badge(job.state)),
    about: ui.signature(job),
    actions: [
      link(ui.historyAddress(job), "History"),
      ui.isLive(job)
        ? h("button.danger", { onclick: cancel }, "Cancel job")
        : link(`/new?job=${job.id}`, "Tune further"),
      job.kernel_id && link(`/kernels/${job.kernel_id}`, "View kernel"),
      job.kernel_id && downloadButton(page.api, { name: job.name, id: job.kernel_id }),
    ],
  });
}

function figures(job, { trials, best }) {
  const retimed = best && job.kernel_id && job.kernel_id === job.own_kernel_id && job.best.cost !== best.cost;
  const failed = trials.filter((trial) => trial.cost == null).length;
  // A request that gives one ceiling has the other lifted out of sight.
  const binds = (ceiling, other) => !job.request.schedule && (job.request[ceiling] || job.request[other] == null);
  const ceiling = (text) => ui.isLive(job) && h("small", ` of ${text}`);
  return ui.stats([
    [
      "Best",
      format.costOf(job.best),
      job.best && `${retimed ? "on re-timing, " : ""}${format.spread(job.best)}`,
    ],
    ["Speed-up", format.ratio(job.speedup), job.baseline && `over a baseline of ${format.costOf(job.baseline)}`],
    ["Throughput", ui.rate(job.gflops, "FLOP"), `${format.amount(job.flops, "FLOP")} per call`],
    [
      "Trials",
      [format.count(trials.length), binds("trials", "seconds") && ceiling(format.count(job.trials))],
      trials.length > 0 && `${failed ? format.count(failed) : "none"} failed`,
    ],
    [
      "Running time",
      [format.duration(job.seconds_used), binds("seconds", "trials") && ceiling(format.duration(job.seconds))],
      ui.isLive(job) ? ui.progress(job.progress, "Progress") : (STOPPED[job.stopped] ?? job.stopped),
    ],
  ]);
}

function remark({ error, waiting_for, kernel_id, own_kernel_id }) {
  if (error) return ui.notice("bad", error);
  if (waiting_for) return ui.notice("warn", `Waiting for ${waiting_for}.`);
  if (!kernel_id || kernel_id === own_kernel_id) return null;
  const href = `/compare?a=kernel-${kernel_id}&b=kernel-${own_kernel_id}`;
  return ui.notice(
    "plain",
    ui.kernelLink(kernel_id),
    ", from an earlier job, is still the best. ",
    own_kernel_id && h("a", { href }, "Compare it with this job’s own"),
  );
}

function whyNoTrials(job) {
  if (job.state === "queued") return "The job has not started.";
  if (job.state === "running") return job.baseline ? "Building the first candidates…" : "Getting ready to measure…";
  return job.stopped === "single"
    ? "This job took the cost model’s first choice, with no search."
    : "No trial was run.";
}
