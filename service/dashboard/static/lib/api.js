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

/** Whether asking again later may work. */
export const isPassing = (error) => error instanceof Problem && (error.status === 0 || error.status >= 500);

/** The notice lasts until the next answer. */
export function announce(problem) {
  const cause = [500, 503].includes(problem.status) ? `The server is unavailable: ${problem.message}` : UNREACHABLE;
  const notice = `${cause}. What you see may be out of date. Trying again…`;
  if (outage.textContent !== notice) outage.textContent = notice;
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Every request is abandoned when `signal` aborts. */
export class Api {
  constructor(signal) {
    this.signal = signal;
  }

  get = (path, query) => this.#read(address(path, query), (response) => response.json());
  text = (path) => this.#read(path, (response) => response.text());
  /** The response, for a body that may take any time to arrive. */
  open = (path) => this.#read(path, (response) => response);

  /** Like `get`, but a number that JavaScript would change, such as 2.0 or 2**60, stays as the text it came as. */
  async exact(path, query) {
    const changes = (value, source) => Number.isInteger(value) && source && source !== String(value);
    const keep = (_, value, context) => (changes(value, context?.source) ? context.source : value);
    return JSON.parse(await this.text(address(path, query)), keep);
  }

  post(path, body, headers = {}) {
    const options = { method: "POST", body: JSON.stringify(body) };
    return this.#send(path, (response) => response.json(), options, { "Content-Type": "application/json", ...headers });
  }

  upload(path, form, headers) {
    return this.#send(path, (response) => response.json(), { method: "POST", body: form }, headers);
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

  async #read(path, take) {
    for (;;) {
      try {
        return await this.#send(path, take);
      } catch (error) {
        if (!isPassing(error) || error.status === 500) throw error;
        announce(error);
        await sleep(RETRY_MS);
      }
    }
  }

  async #send(path, take, options = {}, headers = {}) {
    for (;;) {
      const sent = token();
      const authorised = sent ? { ...headers, Authorization: `Bearer ${sent}` } : headers;
      try {
        return await this.#fetch(`/v1${path}`, take, { ...options, headers: authorised });
      } catch (error) {
        if (error.status !== 401) throw error;
        if (!token() || token() === sent) await askForToken(error.message);
      }
    }
  }

  /** A server that never answers, or that stops halfway, is unreachable too. Only an upload may take any time. */
  async #fetch(url, take, options) {
    const patience = new AbortController();
    const timer = options.body instanceof FormData ? null : setTimeout(() => patience.abort(), PATIENCE_MS);
    try {
      const response = await fetch(url, { ...options, signal: AbortSignal.any([this.signal, patience.signal]) });
      const { ok, status } = response;
      const content = await (ok ? take(response) : response.json().catch(() => null));
      if (status < 500) outage.replaceChildren();
      if (ok) return content;
      throw new Problem({ detail: `the server answered ${status}`, ...content, status });
    } catch (error) {
      this.signal.throwIfAborted();
      throw error instanceof Problem ? error : new Problem({ status: 0, detail: UNREACHABLE });
    } finally {
      clearTimeout(timer);
    }
  }
}
