// The machines of a fleet's job. Each is tuned by a job of its own.
import * as format from "../lib/format.js";
import { badge, card, jobLink, table } from "../lib/widgets.js";

const COLUMNS = [
  { title: "Machine", style: "subject", cell: (machine) => jobLink(machine.job_id, machine.name) },
  { title: "State", cell: (machine) => badge(machine.state) },
  { title: "Trials", style: "number", cell: (machine) => format.count(machine.trials_done) },
  { title: "Best", style: "number strong", cell: (machine) => format.costOf(machine.best) },
];

export const machineTable = ({ machines }) =>
  card("Machines", null, table("Machines", COLUMNS, machines, { key: (machine) => machine.name }));
