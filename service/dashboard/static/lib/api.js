// The HTTP API. A request waits for a token if it needs one, and a read waits for a server that has gone away.
import { askForToken, token } from "./token.js";

const RETRY_MS = 1500;
const PATIENCE_MS = 20_000;
const UNREACHABLE = "The server is unreachable";
const outage = document.getElementById("outage");

/** A problem document. The status is 0 if the server did not answer. */
export class Problem extends Error {
  constructor(document) {
    super(document.detail);
    Object.assign(this, document);
  }
}

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}`.replaceAll("%2C", ",") : path;
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Every request is abandoned when `signal` aborts. */
export class Api {
  constructor(signal) {
    this.signal = signal;
  }

  get = async (path, query) => (await this.#read(address(path, query))).json();
  text = async (path) => (await this.#read(path)).text();
  blob = async (path) => (await this.#read(path)).blob();

  /** Like `get`, but a number that JavaScript would change, such as 2.0 or 2**60, stays as the text it came as. */
  async exact(path, query) {
    const changes = (value, source) => Number.isInteger(value) && source && source !== String(value);
    const keep = (_, value, context) => (changes(value, context?.source) ? context.source : value);
    return JSON.parse(await this.text(address(path, query)), keep);
  }

  async post(path, body, headers = {}) {
    const options = { method: "POST", body: JSON.stringify(body) };
    return (await this.#send(path, options, { "Content-Type": "application/json", ...headers })).json();
  }

  /** The items of every page. */
  async all(path, query = {}) {
    const items = [];
    let page;
    do {
      page = await this.get(path, { ...query, page_size: 1000, page_token: page?.next_page_token });
      items.push(...page.items);
    } while (page.next_page_token);
    return items;
  }

  async #read(path) {
    for (;;) {
      try {
        return await this.#send(path);
      } catch (error) {
        if (![0, 502, 503, 504].includes(error.status)) throw error;
        const cause = error.status === 503 ? `The server is unavailable: ${error.message}` : UNREACHABLE;
        const notice = `${cause}. What you see may be out of date. Trying again…`;
        if (outage.textContent !== notice) outage.textContent = notice;
        await sleep(RETRY_MS);
      }
    }
  }

  async #send(path, options = {}, headers = {}) {
    for (;;) {
      const sent = token();
      const authorised = sent ? { ...headers, Authorization: `Bearer ${sent}` } : headers;
      const response = await this.#fetch(`/v1${path}`, { ...options, headers: authorised });
      if (response.status < 502) outage.replaceChildren();
      if (response.ok) return response;
      const { status } = response;
      const problem = await response.json().catch(() => ({ detail: `the server answered ${status}` }));
      if (status !== 401) throw new Problem({ ...problem, status });
      if (!token() || token() === sent) await askForToken(problem.detail);
    }
  }

  /** A server that takes the connection but never answers is unreachable too. */
  async #fetch(url, options) {
    const patience = new AbortController();
    const timer = setTimeout(() => patience.abort(), PATIENCE_MS);
    try {
      return await fetch(url, { ...options, signal: AbortSignal.any([this.signal, patience.signal]) });
    } catch {
      this.signal.throwIfAborted();
      throw new Problem({ status: 0, detail: UNREACHABLE });
    } finally {
      clearTimeout(timer);
    }
  }
}
