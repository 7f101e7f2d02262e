// One job, live while it runs. For a model, the charts and trials are those of one of its kernels.
import { PROGRESS_OPTIONS } from "../charts/axes.js";
import { Chart } from "../charts/chart.js";
import { predictionFigure, searchFigure, sizeFigure } from "../charts/figures.js";
import { h, update } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { scheduleView } from "../lib/schedule.js";
import { Series, rankCorrelation } from "../lib/series.js";
import * as ui from "../lib/widgets.js";
import { failures } from "./job-failures.js";
import { machineTable } from "./job-machines.js";
import { chosenPart, partTable } from "./job-parts.js";
import { jobNotes, jobSummary } from "./job-summary.js";
import { trialDialog } from "./job-trial.js";
import { trialTable } from "./job-trials.js";

const REFRESH_MS = 700;

export async function job(page, id) {
  const path = `/jobs/${encodeURIComponent(id)}`;
  // The job is read before its trials, so that one seen to have ended has them all.
  let job = await page.api.get(path);
  let part = job.parts && chosenPart(page, job.parts);
  const series = new Series(page.api, job.id, job.parts?.indexOf(part));
  await series.extend();

  const summary = h(".stack");
  const [search, prediction, bySize] = [new Chart(page, "tall"), new Chart(page), new Chart(page)];
  const [accuracy, verdict, leader] = [h("span.muted"), h("span.muted"), h("span.muted")];
  const [causes, steps] = [h("div"), h("div")];
  let described; // the address of the steps that are shown
  const dialog = trialDialog(page, series);
  const trials = trialTable(page, () => ({ job, part }), series, dialog.open);
  const by = ui.setting(page, "x", "Horizontal axis", PROGRESS_OPTIONS, drawSearch);
  const scale = ui.setting(page, "scale", "Cost axis", { log: "Log", linear: "Linear" }, drawSearch);

  function drawSummary() {
    const cancel = async () => refresh(await page.api.post(`${path}/cancel`));
    const members = job.machines ? machineTable(job) : part && partTable(page, job, part, drawSummary);
    update(summary, jobSummary(job, series, cancel), members, jobNotes(job));
    if (job.best?.curve) bySize.draw(sizeFigure(job.best, job.baseline));
    else bySize.clear("No kernel has been timed over the whole range yet.");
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
    if (part) ui.retitle(chart, `Search for ${part.name}`), ui.retitle(trials.element, `Trials of ${part.name}`);
    details.hidden = !series.trials.length;
  }

  /** That of the kernel which the job delivers, or until it has one that of its fastest trial. */
  async function drawLeader() {
    const kernel = (part ?? job).kernel_id;
    const source = kernel ? `/kernels/${kernel}` : series.best && `${path}/trials/${series.best.number}`;
    if (!source) return update(steps, ui.nothing("No trial has succeeded."));
    update(leader, kernel ? origin(kernel, series.delivered) : `Trial ${series.best.number}, the fastest so far`);
    if (source === described) return;
    described = source;
    const { schedule } = await page.api.get(source).catch((error) => ((described = null), Promise.reject(error)));
    if (source === described) update(steps, scheduleView(schedule));
  }

  async function refresh(latest) {
    const before = job;
    const next = latest.parts && (dialog.element.open ? latest.parts[series.part] : chosenPart(page, latest.parts, part));
    const position = latest.parts?.indexOf(next);
    const turns = position !== series.part;
    if (turns) series.turnTo(position);
    const grew = await series.extend();
    if (ui.isLive(job)) [job, part] = [latest, next]; // a slow reply must not undo a cancellation
    drawSummary();
    if (grew || turns || job.state !== before.state || job.baseline?.cost !== before.baseline?.cost) drawTrials();
    return ui.isLive(job);
  }

  const beside = h(".stack.beside", ui.card("Failures", verdict, causes), ui.card("Best schedule", leader, steps));
  const details = h(
    ".stack",
    h(".columns", ui.card("Cost model", accuracy, prediction.element), beside),
    trials.element,
  );
  const chart = ui.card("Search", [by.element, scale.element], search.element);
  drawSummary();
  drawTrials();
  const sizes = job.sizes.length > 0 && ui.card("Cost against size", null, bySize.element);
  page.show(`${job.name}, job ${job.id}`, summary, sizes, !job.machines && chart, details, dialog.element);
  if (page.query("trial")) dialog.open(page.query("trial"));
  if (ui.isLive(job)) page.poll(REFRESH_MS, async () => refresh(await page.api.get(path)));
}

const origin = (kernel, numbers) =>
  `Kernel ${kernel}, from ${numbers.length ? `trial${numbers.length > 1 ? "s" : ""} ${numbers.join(", ")}` : "none of these trials"}`;

function whyNoTrials(job) {
  if (job.state === "queued") return "The job has not started.";
  if (job.parts && job.trials) return `This kernel has ${ui.isLive(job) ? "not had a turn yet" : "had no turn"}.`;
  if (job.state === "running") return job.baseline ? "Building the first candidates…" : "Getting ready to measure…";
  return job.stopped === "single"
    ? "This job took the cost model’s first choice, with no search."
    : "No trial was run.";
}
