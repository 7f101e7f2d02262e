// The operators that have a history.
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { listing } from "../lib/listing.js";
import { heading, historyAddress, muted, nothing, table, when } from "../lib/widgets.js";

const COLUMNS = [
  { title: "Operator", style: "subject", cell: ({ name }) => h("a", { href: historyAddress({ name }) }, name) },
  { title: "Variants", style: "number", cell: ({ computations }) => format.count(computations) },
  { title: "Jobs", style: "number", cell: ({ jobs }) => format.count(jobs) },
  { title: "Last tuned", style: "number", cell: ({ last_job_at }) => muted(when(last_job_at)) },
];

export async function operators(page) {
  const draw = (items) => {
    if (items.length) return table("Operators", COLUMNS, items, { key: ({ name }) => name });
    if (page.query("q")) return nothing("No operator matches.");
    return nothing("No history yet. ", h("a", { href: "/new" }, "Tune an operator"), " to start one.");
  };
  const list = await listing(page, "/history", () => ({}), draw);
  const about = "Pick an operator to see how its best kernel improved from job to job.";
  page.show("History", heading({ title: "History", about, actions: list.search("Search history") }), list.element);
}
