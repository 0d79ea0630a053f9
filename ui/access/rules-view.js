// A page that lists, creates, edits and removes rules. Groups and Trust rules are such pages.

import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { field, heading, loaded, table } from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { fetchTeamNames } from "../team/choice.js";
import { readRights, rightsFields, rightsSummary, teamField } from "./rights.js";

/**
 * @typedef {import("../lib/dom.js").Content} Content
 *
 * @typedef {object} RuleKind
 * @property {string} prefix of the methods `list`, `set` and `remove`
 * @property {string} title
 * @property {Content} lede
 * @property {Content} empty shown if there are no rules
 * @property {string} nameLabel
 * @property {string} nameHint
 * @property {string} editEffect what saving a changed rule does at once
 * @property {string} removeEffect
 * @property {(rule: any) => Content} [describe] shows the fields that only this kind has
 * @property {(rule?: any) => Content} [fields] edits them
 * @property {(values: FormData) => object} [read] reads them
 */

const POLL_MS = 10_000;
const GRANT_LISTS = ["connections", "repositories", "profiles"];

const keyOf = ({ team, name }) => `${team}/${name}`;

/** @type {(page: import("../app.js").Page, kind: RuleKind) => import("../app.js").View} */
export function rulesView(page, kind) {
  const list = new Resource(page, async () => {
    const [{ rules }, teams] =
      await Promise.all([page.api.read(`${kind.prefix}/list`), fetchTeamNames(page)]);
    return { rules, teams };
  }, () => POLL_MS);

  const ruleFields = (rule) =>
    [kind.fields?.(rule), rightsFields("Connections and limits", GRANT_LISTS, rule)];

  async function save({ name, team }, values, before) {
    const rule = { name, team, ...kind.read?.(values), ...readRights(values, before) };
    await page.api.call(`${kind.prefix}/set`, rule);
    list.refresh();
  }

  function create() {
    const nameInput = h("input", { name: "name", required: true, autocomplete: "off" });
    openDialog({
      title: "New rule",
      body: [
        h("div.fields",
          field(kind.nameLabel, nameInput, kind.nameHint),
          teamField(page, list.value.teams)),
        ruleFields(),
      ],
      action: "Create",
      async submit(values) {
        const name = values.get("name").trim();
        const team = values.get("team") ?? page.identity.team;
        // The server would replace that rule.
        if (list.value.rules.some((rule) => rule.name === name && rule.team === team)) {
          throw new Error(`the team ${team} already has a rule for ${name}; edit that one`);
        }
        await save({ name, team }, values);
      },
    });
  }

  function edit(rule) {
    openDialog({
      title: `Edit the rule for ${rule.name} in ${rule.team}`,
      body: [h("p.quiet", kind.editEffect), ruleFields(rule)],
      action: "Save",
      submit: (values) => save(rule, values, rule),
    });
  }

  function remove({ name, team }) {
    openDialog({
      title: `Remove the rule for ${name} in ${team}?`,
      body: h("p", kind.removeEffect),
      action: "Remove",
      isDangerous: true,
      async submit() {
        await page.api.call(`${kind.prefix}/remove`, { name, team });
        list.refresh();
      },
    });
  }

  const button = (label, action, rule) => h("button",
    { onclick: () => action(rule), "aria-label": `${label} ${rule.name} in ${rule.team}` }, label);
  const columns = [
    { name: kind.nameLabel, cell: (rule) => h("b", rule.name), kind: "name" },
    { name: "Team", cell: (rule) => rule.team },
    { name: "Rule", cell: (rule) => [kind.describe?.(rule), rightsSummary(rule)], kind: "main" },
    {
      name: "Action",
      cell: (rule) => h("div.inline", button("Edit", edit, rule), button("Remove", remove, rule)),
      kind: "action",
    },
  ];
  return {
    draw: () => [
      heading(kind.title, list.value && h("button.primary", { onclick: create }, "New rule")),
      h("p.lede", kind.lede),
      loaded(list, ({ rules }) =>
        rules.length > 0 ? table(kind.title, rules, keyOf, columns) : kind.empty),
    ],
  };
}
