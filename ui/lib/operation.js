// Runs a button's call when it needs no dialog, and shows the result on the page.

import { h } from "./dom.js";
import { statusIcon } from "./icons.js";
import { errorNotice } from "./parts.js";

/** @typedef {import("./dom.js").Content} Content */

/** The state of a group of buttons, of which one acts at a time. */
export class Operation {
  #page;
  #isBusy = false;
  #notice;

  /** @param {import("../app.js").Page} page */
  constructor(page) {
    this.#page = page;
  }

  /**
   * @param {string} label
   * @param {() => Promise<Content | void>} action returns the message to show, if any
   * @param {object} [props]
   * @returns {Content}
   */
  button(label, action, props) {
    const onclick = () => this.#run(action);
    return h("button", { onclick, "aria-disabled": this.#isBusy, ...props }, label);
  }

  /** Draws the message or the error of the latest action. */
  notice() {
    return this.#notice;
  }

  async #run(action) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.#notice = undefined;
    this.#page.redraw();
    this.#notice = await action().then(successNotice, (error) => errorNotice(error));
    this.#isBusy = false;
    this.#page.redraw();
  }
}

function successNotice(message) {
  return message && h("div.notice", { role: "status", "data-standing": "accepted" },
    statusIcon("accepted", null),
    h("div", h("p", message)));
}
