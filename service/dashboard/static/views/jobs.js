// Every job, newest first.
import { code } from "../lib/code.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { listing } from "../lib/listing.js";
import { token } from "../lib/token.js";
import { badge, heading, jobLink, kernelLink, muted, nothing, progress, select, subject, table, when } from "../lib/widgets.js";

const STATES = ["queued", "running", "succeeded", "failed", "cancelled"];

const COLUMNS = [
  { title: "Job", style: "wide id", cell: (job) => job.id },
  {
    title: "Operator",
    style: "subject",
    cell: (job) => subject(job, jobLink(job.id, job.name)),
  },
  { title: "State", style: "state", cell: (job) => [badge(job.state), detail(job)] },
  { title: "Trials", style: "number wide", cell: (job) => format.count(job.trials_done) },
  {
    title: "Best",
    style: "number",
    cell: (job) => [
      job.kernel_id ? kernelLink(job.kernel_id, format.costOf(job.best)) : format.costOf(job.best),
      job.gflops > 0 && h("small.wide", format.rate(job.gflops, "FLOP")),
    ],
  },
  { title: "Speed-up", style: "number strong", cell: (job) => format.ratio(job.speedup) },
  { title: "Submitted", style: "number wide", cell: (job) => muted(when(job.created_at)) },
];

function detail(job) {
  if (job.state === "running" && !job.waiting_for) return progress(job.progress, `Progress of job ${job.id}`);
  const reason = job.error ?? (job.waiting_for && `waiting for ${job.waiting_for}`);
  return reason && h("small.wide", { title: reason }, reason);
}

function welcome() {
  const authorisation = token() ? ' \\\n  -H "Authorization: Bearer $TILEWRIGHT_TOKEN"' : "";
  const commands = `# From a terminal
tilewright tune matmul -p M=512 -p N=512 -p K=512 --seconds 10 --server ${location.origin}

# Or over HTTP
curl ${location.origin}/v1/jobs${authorisation} \\
  --json '{"operator": "matmul", "seconds": 10}'`;
  return h(
    ".empty",
    h("h2", "No jobs yet"),
    h("p", "A job takes an operator’s formula, searches for its fastest schedule, and keeps the best checked kernel."),
    h("a.button.primary", { href: "/new" }, "Tune your first operator"),
    code("the commands", commands, "shell", { numbered: false }),
  );
}

export async function jobs(page) {
  const filters = () => ({ q: page.query("q"), state: page.query("state"), target: page.query("target") });
  const draw = (items) => {
    if (items.length) return table("Jobs", COLUMNS, items);
    return Object.values(filters()).some(Boolean) || page.query("page") ? nothing("No job matches.") : welcome();
  };
  const [list, targets] = await Promise.all([listing(page, "/jobs", filters, draw), page.api.all("/targets")]);
  const filter = (name, label, values) => {
    const options = [["", `Any ${name}`], ...values.map((value) => [value, value])];
    return select(label, options, page.query(name), (value) => list.change({ [name]: value }));
  };
  const actions = [
    list.search("Search jobs"),
    filter("state", "State", STATES),
    filter(
      "target",
      "Target",
      targets.map(({ name }) => name),
    ),
  ];
  page.show("Jobs", heading({ title: "Jobs", actions }), list.element);
}
