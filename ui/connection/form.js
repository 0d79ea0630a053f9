// The part of a form that takes a connection's variables. Values stay in their controls, and so
// leave the page when the dialog closes.

import { h } from "../lib/dom.js";

const MAX_VARIABLES = 64;
const SUGGESTED_NAMES = [
  "ANTHROPIC_API_KEY",
  "OPENAI_API_KEY",
  "GIT_HOST",
  "GIT_USERNAME",
  "GIT_PASSWORD",
  "GIT_SSH_PRIVATE_KEY",
  "GIT_SSH_KNOWN_HOSTS",
  "GITHUB_APP_ID",
  "GITHUB_APP_PRIVATE_KEY",
  "GH_TOKEN",
  "FORGE_TOKEN",
];
/** A browser may keep what it completes, and send what it spell-checks to a service. */
const TEXT = { required: true, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/**
 * Returns a function that draws a row for each variable, with buttons to add and remove rows.
 * @param {string[]} names the variables to begin with
 * @returns {(redraw: () => void) => import("../lib/dom.js").Content}
 */
export function variableFields(names) {
  let lastKey = 0;
  const newRow = (name) => ({ key: ++lastKey, name });
  let rows = names.map(newRow);

  function change(changed, redraw) {
    rows = changed;
    redraw();
    document.querySelector(".variable:has(+ datalist) input").focus();
  }

  function drawRow(row, index, redraw) {
    const label = (text) => ({ "aria-label": `${text} ${index + 1}` });
    const onclick = () => change(rows.filter((other) => other !== row), redraw);
    const removal = { onclick, ...label("Remove variable") };
    return h("div.variable", { key: row.key },
      h("input", {
        name: "variable",
        value: row.name,
        placeholder: "VARIABLE",
        list: "variable-names",
        pattern: "\\s*[A-Za-z_]\\w*\\s*",
        title: "Letters, digits and _",
        ...label("Variable"),
        ...TEXT,
      }),
      // A password field would drop the line breaks of a private key. The style sheet masks this.
      h("textarea", { name: "value", rows: 1, placeholder: "Value", ...label("Value"), ...TEXT }),
      h("button.square", { type: "button", disabled: rows.length === 1, ...removal }, "×"));
  }

  return (redraw) => {
    const add = () => change([...rows, newRow("")], redraw);
    return h("fieldset.variables",
      h("legend", "Variables"),
      rows.map((row, index) => drawRow(row, index, redraw)),
      h("datalist", { id: "variable-names" },
        SUGGESTED_NAMES.map((value) => h("option", { value }))),
      h("div.variable-actions",
        h("button", { type: "button", onclick: add, disabled: rows.length >= MAX_VARIABLES },
          "Add a variable"),
        h("label.check", h("input.reveal", { type: "checkbox" }), "Show what I type")));
  };
}

/** @type {(values: FormData) => Record<string, string>} */
export function readVariables(values) {
  const names = values.getAll("variable").map((name) => name.trim());
  const repeated = names.find((name, index) => names.indexOf(name) !== index);
  if (repeated) throw new Error(`the variable ${repeated} is given twice; remove one of them`);
  const secrets = values.getAll("value").map(withoutStrayLineBreaks);
  return Object.fromEntries(names.map((name, index) => [name, secrets[index]]));
}

/** A copied token often ends with a line break. A value of several lines is kept as it is. */
function withoutStrayLineBreaks(text) {
  const lines = text.split("\n").filter(Boolean);
  return lines.length === 1 ? lines[0] : text;
}
