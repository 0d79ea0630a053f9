// The Keys page, which lists, creates and revokes API keys.

import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import {
  badge, checkbox, copyButton, emptyState, field, heading, loaded, relativeTime, select, table,
} from "../lib/parts.js";
import { Resource } from "../lib/resource.js";

const POLL_MS = 10_000;
const SCOPES = {
  "runs:read": "see runs",
  "runs:submit": "start runs, and steer, continue and deliver its own",
  "runs:control": "stop and resume runs, and direct those of others",
  "runs:approve": "approve and reject work",
  "profiles:write": "store profiles",
  "connections:write": "store secrets",
  "metrics:read": "read metrics",
  admin: "all of these, keys and the audit log",
};
const LIFETIMES = [1, 7, 30, 90, 365].map((days) => [days * 86_400, format.plural(days, "day")]);
const GRANTS = {
  connections: "The team's connections that it may use",
  repositories: "Only these repositories",
  profiles: "Only these profiles",
  forgeUsers: "Account names on forges, if they differ from its name",
  groups: "Groups, which an approve step can name",
};

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function keysView(page) {
  const keys = new Resource(page, () => page.api.read("key/list"), () => POLL_MS);

  function create() {
    openDialog({
      title: "New key",
      body: keyFields(),
      action: "Create",
      async submit(values) {
        showOnce(await page.api.call("key/create", readKeyForm(values)));
        keys.refresh();
      },
    });
  }

  function revoke({ id, name }) {
    openDialog({
      title: `Revoke the key of ${name}?`,
      body: [
        h("p", "It stops working within a second, for good. That alone stops no run."),
        checkbox(
          `Remove ${name}: revoke all their keys, stop their runs, and delete their own ` +
            "connections and profiles",
          { name: "purge" }),
      ],
      action: "Revoke",
      isDangerous: true,
      async submit(values) {
        await page.api.call("key/revoke", { id, purge: values.has("purge") });
        keys.refresh();
      },
    });
  }

  const revokeButton = (key) => isValid(key) &&
    h("button", { onclick: () => revoke(key), "aria-label": `Revoke ${key.name}` }, "Revoke");
  const columns = [...COLUMNS, { name: "Action", cell: revokeButton, kind: "action" }];
  const list = ({ keys: all }) => all.length > 0
    ? table("Keys", all.toReversed(), (key) => key.id, columns)
    : emptyState("No keys", "Make one for each person or system.");
  return {
    draw: () => [
      heading("Keys", h("button.primary", { onclick: create }, "New key")),
      loaded(keys, list),
    ],
  };
}

function keyFields() {
  const scopeBox = ([scope, meaning]) =>
    checkbox([h("code", scope), h("span.quiet", ` ${meaning}`)],
      { name: "scopes", value: scope, checked: scope === "runs:read" });
  const grantField = ([name, label]) => field(label, h("input", { name, placeholder: "a, b" }));
  return [
    h("div.fields",
      field("Name", h("input", { name: "name", required: true, autocomplete: "off" })),
      field("Lasts", select({ name: "lifetime", ".value": String(90 * 86_400) }, LIFETIMES))),
    h("fieldset", h("legend", "Scopes"), Object.entries(SCOPES).map(scopeBox)),
    h("details",
      h("summary", "Team, groups, connections and limits"),
      h("div.stack",
        field("Team", h("input", { name: "team", placeholder: "Your own" })),
        Object.entries(GRANTS).map(grantField))),
  ];
}

function readKeyForm(values) {
  if (!values.has("scopes")) throw new Error("choose at least one scope");
  const listIn = (name) => values.get(name).split(",").map((part) => part.trim()).filter(Boolean);
  return {
    name: values.get("name").trim(),
    scopes: values.getAll("scopes"),
    expiresInSeconds: Number(values.get("lifetime")),
    team: values.get("team").trim() || undefined,
    grants: Object.fromEntries(Object.keys(GRANTS).map((name) => [name, listIn(name)])),
  };
}

function showOnce({ name, key }) {
  openDialog({
    title: `The key of ${name}`,
    body: [
      h("p", "Copy it now. The target keeps only its hash, so it is shown this once."),
      h("div.secret", h("code", key), copyButton("Copy", () => key)),
    ],
    action: "Done",
  });
}

const isValid = (key) => !key.revokedAt && key.expiresAt > Date.now();

function validity(key) {
  if (isValid(key)) return `valid until ${format.date(key.expiresAt)}`;
  return badge("cancelled", key.revokedAt ? "Revoked" : "Expired");
}

function permissions({ scopes, grants }) {
  const granted = Object.keys(GRANTS).filter((name) => grants[name]?.length > 0);
  return [
    scopes.map((scope) => h("code.tag", scope)),
    granted.map((name) => h("p.quiet", `${name}: ${grants[name].join(", ")}`)),
  ];
}

const nameCell = ({ name, id }) => [h("b.clipped", name), h("code.quiet", id)];

const COLUMNS = [
  { name: "Name", cell: nameCell, kind: "lead" },
  { name: "Rights", cell: permissions, kind: "main" },
  { name: "Team", cell: (key) => key.team },
  { name: "Last used", cell: (key) => (key.lastUsedAt ? relativeTime(key.lastUsedAt) : "never") },
  { name: "State", cell: validity },
];
