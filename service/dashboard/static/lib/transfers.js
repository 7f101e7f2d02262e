// Downloads and uploads. They show their progress, and go on while the user moves from view to view.
import { Api, Problem } from "./api.js";
import { h, saveFile, update } from "./dom.js";
import { amount } from "./format.js";

const tray = document.getElementById("transfers");
const active = new Set();

addEventListener("beforeunload", (event) => active.size && event.preventDefault());

/** `work(api, report)` may call `report(bytes, total)`. */
async function transfer(title, work) {
  const [element, stop] = [h(".card.transfer"), new AbortController()];
  const report = (bytes, total) =>
    update(
      element,
      h("span", title, bytes != null && h("small", ` ${amount(bytes, "B")} of ${amount(total, "B")}`)),
      h("button", { onclick: () => stop.abort() }, "Stop"),
      h("progress", { "aria-label": title, max: 1, value: bytes && Math.min(bytes / total, 1) }),
    );
  report();
  active.add(element);
  tray.append(element);
  try {
    return await work(new Api(stop.signal), report);
  } finally {
    active.delete(element);
    element.remove();
  }
}

/** A link would not carry the token. */
export const download = (path, name) =>
  transfer(`Downloading ${name}`, async (api, report) => {
    const response = await api.open(path);
    const total = Number(response.headers.get("Tilewright-Approximate-Length"));
    let bytes = 0;
    const count = (chunk, next) => (report(Math.min((bytes += chunk.length), total), total), next.enqueue(chunk));
    const counted = new Response(response.body.pipeThrough(new TransformStream({ transform: count })));
    const blob = await counted.blob().catch(() => {
      api.signal.throwIfAborted();
      throw new Problem({ status: 0, detail: `The download of ${name} was cut short. Try it again.` });
    });
    saveFile(blob, name);
  });

export const upload = (path, form, headers) =>
  transfer(`Sending and reading ${form.get("model").name}`, (api) => api.upload(path, form, headers));
