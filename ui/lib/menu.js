// A button that opens a menu under itself.

import { h } from "./dom.js";
import { icon } from "./icons.js";

/** @typedef {import("./dom.js").Content} Content */

/**
 * @param {string} id unique on the page
 * @param {Content} label
 * @param {Content} items links or buttons. A click on one closes the menu.
 * @param {object} [props] of the button
 * @returns {Content}
 */
export function menu(id, label, items, props) {
  return [
    h("button.menu-button", { popovertarget: id, ...props },
      h("span.clipped", label), icon("down")),
    h("div.menu", { id, popover: true, onbeforetoggle: place, onclick: close }, items),
  ];
}

function place({ currentTarget: popover }) {
  const button = popover.previousElementSibling.getBoundingClientRect();
  popover.style.top = `${scrollY + button.bottom + 4}px`;
  popover.style.right = `${document.documentElement.clientWidth - button.right}px`;
}

function close({ currentTarget: popover }) {
  popover.togglePopover(false);
}
