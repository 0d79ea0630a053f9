// Modal dialogs with a form.

import { h, render } from "./dom.js";
import { errorNotice } from "./parts.js";

/** @typedef {import("./dom.js").Content} Content */

/**
 * Opens a modal form. If `submit` fails, the form stays open and shows the error.
 *
 * @param {object} form
 * @param {string} form.title
 * @param {Content | ((redraw: () => void) => Content)} form.body a function, if it can change
 * @param {string} form.action the label of its button
 * @param {boolean} [form.isDangerous]
 * @param {(values: FormData) => Promise<unknown>} [form.submit] omitted for a plain message
 */
export function openDialog({ title, body, action, isDangerous, submit }) {
  const dialog = document.createElement("dialog");
  let isBusy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    draw();
    try {
      await submit?.(new FormData(event.target));
      dialog.close();
    } catch (error) {
      isBusy = false;
      draw(error);
    }
  }

  function draw(error) {
    render(dialog, h("form", { onsubmit },
      h("h2", title),
      typeof body === "function" ? body(() => draw()) : body,
      error && errorNotice(error),
      h("div.actions",
        submit && h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        h(isDangerous ? "button.danger" : "button.primary", { "aria-disabled": isBusy }, action))));
  }

  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  draw();
  document.body.append(dialog);
  dialog.showModal();
}

/** Closes all dialogs, when the page that they belong to is left. */
export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
