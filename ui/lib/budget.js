// The form fields for the limits of a run that is started or resumed.

import { h } from "./dom.js";
import { field } from "./parts.js";

/** @returns {import("./dom.js").Content} */
export function budgetFields() {
  const time = { name: "time", pattern: "\\d+[smhd]", title: "Such as 90s, 20m or 2h" };
  return h("div.fields",
    field("Cost limit ($)", h("input", { name: "costUsd", type: "number", min: 0, step: "any" })),
    field("Token limit", h("input", { name: "tokens", type: "number", min: 1 })),
    field("Time limit", h("input", { ...time, placeholder: "Such as 2h" })));
}

/**
 * @param {FormData} values
 * @returns {{costUsd?: number, tokens?: number, time?: string}}
 */
export function readBudget(values) {
  const number = (name) => (values.get(name) ? Number(values.get(name)) : undefined);
  const time = values.get("time") || undefined;
  return { costUsd: number("costUsd"), tokens: number("tokens"), time };
}
