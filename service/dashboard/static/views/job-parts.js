// A model's kernels, the costliest first: where its time goes, and how far the tuning of each has come.
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, card, kernelLink, muted, progress, table } from "../lib/widgets.js";

const SHOWN_AT_FIRST = 10;

const byShare = (parts) => parts.toSorted((a, b) => (b.share ?? 0) - (a.share ?? 0));

/** The kernel that the address asks for, or else the one being tuned, the one on show, or the costliest. */
export function chosenPart(page, parts, shown) {
  const named = (name) => parts.find((part) => part.name === name);
  const tuning = parts.find((part) => part.state === "tuning" && part.kernel_id);
  return named(page.query("kernel")) ?? tuning ?? named(shown?.name) ?? byShare(parts)[0];
}

export function partTable(page, { id, parts, approximations }, chosen, redraw) {
  const name = (part) => {
    const href = `/jobs/${id}?kernel=${encodeURIComponent(part.name)}`;
    const isChosen = part.name === chosen.name;
    return h("a", { href, "aria-current": isChosen && "true", "data-in-place": true }, part.name);
  };
  const share = ({ share, name }) =>
    share != null && h(".share", progress(share, `Share of ${name}`), format.percent(share));
  const cost = ({ cost, kernel_id }) =>
    kernel_id ? kernelLink(kernel_id, format.cost(cost, cost == null ? "untimed" : "seconds")) : format.NONE;
  // A kernel is only replaced by one that beats it, so a rise says that the machine was busier.
  const gain = ({ first, cost }) => format.ratio(cost < first ? first / cost : null);
  const isApproximate = (part) => approximations?.some(({ kernel }) => kernel === part.name);
  const state = (part) => [
    badge(part.state),
    isApproximate(part) && [" ", badge("approximate")],
    part.reused && h("span.muted", " · was stored"),
  ];
  const columns = [
    { title: "Kernel", style: "subject", cell: name },
    { title: "State", style: "wide", cell: state },
    { title: "Share of the time", cell: share },
    { title: "Calls", style: "number wide", cell: (part) => format.count(part.uses) },
    { title: "Cost", style: "number", cell: cost },
    { title: "Gain", style: "number strong wide", cell: gain },
    { title: "Trials", style: "number wide", cell: (part) => format.count(part.trials) },
  ];
  const isShown = (part, rank) => page.query("all") || rank < SHOWN_AT_FIRST || part.name === chosen.name;
  const shown = byShare(parts).filter(isShown);
  const rest = parts.filter((part) => !shown.includes(part));
  const restShare = format.percent(rest.reduce((sum, part) => sum + (part.share ?? 0), 0));
  const more =
    rest.length > 0 &&
    h(
      "footer.pager",
      muted(`${format.plural(rest.length, "more kernel")}, with ${restShare} of the time`),
      h("button", { onclick: () => (page.remember({ all: 1 }), redraw()) }, "Show all"),
    );
  const hint = page.query("kernel")
    ? h("a", { href: `/jobs/${id}`, "data-in-place": true }, "Follow the tuning")
    : muted("Choose one to see its search");
  return card("Kernels", hint, h(".parts", table("Kernels", columns, shown, { key: (part) => part.name })), more);
}
