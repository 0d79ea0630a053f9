// Loads data from the server, and keeps it up to date by polling.

import { sleep } from "./api.js";

const MIN_REFRESH_DELAY_MS = 60;
const RETRY_DELAY_MS = 3000;

/**
 * A value that a page reads from the server. At most one request is in flight, however often it is
 * refreshed. The last value is kept while the next is fetched, and if that fails.
 * @template T
 */
export class Resource {
  /** @type {T | undefined} */
  value;
  /** @type {Error | undefined} */
  error;
  #page;
  #fetch;
  #pollDelay;
  #isFetching = false;
  #isStale = false;
  #timer;

  /**
   * @param {import("../app.js").Page} page
   * @param {(last: T | undefined) => Promise<T>} fetch
   * @param {(value: T) => number} [pollDelay] milliseconds between polls, while the tab is visible
   */
  constructor(page, fetch, pollDelay) {
    this.#page = page;
    this.#fetch = fetch;
    this.#pollDelay = pollDelay;
    document.addEventListener("visibilitychange", () => this.#poll(), { signal: page.signal });
    this.refresh();
  }

  async refresh() {
    this.#isStale = true;
    if (this.#isFetching) return;
    this.#isFetching = true;
    clearTimeout(this.#timer);
    while (this.#isStale && !this.#page.signal.aborted) {
      this.#isStale = false;
      try {
        this.value = await this.#fetch(this.value);
        this.error = undefined;
      } catch (error) {
        this.error = error;
      }
      this.#page.redraw();
      if (this.#isStale) await sleep(MIN_REFRESH_DELAY_MS);
    }
    this.#isFetching = false;
    if (this.#pollDelay && !this.#page.signal.aborted) {
      const delay = this.error ? RETRY_DELAY_MS : this.#pollDelay(this.value);
      this.#timer = setTimeout(() => this.#poll(), delay);
    }
  }

  #poll() {
    if (this.#pollDelay && !document.hidden) this.refresh();
  }
}

/**
 * Reads pages until there are `count` items or no more. Reading them all on each poll keeps
 * a long list as live as a short one.
 * @param {import("./api.js").Api} api
 * @param {string} method
 * @param {object} params
 * @param {string} listField the name of the list in a page
 * @param {number} count
 * @returns {Promise<{items: any[], hasMore: boolean}>}
 */
export async function readPages(api, method, params, listField, count) {
  const items = [];
  let after;
  do {
    const limit = Math.min(200, count - items.length);
    const page = await api.read(method, { ...params, after, limit });
    items.push(...page[listField]);
    after = page.next ?? undefined;
  } while (after && items.length < count);
  return { items, hasMore: Boolean(after) };
}
