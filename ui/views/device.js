// The page on which a person confirms the code that `zeroshot target login` shows.
//
// The code is always typed, and never taken from the URL. Otherwise, a link and one click would
// give a stranger's device the person's rights.

import { afterRedraw, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { Operation } from "../lib/operation.js";
import { definitionList, errorNotice, field, select, warningNotice } from "../lib/parts.js";
import { link } from "../lib/route.js";
import { beginProviderSignIn } from "../lib/session.js";

const COMMAND = h("code", "zeroshot target login");

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function deviceView(page) {
  const draw = page.identity.kind === "browser" ? confirmation(page) : signInAdvice(page);
  return { draw: () => h("div.device.card", draw()) };
}

function signInAdvice(page) {
  const operation = new Operation(page);
  return () => [
    h("h1", "Sign in a device"),
    page.provider
      ? [
        h("p", "You are signed in with an API key, which cannot authorise a device."),
        operation.button(`Sign in with ${page.provider}`, beginProviderSignIn),
        operation.notice(),
      ]
      : h("p", "There is no identity provider at this address. Open the one that ", COMMAND,
        " has printed, or give the device an API key."),
  ];
}

/** Returns a function that draws the current step: the code, the question, or the result. */
function confirmation(page) {
  let step = { draw: codeForm };
  let error;
  let isBusy = false;
  // The heading gets the focus, so that a second press of Enter decides nothing.
  const title = (text) => h("h1", { tabindex: -1 }, text);
  const focusStep = () => afterRedraw(() =>
    (document.querySelector(".device input") ?? document.querySelector(".device h1"))?.focus());

  async function advance(nextStep) {
    if (isBusy) return;
    isBusy = true;
    try {
      step = await nextStep();
      error = undefined;
    } catch (failure) {
      error = failure;
    }
    isBusy = false;
    page.redraw();
    focusStep();
  }

  function findDevice(event) {
    event.preventDefault();
    const userCode = event.target.querySelector("input").value.trim();
    advance(async () => {
      if (!userCode) throw new Error("type the code that the command shows");
      const device = await page.api.call("device/show", { userCode });
      const team = page.identity.teams.includes(device.team) ? device.team : page.identity.team;
      return { draw: question, userCode, device, team };
    });
  }

  const decide = (approve) => advance(async () => {
    const { userCode, team } = step;
    await page.api.call("device/decide", { userCode, approve, team });
    return { draw: approve ? approved : refused, team };
  });

  function codeForm() {
    const input = {
      required: true,
      autocomplete: "off",
      autocapitalize: "characters",
      spellcheck: "false",
    };
    return h("form.stack", { onsubmit: findDevice },
      title("Sign in a device"),
      h("p", "Type the code that ", COMMAND, " shows in your own terminal."),
      field("Code", h("input.user-code", input)),
      error && errorNotice(error),
      h("button.primary", "Continue"));
  }

  function question({ userCode, device, team }) {
    const { name, teams } = page.identity;
    const teamChoice = { ".value": team, onchange: ({ target }) => { step.team = target.value; } };
    return [
      title("Authorise a device to act as you?"),
      h("p", "The device will be signed in as ", h("b", name),
        ". It can do all that you can do in the team, and use your connections."),
      definitionList({
        Code: h("code", userCode.toUpperCase()),
        "Its address": device.address,
        "Asked at": format.dateTime(device.requestedAt),
        Team: teams.length === 1 && team,
      }),
      teams.length > 1 && field("Team", select(teamChoice, teams.map((team) => [team, team]))),
      device.team && !teams.includes(device.team) &&
        h("p.problem", `It has asked for the team ${device.team}, which you are not in.`),
      warningNotice("Approve only if you have just run ", COMMAND, " yourself. ",
        "If someone else sent you this code, refuse: approving would give them your access."),
      error && errorNotice(error),
      h("div.actions",
        error && h("button", { onclick: () => advance(() => ({ draw: codeForm })) }, "Start again"),
        h("button", { onclick: () => decide(false) }, "Refuse"),
        h("button.primary", { onclick: () => decide(true) }, "Approve")),
    ];
  }

  const result = (heading, ...text) =>
    [title(heading), h("p", text), h("a", { href: link([]) }, "Go to the runs")];

  function approved({ team }) {
    return result("The device is authorised",
      `It acts as ${page.identity.name} in the team ${team}. Go back to your terminal. `,
      h("code", "zeroshot target logout"), " ends its login.");
  }

  function refused() {
    return result("The device was refused", "It has no access, and its code no longer works.");
  }

  focusStep();
  return () => step.draw(step);
}
