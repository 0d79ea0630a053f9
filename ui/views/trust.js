// The Trust rules page, whose rules let CI jobs trade their id tokens for keys.

import { rulesView } from "../access/rules-view.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { emptyState, field } from "../lib/parts.js";

const KNOWN_ISSUERS = {
  "https://token.actions.githubusercontent.com": "GitHub Actions",
  "https://gitlab.com": "GitLab CI",
};
const CLAIMS_HINT = "One NAME=VALUE on each line. Repeat a name to allow several values. " +
  "GitHub needs repository_id or repository_owner_id, and GitLab project_id or namespace_id.";

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function trustView(page) {
  return rulesView(page, {
    prefix: "trust",
    title: "Trust rules",
    lede: "What CI jobs may do with the id token of their CI system, and no stored secret.",
    empty: emptyState("No trust rules", "Make one for each repository whose jobs start runs."),
    nameLabel: "Name",
    nameHint: "Its jobs act as a user of this name.",
    editEffect: "A change ends the keys that jobs have got from this rule.",
    removeEffect: "The keys that jobs have got from it stop working, and no job gets another.",
    describe,
    fields,
    read: (values) => ({
      issuer: values.get("issuer").trim(),
      claims: parseClaims(values.get("claims")),
    }),
  });
}

function describe({ issuer, claims }) {
  const claim = ([name, values]) =>
    h("li", h("code", name), " is ", format.alternatives(values));
  return h("ul.claims", h("li", "Tokens of ", issuer), Object.entries(claims).map(claim));
}

function fields({ issuer, claims = {} } = {}) {
  const lines = Object.entries(claims)
    .flatMap(([name, values]) => values.map((value) => `${name}=${value}`));
  const issuerInput = { name: "issuer", type: "url", required: true, list: "issuers" };
  const claimsInput = { name: "claims", required: true, rows: 3, spellcheck: "false" };
  return [
    field("Issuer", h("input", { ...issuerInput, value: issuer })),
    h("datalist", { id: "issuers" },
      Object.entries(KNOWN_ISSUERS).map(([value, label]) => h("option", { value }, label))),
    field("Claims that a token must have", h("textarea", {
      ...claimsInput,
      placeholder: "repository_id=123456\nref=refs/heads/main",
      ".value": lines.join("\n"),
    }), CLAIMS_HINT),
  ];
}

function parseClaims(text) {
  const claims = new Map();
  for (const line of text.split("\n").map((line) => line.trim()).filter(Boolean)) {
    const [, name, value] = /^([^=]+?)\s*=\s*(.+)$/.exec(line) ?? [];
    if (!name) throw new Error(`the claim \`${line}\` is not in the form NAME=VALUE`);
    claims.set(name, [...(claims.get(name) ?? []), value]);
  }
  return Object.fromEntries(claims);
}
