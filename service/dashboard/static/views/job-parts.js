// A model's kernels: how far the tuning of each has come, and its share of the model's time.
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, card, kernelLink, muted, progress, table } from "../lib/widgets.js";

const timeIn = (part) => part.uses * (part.cost ?? 0);

/** The position that the address asks for, or else that of the kernel that takes the most time. */
export function chosenPart(page, parts) {
  const asked = parts.findIndex((part) => part.name === page.query("kernel"));
  const times = parts.map(timeIn);
  return asked >= 0 ? asked : times.indexOf(Math.max(...times));
}

export function partTable({ id, parts, approximations }, chosen) {
  const total = parts.reduce((sum, part) => sum + timeIn(part), 0);
  const name = (part) => {
    const href = `/jobs/${id}?kernel=${encodeURIComponent(part.name)}`;
    return h("a", { href, "aria-current": part === parts[chosen] && "true", "data-in-place": true }, part.name);
  };
  const share = (part) =>
    part.cost != null &&
    h(".share", progress(timeIn(part) / total, `Share of ${part.name}`), format.percent(timeIn(part) / total));
  const cost = ({ cost, kernel_id }) => (kernel_id ? kernelLink(kernel_id, format.cost(cost, "seconds")) : format.NONE);
  // A kernel is only replaced by one that beats it, so a rise says that the machine was busier.
  const gain = ({ first, cost }) => format.ratio(cost < first ? first / cost : null);
  const isApproximate = (part) => approximations?.some(({ kernel }) => kernel === part.name);
  const state = (part) => [
    badge(part.state),
    isApproximate(part) && [" ", badge("approximate")],
    part.reused && h("span.wide.muted", " · was stored"),
  ];
  const columns = [
    { title: "Kernel", style: "subject", cell: name },
    { title: "State", cell: state },
    { title: "Share of the time", style: "wide", cell: share },
    { title: "Calls", style: "number wide", cell: (part) => format.count(part.uses) },
    { title: "Cost", style: "number", cell: cost },
    { title: "Gain", style: "number strong wide", cell: gain },
    { title: "Trials", style: "number", cell: (part) => format.count(part.trials) },
  ];
  const rows = table("Kernels", columns, parts, { key: (part) => part.name });
  return card("Kernels", muted("Choose one to see its search"), h(".parts", rows));
}
