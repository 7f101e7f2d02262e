// A text area with highlighting: the typed text is transparent, and lies exactly over a coloured copy.
import { codeLines } from "./code.js";
import { h } from "./dom.js";

export function editor({ label, name, value, language, oninput }) {
  const copy = h("pre.code.numbered", { "aria-hidden": "true" });
  const area = h("textarea", { "aria-label": label, name, value, wrap: "off", spellcheck: "false", autocapitalize: "off" });
  const message = h("p.fault", { role: "alert", id: `${label}-fault` });
  area.setAttribute("aria-describedby", message.id);

  /** Show a problem, or none. One that has a `line` and a `cause` is marked there. */
  function mark(problem) {
    const lines = codeLines(area.value, language);
    const faulty = problem?.line ? lines[Math.min(problem.line, lines.length) - 1] : null;
    faulty?.classList.add("faulty");
    faulty?.style.setProperty("--length", faulty.textContent.replaceAll("\t", "    ").length);
    faulty?.lastChild.before(h("span.lens", problem.cause));
    copy.replaceChildren(h("code", lines));
    const place = problem?.column ? `Line ${problem.line}, column ${problem.column}: ` : "";
    message.textContent = problem ? place + problem.cause : "";
    area.ariaInvalid = problem ? "true" : null;
  }

  function goTo({ line = 1, column = 1 }) {
    const before = area.value.split("\n").slice(0, line - 1);
    const offset = before.reduce((sum, text) => sum + text.length + 1, column - 1);
    area.focus();
    area.setSelectionRange(offset, offset);
    (copy.querySelector(".faulty") ?? message).scrollIntoView({ block: "center", inline: "start" });
  }

  area.oninput = () => (mark(), oninput(area.value));
  area.onkeydown = (event) => {
    if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
    event.preventDefault();
    const line = area.value.slice(0, area.selectionStart).split("\n").at(-1);
    const indent = line.match(/^\s*/)[0] + (line.endsWith(":") ? "    " : "");
    document.execCommand("insertText", false, `\n${indent}`); // unlike setting the value, this can be undone
  };
  mark();
  return { element: h(".stack.tight", h(".editor", h(".sheet", copy, area)), message), mark, goTo };
}
