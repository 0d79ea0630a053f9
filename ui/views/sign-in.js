// The sign-in page.

import { h, render } from "../lib/dom.js";
import { errorNotice, field } from "../lib/parts.js";
import { signIn } from "../lib/session.js";

/**
 * Shows the sign-in page, and returns once the user has signed in.
 * @param {Element} root
 * @param {import("../lib/session.js").Session} session
 * @param {Error} [lastError] why the user must sign in again
 * @returns {Promise<void>}
 */
export function showSignIn(root, session, lastError) {
  const { promise, resolve } = Promise.withResolvers();

  function onsubmit(event) {
    event.preventDefault();
    const input = event.target.querySelector("input");
    const key = input.value.trim();
    input.value = "";
    signIn(key).then(resolve, draw);
  }

  function draw(error) {
    render(root, h("main.entrance",
      h("img", { src: "icon.svg", alt: "" }),
      session.signIn === "key" ? keyForm(session, error, onsubmit) : codeAdvice()));
    root.querySelector("input")?.focus();
  }

  document.title = "Sign in · Zeroshot";
  draw(lastError);
  return promise;
}

function keyForm(session, error, onsubmit) {
  // The field has no name, so the key cannot end up in a URL even if the form is submitted.
  const input = { type: "password", required: true, autocomplete: "off", placeholder: "zsk_…" };
  return [
    h("h1", "Sign in to Zeroshot"),
    h("p.quiet", session.name),
    h("form.card", { onsubmit },
      field("API key", h("input", input), "It is sent once, and this page does not keep it."),
      error && errorNotice(error),
      h("button.primary", "Sign in")),
    h("p.quiet", "An admin makes one with ", h("code", "zeroshot key create"), "."),
  ];
}

function codeAdvice() {
  return [
    h("h1", "This page needs its link"),
    h("p.quiet",
      "Open the link that ", h("code", "zeroshot ui"), " printed when it last started. ",
      "The code in it keeps other sites and other users of this machine out."),
  ];
}
