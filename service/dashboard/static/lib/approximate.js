// Says that a job's or a kernel's result is approximate, where, and how to get one that is not.
import { h } from "./dom.js";
import { noun, notice } from "./widgets.js";

export function approximateNotice(record) {
  if (!record.approximations?.length) return null;
  const uses = [...Map.groupBy(record.approximations, ({ rewrite }) => rewrite)].map(([rewrite, places]) => {
    const names = new Set(places.map(({ kernel, stage }) => kernel ?? stage));
    return `${rewrite} in ${[...names].join(", ")}`;
  });
  return notice(
    "warn",
    h("b", "Approximate. "),
    `This ${noun(record)} uses ${uses.join("; ")}. `,
    "Such a rewrite rounds differently, and a NaN or an infinity may spoil more outputs than the definition says. ",
    "To turn it off, tune with ",
    h("code", "--no-rewrites"),
    " or ",
    h("code", '"rewrites": false'),
    ".",
  );
}
