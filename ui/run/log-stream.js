// Follows a run's log, and collects its lines.

const REDRAW_DELAY_MS = 150;

/**
 * @typedef {object} Line
 * @property {number} time
 * @property {string} [execution]
 * @property {"debug" | "info" | "error"} level
 * @property {string} speaker
 * @property {string} text
 */

/** A run's log, or one execution's part of it, as far as it has arrived. */
export class LogStream {
  /** @type {Line[]} Lines are only ever appended. */
  all = [];
  /** @type {Error | undefined} */
  error;
  hasEnded = false;
  #closing = new AbortController();

  /**
   * @param {import("../app.js").Page} page
   * @param {string} runId
   * @param {string} [execution]
   */
  constructor({ api, signal, redraw }, runId, execution) {
    this.execution = execution;
    let redrawTimer;
    const onEvent = ({ timestamp: time, execution, record }) => {
      const { level, target: speaker, message: text } = record;
      this.all.push({ time, execution, level, speaker, text });
      if (this.all.length === 1) redraw();
      // Redraws are throttled, so that a long log loads faster.
      redrawTimer ??= setTimeout(() => {
        redrawTimer = undefined;
        redraw();
      }, REDRAW_DELAY_MS);
    };
    const stopSignal = AbortSignal.any([signal, this.#closing.signal]);
    api.follow("run/logs", { runId, execution }, stopSignal, onEvent)
      .catch((error) => (this.error = error))
      .then(() => {
        this.hasEnded = true;
        redraw();
      });
  }

  close() {
    this.#closing.abort();
  }
}
