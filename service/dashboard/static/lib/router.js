// Shows the view for the address. A view is `async (page, ...path parameters)`, and keeps its state in the query.
import { Api, Problem, address, announce, isPassing, sleep } from "./api.js";
import { h, toast } from "./dom.js";

const main = document.getElementById("main");
let routes;
let visit;
let shown;
let current;

const here = () => location.pathname + location.search;
const note = (facts) => history.replaceState({ ...history.state, ...facts }, "");
const unique = () => crypto.getRandomValues(new Uint32Array(2)).join("-");

/** What a view is given. Its requests, polls and charts end when the user leaves. */
class Page {
  constructor(signal) {
    this.signal = signal;
    this.api = new Api(signal);
    if (!history.state?.entry) note({ entry: unique() });
    /** The same after a reload or Back, and different each time that the user comes by a link. */
    this.entry = history.state.entry;
  }

  /** Called in place of showing the view afresh, when Back or Forward undoes or redoes a `push`. */
  onreturn;

  query = (name) => new URLSearchParams(location.search).get(name);

  /** Change the query in place. `null` removes a name. */
  remember(changes) {
    if (this.signal.aborted) return;
    const query = { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes };
    history.replaceState(history.state, "", (shown = address(location.pathname, query)));
  }

  /** Like `remember`, but Back undoes it. */
  push(changes) {
    history.pushState({ ...history.state, isPushed: true }, "");
    this.remember(changes);
  }

  /** Undo a `push`, or make these changes if the user came straight to its address. */
  pop(changes) {
    if (history.state.isPushed) history.back();
    else this.remember(changes);
  }

  show(title, ...children) {
    this.signal.throwIfAborted();
    document.title = `${title} · Tilewright`;
    main.replaceChildren(h(".page", children));
    main.removeAttribute("aria-busy");
  }

  /** Call `refresh` every so often while the tab is visible, until it gives `false`. It outlasts the server's faults. */
  async poll(ms, refresh) {
    const carryOn = (error) => {
      if (!isPassing(error)) throw error;
      announce(error);
    };
    do await sleep(ms);
    while (!this.signal.aborted && (document.hidden || (await refresh().catch(carryOn)) !== false));
  }
}

async function render() {
  visit?.abort();
  visit = new AbortController();
  shown = here();
  const page = (current = new Page(visit.signal));
  const { scrolled } = history.state;
  const found = routes.find(({ path }) => path.test(location.pathname));
  for (const link of document.querySelectorAll(".bar nav a")) {
    link.ariaCurrent = link.pathname === found?.section ? "page" : null;
  }
  main.setAttribute("aria-busy", "true");
  try {
    if (!found) throw new Problem({ status: 404, detail: "there is no such page" });
    await found.view(page, ...found.path.exec(location.pathname).slice(1).map(decodeURIComponent));
    if (scrolled != null) scrollTo(0, scrolled);
  } catch (error) {
    if (page.signal.aborted) return;
    const title = error.status === 404 ? "Not found" : "This view cannot be shown";
    page.show(title, h(".card.empty", h("h1", title), h("p", error.message), h("a.button", { href: "/" }, "All jobs")));
    if (!(error instanceof Problem)) throw error;
  }
}

export async function navigate(href, inPlace = false) {
  note({ scrolled: scrollY });
  history.pushState(null, "", href);
  main.focus({ preventScroll: true });
  if (!inPlace) scrollTo(0, 0);
  await render();
}

export function route(table) {
  routes = table;
  history.scrollRestoration = "manual"; // the browser would try before the view has loaded
  addEventListener("scrollend", () => main.hasAttribute("aria-busy") || note({ scrolled: scrollY }));
  addEventListener("popstate", () => {
    if (history.state?.entry === current.entry && current.onreturn) return (shown = here()), current.onreturn();
    if (shown !== here() || (history.state?.entry ?? current.entry) !== current.entry) render();
  });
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
