// The stored kernels, newest first.
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { listing } from "../lib/listing.js";
import { badge, heading, jobLink, kernelLink, muted, nothing, setting, subject, table, when } from "../lib/widgets.js";

const COLUMNS = [
  { title: "Kernel", style: "wide id", cell: (kernel) => kernel.id },
  {
    title: "Operator",
    style: "subject",
    cell: (kernel) => subject(kernel, kernelLink(kernel.id, kernel.name), !kernel.is_best && badge("not_the_best")),
  },
  { title: "Device", style: "wide", cell: (kernel) => kernel.device.name },
  {
    title: "Cost",
    style: "number",
    cell: (kernel) => [format.costOf(kernel), kernel.gflops > 0 && h("small", format.rate(kernel.gflops, "FLOP"))],
  },
  { title: "Speed-up", style: "number strong", cell: (kernel) => format.ratio(kernel.speedup) },
  { title: "Of roofline", style: "number wide", cell: (kernel) => format.percent(kernel.roofline?.share) },
  {
    title: "From",
    style: "number wide",
    cell: ({ job_id, created_at }) => [job_id ? jobLink(job_id) : muted("a deleted job"), h("small", when(created_at))],
  },
];

export async function kernels(page) {
  const shown = setting(page, "show", "Kernels shown", { best: "Best only", all: "All" }, () => list.change({}));
  const draw = (items) => {
    if (items.length) return table("Kernels", COLUMNS, items);
    if (page.query("q")) return nothing("No kernel matches.");
    return nothing("No kernels yet. ", h("a", { href: "/new" }, "Tune an operator"), " to store one.");
  };
  const list = await listing(page, "/kernels", () => ({ best: shown.read() === "best" || null }), draw);
  page.show("Kernels", heading({ title: "Kernels", actions: [list.search("Search kernels"), shown.element] }), list.element);
}
