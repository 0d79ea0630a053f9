// Loads all that the page shows of one run, and keeps it up to date. The server computes every
// state, and this module only fetches them.

import { Resource } from "../lib/resource.js";
import { LogStream } from "./log-stream.js";
import { parsePatch } from "./patch.js";

const LIVE_POLL_MS = 1000;
const FINISHED_POLL_MS = 15_000;
const DEPENDENCY_POLL_MS = 5000;

export class RunRecord {
  /** How each execution ended, by its id. */
  endings = new Map();
  #page;
  #historyCursor;
  #log;
  #transcript;
  #dependencies;
  #resources = new Map();

  /**
   * @param {import("../app.js").Page} page
   * @param {string} runId
   */
  constructor(page, runId) {
    this.#page = page;
    this.runId = runId;
    /** The run's outline and bindings, and its summary, moment, usage, report and requests now. */
    this.present = new Resource(page, (last) => this.#fetchPresent(last), ({ summary }) =>
      summary.status.phase === "finished" ? FINISHED_POLL_MS : LIVE_POLL_MS);
  }

  /** Returns the whole log, which is fetched on first use. */
  log() {
    return (this.#log ??= new LogStream(this.#page, this.runId));
  }

  /**
   * Returns one execution's log. It has its own stream, so it does not wait for earlier lines.
   * @param {string} execution
   */
  transcript(execution) {
    if (this.#transcript?.execution !== execution) {
      this.#transcript?.close();
      this.#transcript = new LogStream(this.#page, this.runId, execution);
    }
    return this.#transcript;
  }

  /** @type {(method: string, params?: object) => Promise<any>} */
  read(method, params) {
    return this.#page.api.read(method, { runId: this.runId, ...params });
  }

  /** Returns the summaries of the runs that this one waits for, by id. They load on first use. */
  dependencies() {
    const fetch = (last) => this.#fetchDependencies(last);
    return (this.#dependencies ??= new Resource(this.#page, fetch, () => DEPENDENCY_POLL_MS));
  }

  /** Returns the receipt of the latest delivery, or null. */
  receipt() {
    const { status, delivery } = this.present.value.moment;
    const fetch = () => this.read("run/receipt").catch((error) => {
      if (error.code !== "NOT_FOUND") throw error;
      return null;
    });
    return this.#cachedResource("receipt", `${delivery?.head} ${status.phase}`, fetch);
  }

  /**
   * Returns an execution's details. They are fetched again even after the execution has ended,
   * because its patch is recorded later.
   * @param {string} execution
   */
  execution(execution) {
    return this.#cachedResource(execution, this.present.value.summary.atCursor, async () => {
      const details = await this.read("run/execution", { execution });
      return { ...details, change: parsePatch(details.patches.join("\n")) };
    });
  }

  /** Returns a resource that is fetched on first use, and again whenever `version` changes. */
  #cachedResource(name, version, fetch) {
    const cached = this.#resources.get(name);
    const resource = cached?.resource ?? new Resource(this.#page, fetch);
    if (cached && cached.version !== version) resource.refresh();
    this.#resources.set(name, { resource, version });
    return resource;
  }

  async #fetchPresent(last) {
    const summary = await this.read("run/inspect");
    const requests = summary.requests ? (await this.read("inbox/list")).items : [];
    const isUnchanged = summary.atCursor === last?.summary.atCursor;
    if (isUnchanged && summary.status.phase === "finished") return { ...last, summary, requests };
    const [outline, bindings, moment, usage, report] = await Promise.all([
      last?.outline ?? this.read("run/outline"),
      last?.bindings ?? this.#fetchBindings(),
      this.read("run/moment"),
      this.read("run/usage"),
      isUnchanged ? last.report : this.read("run/report"),
    ]);
    // These are fetched after the moment, so that every execution that ended in it has its ending.
    await this.#fetchEndings();
    if (!last) this.#watch(summary);
    return { summary, outline, bindings, moment, usage, report, requests };
  }

  /** Skips the runs that have succeeded, and leaves out those that the user may not see. */
  async #fetchDependencies(last) {
    const found = new Map(last);
    const { after = [], isBlocked } = this.present.value.summary;
    for (const runId of isBlocked ? after : []) {
      if (found.get(runId)?.status.terminalResult?.status === "succeeded") continue;
      try {
        found.set(runId, await this.read("run/inspect", { runId }));
      } catch (error) {
        if (error.code !== "NOT_FOUND") throw error;
      }
    }
    return found;
  }

  /** A process can be too large to send. The rest of the page does not depend on it. */
  async #fetchBindings() {
    try {
      return (await this.read("run/process")).runtime.nodes;
    } catch (error) {
      if (error.code !== "response.too_large") throw error;
      return {};
    }
  }

  async #fetchEndings() {
    let hasMore = true;
    while (hasMore) {
      const page = await this.read("run/history", { after: this.#historyCursor });
      for (const { execution, change } of page.events) {
        if (change.ended) this.endings.set(execution, change.ended);
      }
      hasMore = page.hasMore;
      this.#historyCursor = page.next;
    }
  }

  /** Refreshes as soon as the run changes. Polling continues, and reports any lasting error. */
  #watch({ runId, atCursor }) {
    const { api, signal } = this.#page;
    const refresh = () => document.hidden || this.present.refresh();
    api.follow("run/watch", { runId, fromCursor: atCursor }, signal, refresh).catch(refresh);
  }
}
