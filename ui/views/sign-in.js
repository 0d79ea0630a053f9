// The sign-in page.

import { h, render } from "../lib/dom.js";
import { errorNotice, field } from "../lib/parts.js";
import { currentRoute } from "../lib/route.js";
import { beginProviderSignIn, signIn } from "../lib/session.js";

/**
 * Shows the sign-in page, and returns once the user has signed in with a key. A sign-in through
 * the identity provider leaves the page instead.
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
    input.focus();
    signIn(key).then(resolve, draw);
  }

  function draw(error) {
    const onProviderClick = () => beginProviderSignIn().catch(draw);
    render(root, h("main.entrance",
      h("img", { src: "icon.svg", alt: "" }),
      session.signIn === "key"
        ? choices(session, error, onProviderClick, onsubmit)
        : codeAdvice()));
  }

  document.title = "Sign in · Zeroshot";
  draw(lastError);
  root.querySelector("button, input")?.focus();
  return promise;
}

function choices({ name, provider }, error, onProviderClick, onsubmit) {
  // The field has no name, so the key cannot end up in a URL even if the form is submitted.
  const input = { type: "password", required: true, autocomplete: "off", placeholder: "zsk_…" };
  return [
    h("h1", "Sign in to Zeroshot"),
    h("p.quiet", name),
    provider && currentRoute().path[0] === "device" &&
      h("p", "After signing in, you type the code that your terminal shows."),
    error && errorNotice(error),
    provider && [
      h("button.primary.provider", { onclick: onProviderClick }, `Sign in with ${provider}`),
      h("p.quiet", "or"),
    ],
    h("form.card", { onsubmit },
      field("API key", h("input", input), "It is sent once, and this page does not keep it."),
      provider ? h("button", "Sign in with the key") : h("button.primary", "Sign in")),
    h("p.quiet", "An admin makes a key with ", h("code", "zeroshot key create"), "."),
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
