// A live, paged list from the API. The query holds its filters, and the tokens of the pages that led here.
import { h, update } from "./dom.js";
import { pager } from "./widgets.js";

const PAGE_SIZE = 25;
const REFRESH_MS = 1500;

/** `filters()` gives the request's query besides what `search` holds, and `draw(items)` the content. */
export async function listing(page, path, filters, draw) {
  const element = h(".card.flush");
  let latest = 0;

  async function refresh() {
    const turn = ++latest;
    const trail = page.query("page")?.split(",") ?? [];
    const query = { ...filters(), q: page.query("q"), page_size: PAGE_SIZE, page_token: trail.at(-1) };
    const { items, next_page_token: next } = await page.api.get(path, query);
    if (turn !== latest) return;
    const go = (tokens) => () => change({ page: tokens.join(",") });
    const newer = ["Newer", trail.length > 0, go(trail.slice(0, -1))];
    const older = ["Older", next != null, go([...trail, next])];
    update(element, draw(items), (next != null || trail.length > 0) && pager(`Page ${trail.length + 1}`, newer, older));
  }

  function change(query) {
    page.remember({ page: null, ...query });
    refresh();
  }

  const search = (label) =>
    h("input.search", {
      type: "search",
      "aria-label": label,
      placeholder: "Search names, types and shapes",
      maxlength: 200,
      value: page.query("q"),
      oninput: ({ target }) => change({ q: target.value }),
    });

  await refresh();
  page.poll(REFRESH_MS, refresh);
  return { element, change, search };
}
