// One kernel: what it computes, how, how near the device's limits it comes, and how to call it.
import { Chart } from "../charts/chart.js";
import { rooflineFigure, sizeFigure } from "../charts/figures.js";
import { Problem } from "../lib/api.js";
import { approximateNotice } from "../lib/approximate.js";
import { code } from "../lib/code.js";
import { h, update } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { remarksCard } from "../lib/remarks.js";
import { scheduleView } from "../lib/schedule.js";
import { cCommands, cUsage, downloadButton, pythonUsage } from "../lib/usage.js";
import * as ui from "../lib/widgets.js";

export async function kernel(page, id) {
  const kernel = await page.api.get(`/kernels/${encodeURIComponent(id)}`);
  const path = `/kernels/${kernel.id}`;
  const manifest = await page.api.get(`${path}/manifest`);
  const plain = { numbered: false };
  const loops = ["Loop nest", async () => code("the loop nest", await page.api.text(`${path}/loops`), "python")];
  const [implementation, usage] = await Promise.all([
    tabs(page, "Implementation", "code", {
      schedule: ["Schedule", () => scheduleView(kernel.schedule)],
      ...(!ui.isModel(kernel) && { loops }),
      source: ["Source", async () => code("the source", await page.api.text(`${path}/source`), "c")],
    }),
    tabs(page, "Use it", "use", {
      python: ["Python", () => code("the Python program", pythonUsage(kernel, kernel.sizes.length ? manifest : undefined), "python", plain)],
      c: [
        "C",
        () => {
          if (!manifest.runtime) return ui.notice("plain", "In the bundle, kernel.h says how to call this kernel.");
          const commands = code("the build commands", cCommands(kernel, manifest), "shell", plain);
          return [code("the C program", cUsage(manifest), "c", plain), commands];
        },
      ],
    }),
  ]);
  const parameters = h("span.muted.mono", format.params(kernel.params));
  const definition = ui.card("Definition", parameters, code("the definition", kernel.definition, "python"));
  page.show(
    `${kernel.name}, kernel ${kernel.id}`,
    header(kernel),
    figures(kernel),
    kernel.best_id && ui.notice("plain", ui.kernelLink(kernel.best_id), " is the best for this computation here."),
    approximateNotice(kernel),
    remarksCard(manifest.remarks),
    kernel.curve && sizeCard(page, kernel),
    h(".columns.uneven", h(".stack", definition, implementation), h(".stack", roofline(page, kernel), usage)),
  );
}

/** A card that shows one of `panes`, each [label, make]. A pane is made when it is first shown. */
async function tabs(page, title, name, panes) {
  const body = h(".stack.tight");
  const made = {};
  const labels = Object.fromEntries(Object.entries(panes).map(([value, [label]]) => [value, label]));
  const choice = ui.setting(page, name, title, labels, draw);

  async function draw() {
    const chosen = choice.read();
    let content;
    try {
      content = made[chosen] ??= await panes[chosen][1]();
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      content = ui.notice("bad", error.message);
    }
    if (chosen !== choice.read()) return;
    update(body);
    update(body, content);
  }

  await draw();
  return ui.card(title, choice.element, body);
}

const header = (kernel) =>
  ui.heading({
    trail: [
      h("a", { href: "/kernels" }, "Kernels"),
      ` / ${kernel.id} · ${format.placement(kernel)} · `,
      kernel.job_id && ["from ", ui.jobLink(kernel.job_id, `job ${kernel.job_id}`), ", "],
      ui.when(kernel.created_at),
    ],
    title: kernel.name,
    mark: ui.badge(kernel.is_best ? "best" : "not_the_best"),
    about: ui.signature(kernel),
    actions: [
      h("a.button", { href: ui.historyAddress(kernel) }, "History"),
      h("a.button", { href: `/compare?a=kernel-${kernel.id}` }, "Compare"),
      !ui.isModel(kernel) && h("a.button", { href: `/new?kernel=${kernel.id}` }, "Edit schedule"),
      downloadButton(`/kernels/${kernel.id}`, kernel),
    ],
  });

function figures(kernel) {
  const { baseline, roofline } = kernel;
  return ui.stats([
    ["Cost", format.costOf(kernel), format.spread(kernel)],
    ui.isModel(kernel)
      ? ["Kernels", format.count(kernel.schedule.length), "in one call"]
      : ["Speed-up", format.ratio(kernel.speedup), baseline && `over a baseline of ${format.costOf(baseline)}`],
    ["Throughput", ui.rate(kernel.gflops, "FLOP"), format.perCall(kernel, "flops", "FLOP")],
    ["Traffic", ui.rate(kernel.gbps, "B"), `at least ${format.perCall(kernel, "bytes_moved", "B")}`],
    ["Of roofline", format.percent(roofline?.share), roofline && `set by ${roofline.limit}`],
  ]);
}

function sizeCard(page, kernel) {
  const chart = new Chart(page);
  chart.draw(sizeFigure(kernel, kernel.baseline));
  return ui.card("Cost against size", ui.muted("The cost above is a weighted mean of these"), chart.element);
}

function roofline(page, kernel) {
  if (!kernel.roofline) return ui.card("Roofline", null, ui.nothing("This kernel has no cost to set against a limit."));
  const { peak_gflops, peak_gbps, gflops, share, least, limit, level } = kernel.roofline;
  const room = share < 0.9 ? `More tuning could gain at most ${format.ratio(1 / share)}.` : "More tuning can gain little.";
  const verdict = h("p.muted", `At ${limit} a call would take ${format.cost(least, kernel.unit)}. ${room}`);
  if (!peak_gflops) return ui.card("Roofline", null, verdict);
  const chart = new Chart(page);
  if (gflops > 0) chart.draw(rooflineFigure(kernel));
  else chart.clear(`It does no arithmetic, and moves data at ${format.figure(kernel.gbps)} GB/s.`);
  const limits = `${format.figure(peak_gflops)} GFLOP/s, ${format.figure(peak_gbps)} GB/s from ${level}`;
  return ui.card("Roofline", ui.muted(limits), chart.element, verdict);
}
