// The form for a team's limits and policies.

import { h } from "../lib/dom.js";
import { checkbox, field } from "../lib/parts.js";

const MAX_RUNS = 2 ** 32 - 1;

/** @type {(team: any) => import("../lib/dom.js").Content} */
export function teamFields(team) {
  const { maxRunning, maxQueued, dailyLimit, deliveryProfiles, anyDelivery, images, fixedNetwork } =
    settingsOf(team);
  const runCount = (name, value) =>
    h("input", { name, value, type: "number", min: 0, max: MAX_RUNS, required: true });
  const dailyAmount = (name, props) =>
    h("input", { name, value: dailyLimit[name], type: "number", placeholder: "Any", ...props });
  const list = (name, items, placeholder) =>
    h("input", { name, value: items.join(", "), placeholder, autocomplete: "off" });
  return [
    h("div.fields",
      field("Running runs", runCount("maxRunning", maxRunning), "0 pauses the team."),
      field("Queued runs", runCount("maxQueued", maxQueued), "Further runs are refused.")),
    h("div.fields",
      field("Daily cost ($)", dailyAmount("costUsd", { min: 0, step: "any" }),
        "A day begins at midnight UTC."),
      field("Daily tokens", dailyAmount("tokens", { min: 1 }))),
    field("Only these profiles may deliver", list("deliveryProfiles", deliveryProfiles, "Any"),
      "Only the team's admins can then change them."),
    checkbox("With no such profiles, let members merge from their own graphs with the team's Git " +
      "credentials", { name: "anyDelivery", checked: anyDelivery }),
    field("Only these images", list("images", images, "Any"),
      ["Such as ", h("code", "python, postgres:16, ghcr.io/team/*")]),
    checkbox(["Let containers reach only the hosts in ", h("code", "--allow-host")],
      { name: "fixedNetwork", checked: fixedNetwork }),
  ];
}

/**
 * Returns the settings that differ from those with which the form was opened. Sending only these
 * keeps what someone else has changed meanwhile.
 * @type {(values: FormData, team: any) => object}
 */
export function readChanges(values, team) {
  const number = (name) => (values.get(name) ? Number(values.get(name)) : undefined);
  const list = (name) => values.get(name).split(/[\s,]+/).filter(Boolean);
  const entered = {
    maxRunning: number("maxRunning"),
    maxQueued: number("maxQueued"),
    dailyLimit: { costUsd: number("costUsd"), tokens: number("tokens") },
    deliveryProfiles: list("deliveryProfiles"),
    anyDelivery: values.has("anyDelivery"),
    images: list("images"),
    fixedNetwork: values.has("fixedNetwork"),
  };
  const before = settingsOf(team);
  const isChanged = ([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]);
  return Object.fromEntries(Object.entries(entered).filter(isChanged));
}

/** Fills in the defaults, which the API leaves out. */
function settingsOf(team) {
  const defaults = { deliveryProfiles: [], anyDelivery: false, images: [], fixedNetwork: false };
  const { costUsd, tokens } = team.dailyLimit ?? {};
  return { ...defaults, ...team, dailyLimit: { costUsd, tokens } };
}
