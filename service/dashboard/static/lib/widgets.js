// The pieces that every view is made of.
import { address } from "./api.js";
import { h, update } from "./dom.js";
import * as format from "./format.js";

export const isLive = (job) => job.state === "queued" || job.state === "running";
export const isModel = (record) => record.kind === "model";
export const noun = (record) => (isModel(record) ? "model" : "kernel");
export const jobLink = (id, text = `Job ${id}`) => h("a", { href: `/jobs/${id}` }, text);
export const kernelLink = (id, text = `Kernel ${id}`) => h("a", { href: `/kernels/${id}` }, text);
export const historyAddress = ({ name, computation }) =>
  address(`/history/${encodeURIComponent(name)}`, { computation });

export const badge = (state) => h("span.badge", { "data-state": state }, format.words(state));
export const muted = (...children) => h("span.muted", children);
export const when = (stamp) =>
  h("time", { datetime: stamp, title: new Date(stamp).toLocaleString() }, format.ago(stamp));
export const progress = (value, label) => h("progress", { value, max: 1, "aria-label": label });
export const notice = (tone, ...children) => h("p.notice", { "data-tone": tone }, children);
export const nothing = (...children) => h("p.nothing", children);

export const heading = ({ trail, title, mark, about, actions }) =>
  h(
    "header.heading",
    h("div", trail && h("p.trail", trail), h(".title", h("h1", title), mark), about && h(".about", about)),
    actions && h(".actions", actions),
  );

export const card = (title, tools, ...children) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), tools && h(".actions", tools)), children);

/** Give a card another title. */
export function retitle(card, title) {
  card.ariaLabel = card.querySelector("h2").textContent = title;
}

export const field = (label, control, hint) => h(".field", h("label", label, control), hint && h("small", hint));

/** The cell that tells a job or a kernel from all others of its name. */
export const subject = (record, ...title) => [
  title,
  h("small", { title: format.shapes(record) }, format.shapes(record)),
  h("small.detail", format.settings(record)),
];

/** Each entry is [label, value, note]. */
export const stats = (entries) =>
  h(
    "dl.card.stats",
    entries.map(([label, value, note]) => h("div", h("dt", label), h("dd.value", value), h("dd.note", note))),
  );

export function rate(billions, unit) {
  const [value, scaledUnit] = format.rate(billions, unit).split(" ");
  return [value, scaledUnit && h("small", ` ${scaledUnit}`)];
}

export const facts = (entries) =>
  h(
    "dl.facts",
    entries.filter(Boolean).map(([label, value]) => [h("dt", label), h("dd", value)]),
  );

export function signature({ inputs, outputs, ...record }) {
  const tensor = (each) => h("span.tensor", h("b", each.name), " ", format.tensorType(each));
  return h(
    "p.signature",
    inputs.map(tensor),
    h("span", { role: "img", "aria-label": "gives" }, "→"),
    outputs.map(tensor),
    record.sizes?.length > 0 && h("span.tensor", format.ranges(record)),
  );
}

/** Buttons of which one is pressed. `options` maps values to labels. */
export function segments(label, options, chosen, choose) {
  const group = h(".segments", { role: "group", "aria-label": label });
  const draw = (current) =>
    update(
      group,
      Object.entries(options).map(([value, text]) => {
        const onclick = () => (draw(value), choose(value));
        return h("button", { type: "button", "aria-pressed": String(value === current), onclick }, text);
      }),
    );
  draw(chosen);
  return group;
}

/** Segments whose choice is kept in the query under `name`. The first option is the default. */
export function setting(page, name, label, options, changed) {
  const values = Object.keys(options);
  const read = () => (values.includes(page.query(name)) ? page.query(name) : values[0]);
  const element = segments(label, options, read(), (value) => {
    page.remember({ [name]: value === values[0] ? null : value });
    changed();
  });
  return { element, read };
}

/** `options` is a list of [value, label]. */
export const select = (label, options, value, choose) =>
  h(
    "select",
    { "aria-label": label, value: value ?? "", onchange: (event) => choose(event.target.value) },
    options.map(([value, text]) => h("option", { value }, text)),
  );

/**
 * A column is {title, cell(row), style, sort}. The styles are `number`, and `wide` for one that a phone leaves out.
 * `sorting` is {by, descending, change(by)}.
 */
export function table(label, columns, rows, { key = (row) => row.id, sorting } = {}) {
  const head = ({ title, style, sort }) => {
    const order = sort && sorting.by === sort && (sorting.descending ? "descending" : "ascending");
    const content = sort ? h("button", { onclick: () => sorting.change(sort) }, title) : title;
    return h("th", { scope: "col", class: style, "aria-sort": order }, content);
  };
  const line = (row) =>
    h(
      "tr",
      { "data-key": key(row) },
      columns.map(({ cell, style }) => h("td", { class: style }, cell(row))),
    );
  const whole = h("table", { "aria-label": label }, h("thead", h("tr", columns.map(head))), h("tbody", rows.map(line)));
  return h(".scroll", whole);
}

/** A button that keeps the focus while it has nothing to do. */
export const action = (text, enabled, act) =>
  h("button", { "aria-disabled": !enabled && "true", onclick: () => enabled && act() }, text);

/** `back` and `forward` are [label, enabled, act]. */
export const pager = (summary, back, forward) =>
  h("footer.pager", muted(summary), h(".actions", action(...back), action(...forward)));
