// A job's failed trials, by cause and then by message.
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, muted, progress } from "../lib/widgets.js";

const MOST_MESSAGES = 20;
const MEANINGS = {
  build_failed: "did not compile",
  wrong: "disagreed with the reference",
  crashed: "died while running",
  timed_out: "ran past the time limit",
};

const commonestFirst = (items, key) => [...Map.groupBy(items, key)].sort((a, b) => b[1].length - a[1].length);

export function failures(trials, open) {
  const failed = trials.filter((trial) => trial.state !== "succeeded");
  if (!failed.length) return null;

  const message = ([text, [first, ...others]]) =>
    h(
      "li",
      h("pre", text),
      h("button.link", { onclick: () => open(first.number) }, `Trial ${first.number}`),
      others.length > 0 && muted(` and ${format.count(others.length)} more`),
    );
  const cause = ([state, members], position) => {
    const messages = commonestFirst(members, (trial) => trial.error ?? "No message.");
    const share = progress(members.length / trials.length, "Share of all trials");
    const hidden = messages.length - MOST_MESSAGES;
    return h(
      "details.cause",
      { "data-key": state, open: position === 0 },
      h("summary", badge(state), muted(MEANINGS[state]), share, h("b", format.count(members.length))),
      h("ul", messages.slice(0, MOST_MESSAGES).map(message)),
      hidden > 0 && h("p.muted", `The CSV export has ${format.plural(hidden, "other message")}.`),
    );
  };
  return h(".causes", commonestFirst(failed, (trial) => trial.state).map(cause));
}
