// One trial of a job, in a dialog with an address of its own.
import { h, update } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { scheduleView } from "../lib/schedule.js";
import { badge, facts, notice } from "../lib/widgets.js";

export function trialDialog(page, series) {
  const element = h("dialog.broad", {
    "aria-labelledby": "trial-title",
    onclose: () => page.query("trial") && page.pop({ trial: null }),
    onclick: (event) => event.target === element && element.close(),
  });

  async function open(number) {
    const { jobId, unit } = series;
    const trial = await page.api.get(`/jobs/${jobId}/trials/${encodeURIComponent(number)}`);
    const region = format.box(trial.box ?? {});
    const best = series.leaderBeside({ region });
    const href = `/compare?a=trial-${jobId}-${best?.number}&b=trial-${jobId}-${trial.number}`;
    const actions = h(
      ".actions",
      best && best.number !== trial.number && h("a.button", { href }, "Compare with the best"),
      h("button", { autofocus: true, onclick: () => element.close() }, "Close"),
    );
    const measures = facts([
      trial.cost != null && ["Measured", `${format.cost(trial.cost, unit)}, ${format.spread({ ...trial, unit })}`],
      region && ["Serves", region],
      ["Predicted", format.cost(trial.predicted, unit)],
      ["Ended after", format.duration(trial.seconds)],
    ]);
    const title = h(".title", h("h2", { id: "trial-title" }, `Trial ${trial.number}`), badge(trial.state));
    const error = trial.error && notice("bad", trial.error);
    update(element, h(".stack", h("header.heading", title, actions), measures, error, scheduleView(trial.schedule)));
    if (!page.query("trial")) page.push({ trial: trial.number });
    if (!element.open) element.showModal();
  }

  page.onreturn = () => (page.query("trial") ? open(page.query("trial")) : element.close());
  return { element, open };
}
