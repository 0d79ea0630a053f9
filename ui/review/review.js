// One person's review of one run: the diff that they read, what they type, and sending that.
// A run's page and the inbox both use it.

import { Draft } from "./draft.js";
import { ShownChange } from "./shown-change.js";

export class Review {
  isSending = false;
  /** @type {Error | undefined} Why the last reply was not taken. */
  error;
  /** @type {{text: string, successor?: string} | undefined} The last reply that was taken. */
  sent;
  #onSent;

  /**
   * @param {import("../app.js").Page} page
   * @param {string} runId
   * @param {(successor?: string) => void} onSent is given the run that the reply started, if any
   */
  constructor(page, runId, onSent) {
    this.page = page;
    this.runId = runId;
    this.draft = new Draft(page.user, runId);
    this.change = new ShownChange(page, runId);
    this.#onSent = onSent;
  }

  /**
   * Changes the draft, unless it is being sent.
   * @param {(draft: Draft) => void} change
   */
  edit(change) {
    if (this.isSending) return;
    change(this.draft);
    this.sent = undefined;
    this.page.redraw();
  }

  /**
   * Sends the draft as the `words` of a call. The draft is cleared only once the run has taken it.
   * @param {{method: string, params?: object, confirmation: string, ifEmpty?: string}} reply
   *   `ifEmpty` is the error for a reply that needs words and has none
   * @returns {Promise<boolean>} whether the run has taken it
   */
  async send({ method, params, confirmation, ifEmpty }) {
    if (this.isSending) return false;
    this.isSending = true;
    this.error = undefined;
    this.sent = undefined;
    this.page.redraw();
    try {
      const words = this.draft.toWords(this.change.tree) || undefined;
      if (!words && ifEmpty) throw new Error(ifEmpty);
      const result = await this.page.api.call(method, { runId: this.runId, ...params, words });
      // The server does not record a repeat's words, so they stay here.
      if (result.isRepeat) throw new Error("you have sent this before, so nothing has changed");
      const successor = result.runId === this.runId ? undefined : result.runId;
      this.draft.clear();
      this.sent = { text: confirmation, successor };
      if (!this.page.signal.aborted) this.#onSent(successor);
    } catch (error) {
      this.error = error;
    }
    this.isSending = false;
    this.page.redraw();
    return !this.error;
  }
}
