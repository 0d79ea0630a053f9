// Shows and edits the team, scopes and grants of an API key, a group rule or a trust rule.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { checkbox, field, select } from "../lib/parts.js";

/**
 * @typedef {import("../lib/dom.js").Content} Content
 * @typedef {import("../app.js").Page} Page
 * @typedef {{scopes: string[], grants: Record<string, any>}} Rights
 */

const SCOPES = {
  "runs:read": "see runs",
  "runs:submit": "start runs, and steer, continue and deliver its own",
  "runs:control": "stop and resume runs, and direct those of others",
  "runs:approve": "approve and reject work",
  "profiles:write": "store profiles",
  "connections:write": "store secrets",
  "metrics:read": "read metrics",
  admin: "all of these, users, keys and the audit log",
};
const LISTS = {
  connections: { name: "connections", label: "The team's connections that it may use" },
  repositories: { name: "repositories", label: "Only these repositories" },
  profiles: { name: "profiles", label: "Only these profiles" },
  forgeUsers: { name: "forge users", label: "Account names on forges, if not its own name" },
  groups: { name: "groups", label: "Groups, which an approve step can name" },
};
/** @type {Rights} */
const DEFAULT_RIGHTS = { scopes: ["runs:read"], grants: {} };

const joined = (list = []) => list.join(", ");

/**
 * Draws the choice among `teams`, if there are any. Its value is named `team`.
 * @type {(page: Page, teams: string[]) => Content}
 */
export function teamField({ identity }, teams) {
  const props = { name: "team", ".value": identity.team };
  return teams.length > 0 && field("Team", select(props, teams.map((name) => [name, name])));
}

/**
 * @param {string} summary the label of the part that holds the grants
 * @param {(keyof typeof LISTS)[]} lists the lists of grants that can be edited
 * @param {Rights} [rights] the values to start with
 * @returns {Content}
 */
export function rightsFields(summary, lists, { scopes, grants } = DEFAULT_RIGHTS) {
  const scopeBox = ([scope, meaning]) =>
    checkbox([h("code", scope), h("span.quiet", ` ${meaning}`)],
      { name: "scopes", value: scope, checked: scopes.includes(scope) });
  const listField = (name) => field(LISTS[name].label,
    h("input", { name, placeholder: "a, b", autocomplete: "off", value: joined(grants[name]) }));
  const limitField = (label, name, props) => field(label,
    h("input", { name, type: "number", value: grants.dailyLimit?.[name], ...props }));
  return [
    h("fieldset", h("legend", "Scopes"), Object.entries(SCOPES).map(scopeBox)),
    h("details", { open: describeGrants(grants).length > 0 },
      h("summary", summary),
      h("div.stack",
        lists.map(listField),
        h("div.fields",
          limitField("Daily cost limit ($)", "costUsd", { min: 0, step: "any" }),
          limitField("Daily token limit", "tokens", { min: 1 })))),
  ];
}

/**
 * Reads the values of `rightsFields`. A list that was not edited is kept exactly as it was, because
 * its items may contain commas.
 * @type {(values: FormData, before?: Rights) => Rights}
 */
export function readRights(values, before = DEFAULT_RIGHTS) {
  if (!values.has("scopes")) throw new Error("choose at least one scope");
  const number = (name) => (values.get(name) ? Number(values.get(name)) : undefined);
  const dailyLimit = { costUsd: number("costUsd"), tokens: number("tokens") };
  const grants = { ...before.grants, dailyLimit };
  for (const name of Object.keys(LISTS)) {
    const text = values.get(name);
    if (text === null || text === joined(grants[name])) continue;
    grants[name] = text.split(",").map((part) => part.trim()).filter(Boolean);
  }
  return { scopes: values.getAll("scopes"), grants };
}

/** @type {(rights: Rights) => Content} */
export function rightsSummary({ scopes, grants }) {
  return [
    scopes.map((scope) => h("code.tag", scope)),
    describeGrants(grants).map((line) => h("p.quiet", line)),
  ];
}

function describeGrants(grants) {
  const { costUsd, tokens } = grants.dailyLimit ?? {};
  const limits = [
    costUsd !== undefined && format.dollars(costUsd),
    tokens !== undefined && format.plural(tokens, "token"),
  ];
  const lines = Object.entries(LISTS).map(([key, { name }]) => [name, grants[key]]);
  lines.push(["daily limit", limits.filter(Boolean)]);
  return lines.filter(([, list]) => list?.length > 0)
    .map(([name, list]) => `${name}: ${joined(list)}`);
}
