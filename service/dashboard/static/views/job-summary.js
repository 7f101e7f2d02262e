// The head of a job's page: what it is, what can be done with it, and its figures.
import { approximateNotice } from "../lib/approximate.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { remarksCard } from "../lib/remarks.js";
import { downloadButton } from "../lib/usage.js";
import * as ui from "../lib/widgets.js";

const STOPPED = {
  trials: "used all its trials",
  seconds: "used all its time",
  exhausted: "no schedules were left",
  converged: "the search converged",
  cancelled: "cancelled",
  single: "one schedule, no search",
};

export const jobSummary = (job, series, cancel) => [header(job, cancel), figures(job, series), remark(job)];

export const jobNotes = (job) => [approximateNotice(job), roundingNotice(job), remarksCard(job.remarks)];

function roundingNotice({ rounding_errors }) {
  const moved = ({ output, relative }) => `${output} by ${format.percent(relative)} of its size`;
  return rounding_errors?.length > 0 && ui.notice("warn", `Rounding moves ${rounding_errors.map(moved).join(", ")}.`);
}

function header(job, cancel) {
  const link = (href, text) => h("a.button", { href, "data-key": text }, text);
  const parent = job.parent_id && [" · for ", ui.jobLink(job.parent_id, `job ${job.parent_id}`)];
  return ui.heading({
    trail: [h("a", { href: "/" }, "Jobs"), ` / ${job.id} · ${format.placement(job)} · `, ui.when(job.created_at), parent],
    title: job.name,
    mark: h("span", { role: "status", "aria-label": "State" }, ui.badge(job.state)),
    about: ui.signature(job),
    actions: [
      link(ui.historyAddress(job), "History"),
      ui.isLive(job)
        ? h("button.danger", { onclick: cancel }, "Cancel job")
        : link(`/new?job=${job.id}`, "Tune further"),
      job.kernel_id && link(`/kernels/${job.kernel_id}`, `View ${ui.noun(job)}`),
      job.kernel_id && downloadButton(`/jobs/${job.id}`, { ...job, id: job.kernel_id }),
    ],
  });
}

/** For a model, `trials` are those of only one of its kernels. */
function figures(job, { trials, best }) {
  const isOperator = !ui.isModel(job);
  const retimed = isOperator && best && !job.sizes.length && job.kernel_id && job.kernel_id === job.own_kernel_id && job.best.cost !== best.cost;
  const failed = trials.filter((trial) => trial.cost == null).length;
  const ofMachines = job.machines?.reduce((sum, machine) => sum + machine.trials_done, 0);
  const done = ofMachines ?? (isOperator ? trials.length : job.trials_done);
  // A request that gives one ceiling has the other lifted out of sight.
  const binds = (ceiling, other) => !job.request.schedule && (job.request[ceiling] || job.request[other] == null);
  const ceiling = (text) => ui.isLive(job) && h("small", ` of ${text}`);
  return ui.stats([
    ["Best", format.costOf(job.best), job.best && `${retimed ? "on re-timing, " : ""}${format.spread(job.best)}`],
    isOperator
      ? ["Speed-up", format.ratio(job.speedup), job.baseline && `over a baseline of ${format.costOf(job.baseline)}`]
      : kernelCount(job.parts),
    ["Throughput", ui.rate(job.gflops, "FLOP"), format.perCall(job, "flops", "FLOP")],
    [
      "Trials",
      [format.count(done), binds("trials", "seconds") && ceiling(format.count(job.trials))],
      isOperator && trials.length > 0 && `${failed ? format.count(failed) : "none"} failed`,
    ],
    [
      "Running time",
      [format.duration(job.seconds_used), binds("seconds", "trials") && ceiling(format.duration(job.seconds))],
      ui.isLive(job) ? ui.progress(job.progress, "Progress") : (STOPPED[job.stopped] ?? job.stopped),
    ],
  ]);
}

function kernelCount(parts) {
  const built = parts.filter((part) => part.kernel_id).length;
  const calls = parts.reduce((sum, part) => sum + part.uses, 0);
  return [
    "Kernels",
    [format.count(built), built < parts.length && h("small", ` of ${format.count(parts.length)}`)],
    `in ${format.plural(calls, "call")}`,
  ];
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
