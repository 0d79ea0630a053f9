// The Keys page, which lists, creates and revokes API keys.

import { readRights, rightsFields, rightsSummary, teamField } from "../access/rights.js";
import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import {
  badge, checkbox, copyButton, emptyState, field, heading, loaded, relativeTime, select, table,
} from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { link } from "../lib/route.js";
import { fetchTeamNames } from "../team/choice.js";

const POLL_MS = 10_000;
const LIFETIMES = [1, 7, 30, 90, 365].map((days) => [days * 86_400, format.plural(days, "day")]);
const GRANT_LISTS = ["connections", "repositories", "profiles", "forgeUsers", "groups"];

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function keysView(page) {
  const keys = new Resource(page, async () => {
    const [list, teams] = await Promise.all([page.api.read("key/list"), fetchTeamNames(page)]);
    return { ...list, teams };
  }, () => POLL_MS);

  function create() {
    const fields = keyFields(page, keys.value.teams);
    /** The user of whom the server has asked whether they are still the same person. */
    let doubted;
    openDialog({
      title: "New key",
      body: () => [fields, doubted && sameUserBox(doubted)],
      action: "Create",
      async submit(values) {
        const key = readKeyForm(values);
        try {
          showOnce(await page.api.call("key/create", key));
        } catch (error) {
          // This refusal has no code of its own, and its advice is for the command line.
          if (!error.message.includes("--same-user")) throw error;
          doubted = key;
          throw new Error(`the key of ${key.name} was revoked, and a new one would get their ` +
            "stored secrets; confirm that this is the same person, or first remove them in Users");
        }
        keys.refresh();
      },
    });
  }

  function revoke({ id, name }) {
    openDialog({
      title: `Revoke the key of ${name}?`,
      body: [
        h("p", "It stops working within a second, for good. That alone stops no run."),
        h("p", "To end all their access, runs and secrets, remove them on the page ",
          h("a", { href: link(["users"], { q: name }) }, "Users"), "."),
      ],
      action: "Revoke",
      isDangerous: true,
      async submit() {
        await page.api.call("key/revoke", { id });
        keys.refresh();
      },
    });
  }

  const revokeButton = (key) => isValid(key) &&
    h("button", { onclick: () => revoke(key), "aria-label": `Revoke ${key.name}` }, "Revoke");
  const columns = [...COLUMNS, { name: "Action", cell: revokeButton, kind: "action" }];
  const list = ({ keys: all }) => all.length > 0
    ? table("Keys", all.toReversed(), (key) => key.id, columns)
    : emptyState("No keys", "Make one for each person or system that cannot sign in otherwise.");
  return {
    draw: () => [
      heading("Keys", keys.value && h("button.primary", { onclick: create }, "New key")),
      loaded(keys, list),
    ],
  };
}

function keyFields(page, teams) {
  return [
    h("div.fields",
      field("Name", h("input", { name: "name", required: true, autocomplete: "off" })),
      teamField(page, teams),
      field("Lasts", select({ name: "lifetime", ".value": String(90 * 86_400) }, LIFETIMES))),
    rightsFields("Groups, connections and limits", GRANT_LISTS),
  ];
}

const userId = ({ team, name }) => JSON.stringify([team, name]);

/** The box's value names the user, so that it confirms nothing once the name or team is changed. */
function sameUserBox(user) {
  return h("div", { key: userId(user) }, checkbox(
    `This is the same ${user.name} as before`,
    { name: "sameUser", value: userId(user) }));
}

function readKeyForm(values) {
  const user = { name: values.get("name").trim(), team: values.get("team") ?? undefined };
  return {
    ...user,
    ...readRights(values),
    expiresInSeconds: Number(values.get("lifetime")),
    sameUser: values.get("sameUser") === userId(user),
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

const nameCell = ({ name, id }) => [h("b.clipped", name), h("code.quiet", id)];

const COLUMNS = [
  { name: "Name", cell: nameCell, kind: "lead" },
  { name: "Rights", cell: rightsSummary, kind: "main" },
  { name: "Team", cell: (key) => key.team },
  { name: "Last used", cell: (key) => (key.lastUsedAt ? relativeTime(key.lastUsedAt) : "never") },
  { name: "State", cell: validity },
];
