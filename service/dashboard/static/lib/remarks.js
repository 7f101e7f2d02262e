// Says why a kernel may be slow: each stage that runs scalar, runs on one thread or is recomputed.
import { h } from "./dom.js";
import { card } from "./widgets.js";

const VERBS = { scalar: "runs scalar", serial: "runs on one thread", recomputed: "is recomputed" };

export function remarksCard(remarks) {
  if (!remarks?.length) return null;
  const item = ({ kernel, stage, kind, reason }) =>
    h("li", h("code", stage), kernel && [" of ", h("code", kernel)], ` ${VERBS[kind]}: ${reason}.`);
  return card("What may slow it", null, h("ul.remarks", remarks.map(item)));
}
