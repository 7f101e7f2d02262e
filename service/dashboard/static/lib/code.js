// Showing code.
import { h, toast } from "./dom.js";
import { highlight } from "./highlight.js";

const MOST_HIGHLIGHTED = 400_000; // characters; past this, colours would cost seconds

const coloured = (tokens) => tokens.map(({ text, kind }) => (kind ? h(`span.${kind}`, text) : text));

export const inline = (text, language) => highlight(text, language).map(coloured);

export const codeLines = (text, language) =>
  highlight(text, text.length <= MOST_HIGHLIGHTED && language).map((tokens) => h("span.line", coloured(tokens), "\n"));

export function code(label, text, language, { numbered = true, copied = text } = {}) {
  const attributes = { tabindex: 0, role: "group", "aria-label": label, class: numbered && "numbered" };
  const block = h("pre.code", attributes, h("code", codeLines(text.trimEnd(), language)));

  async function copy(event) {
    if (!navigator.clipboard) {
      // Plain HTTP on another machine has no clipboard.
      getSelection().selectAllChildren(event.target.previousSibling);
      return toast("Selected. Press Ctrl+C or ⌘C to copy.");
    }
    await navigator.clipboard.writeText(copied);
    toast("Copied");
  }

  return h(
    ".listing",
    block,
    h("button.copy", { type: "button", "aria-label": `Copy ${label}`, onclick: copy }, "Copy"),
  );
}
