// Workers and their devices, and which targets they can serve.
import { h, update } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, card, heading, muted, nothing, table, when } from "../lib/widgets.js";

const WORKERS = [
  {
    title: "Device",
    style: "subject",
    cell: ({ device }) => [
      h("b", device.name),
      h("small", { title: device.kind }, `${device.target} · ${device.kind}`),
    ],
  },
  {
    title: "Worker",
    style: "wide",
    cell: ({ id, local }) => [id, h("small", local ? "in a server" : "in the cluster")],
  },
  { title: "State", cell: ({ state }) => badge(state) },
  { title: "Cores", style: "number", cell: ({ device }) => device.cores },
  {
    title: "Peak, f32",
    style: "number wide",
    cell: ({ device }) => (device.peak_flops ? format.amount(device.peak_flops * device.cores, "FLOP/s") : "–"),
  },
  {
    title: "Bandwidth",
    style: "number wide",
    cell: ({ device }) => (device.bandwidth ? format.amount(device.bandwidth, "B/s") : "–"),
  },
  { title: "Last contact", style: "number wide", cell: (worker) => muted(when(worker.last_contact)) },
];

const TARGETS = [
  { title: "Target", cell: ({ name }) => h("b", name) },
  { title: "State", cell: ({ available }) => badge(available ? "available" : "unavailable") },
  { title: "Costs in", style: "wide", cell: ({ unit }) => unit },
  {
    title: "Devices",
    style: "prose",
    cell: ({ devices, reason }) => (reason ? muted(reason) : devices.map(({ name }) => name).join(", ")),
  },
];

export async function workers(page) {
  const content = h(".stack");
  async function refresh() {
    const [workers, targets] = await Promise.all([page.api.all("/workers"), page.api.all("/targets")]);
    const none = nothing("No workers. Start one with ", h("code", "tilewright worker ADDRESS"), ".");
    update(
      content,
      h(".card.flush", workers.length ? table("Workers", WORKERS, workers) : none),
      card("Targets", null, table("Targets", TARGETS, targets, { key: ({ name }) => name })),
    );
  }
  await refresh();
  page.show("Workers", heading({ title: "Workers" }), content);
  page.poll(2000, refresh);
}
