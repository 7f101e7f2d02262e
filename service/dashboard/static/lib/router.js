// Shows the view for the address. A view is `async (page, ...path parameters)`, and keeps its state in the query.
import { Api, Problem, address, sleep } from "./api.js";
import { h, toast } from "./dom.js";

const main = document.getElementById("main");
let routes;
let visit;
let shown;

/** What a view is given. Its requests, polls and charts end when the user leaves. */
class Page {
  constructor(signal) {
    this.signal = signal;
    this.api = new Api(signal);
  }

  query = (name) => new URLSearchParams(location.search).get(name);

  /** Change the query in place. `null` removes a name. */
  remember(changes) {
    if (this.signal.aborted) return;
    const query = { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes };
    history.replaceState(null, "", (shown = address(location.pathname, query)));
  }

  show(title, ...children) {
    this.signal.throwIfAborted();
    document.title = `${title} · Tilewright`;
    main.replaceChildren(h(".page", children));
    main.removeAttribute("aria-busy");
  }

  /** Call `refresh` every so often while the tab is visible, until it gives `false`. */
  async poll(ms, refresh) {
    do await sleep(ms);
    while (!this.signal.aborted && (document.hidden || (await refresh()) !== false));
  }
}

async function render() {
  visit?.abort();
  visit = new AbortController();
  shown = location.pathname + location.search;
  const page = new Page(visit.signal);
  const found = routes.find(({ path }) => path.test(location.pathname));
  for (const link of document.querySelectorAll(".bar nav a")) {
    link.ariaCurrent = link.pathname === found?.section ? "page" : null;
  }
  main.setAttribute("aria-busy", "true");
  try {
    if (!found) throw new Problem({ status: 404, detail: "there is no such page" });
    await found.view(page, ...found.path.exec(location.pathname).slice(1).map(decodeURIComponent));
  } catch (error) {
    if (page.signal.aborted) return;
    const title = error.status === 404 ? "Not found" : "This view cannot be shown";
    page.show(title, h(".card.empty", h("h1", title), h("p", error.message), h("a.button", { href: "/" }, "All jobs")));
    if (!(error instanceof Problem)) throw error;
  }
}

export async function navigate(href, inPlace = false) {
  history.pushState(null, "", href);
  main.focus({ preventScroll: true });
  if (!inPlace) scrollTo(0, 0);
  await render();
}

export function route(table) {
  routes = table;
  addEventListener("popstate", () => shown !== location.pathname + location.search && render());
  addEventListener("click", (event) => {
    const link = event.target.closest("a");
    const href = link?.getAttribute("href");
    if (!href?.startsWith("/") || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    navigate(href, "inPlace" in link.dataset);
  });
  // An action or a poll that the server refuses says why; one that was abandoned says nothing.
  addEventListener("unhandledrejection", (event) => {
    if (event.reason instanceof Problem) toast(event.reason.message);
    if (event.reason instanceof Problem || event.reason?.name === "AbortError") event.preventDefault();
  });
  render();
}
