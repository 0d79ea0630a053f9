// The Users page, which lists users, removes them, and lets a removed person sign in again.

import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { Operation } from "../lib/operation.js";
import {
  badge, definitionList, emptyState, heading, loaded, radio, relativeTime, searchBox, table,
} from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { currentRoute, rememberQuery } from "../lib/route.js";
import { commaList } from "../lib/run-links.js";

const POLL_MS = 10_000;
const KEY_KINDS = {
  api: "API key",
  browser: "browser sign-in",
  device: "command-line login",
  ci: "CI key",
};

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function usersView(page) {
  const list = new Resource(page, () => page.api.read("user/list"), () => POLL_MS);
  const operation = new Operation(page);
  let search = currentRoute().query.q ?? "";

  function setSearch(text = "") {
    search = text;
    rememberQuery({ q: search });
    page.redraw();
  }

  async function remove(user) {
    const choices = await removalChoices(page, user);
    if (!page.signal.aborted) confirmRemoval(page, user, choices, () => list.refresh());
  }

  async function allow({ name, team }) {
    await page.api.call("user/allow", { name, team }).finally(() => list.refresh());
    return `${name} may sign in to ${team} again, as a new user.`;
  }

  function button(user) {
    if (isCaller(page, user)) return null;
    const [label, action] = user.isBlocked ? ["Allow", allow] : ["Remove", remove];
    const props = { "aria-label": `${label} ${user.name} in ${user.team}` };
    return operation.button(label, () => action(user), props);
  }

  const columns = [
    { name: "Name", cell: (user) => nameCell(page, user), kind: "main" },
    { name: "Team", cell: (user) => user.team },
    { name: "Keys", cell: (user) => user.keys, kind: "number" },
    { name: "Logins", cell: (user) => user.logins, kind: "number" },
    { name: "Last active", cell: ({ lastActiveAt: time }) => (time ? relativeTime(time) : "–") },
    { name: "Action", cell: button, kind: "action" },
  ];

  function results({ users }) {
    const text = search.trim().toLowerCase();
    const found = users.filter(({ name, team, account }) =>
      [name, team, account?.email].some((part) => part?.toLowerCase().includes(text)));
    const keyOf = ({ team, name, createdAt }) => `${team}/${name}/${createdAt}`;
    return found.length > 0
      ? table("Users", found, keyOf, columns)
      : emptyState("No user matches", "A user appears with their first sign-in or API key.");
  }

  return {
    onQuery: () => setSearch(currentRoute().query.q),
    draw: () => [
      heading("Users"),
      h("p.lede", "The people and systems that have signed in, or were given a key."),
      h("div.filters", { role: "search" }, searchBox("Name, email or team", search, setSearch)),
      operation.notice(),
      loaded(list, results),
    ],
  };
}

function isCaller({ identity }, { name, team, isBlocked }) {
  return identity.name === name && identity.team === team && !isBlocked;
}

function nameCell(page, user) {
  const { name, account, isBlocked } = user;
  return [
    h("b", name),
    isCaller(page, user) && h("span.tag", "you"),
    isBlocked && [" ", badge("cancelled", "Removed")],
    account && h("p.quiet", { title: `Subject ${account.subject} at ${account.issuer}` },
      account.email && `${account.email}, `, `account at ${new URL(account.issuer).host}`),
  ];
}

/**
 * Returns the ways to remove a user, each with its dry run. The first is the default: from all of
 * the person's teams, which include those that they have not signed in to yet.
 */
async function removalChoices({ api, identity }, { name, team, account }) {
  const dryRun = async (team) =>
    ({ team, ...await api.read("user/remove", { name, team, dryRun: true }) });
  const here = await dryRun(team);
  if (!identity.isOperator || !account) return [here];
  const everywhere = await dryRun().catch((error) => {
    // This is refused if the name stands for other people in other teams.
    if (error.code !== "request.invalid") throw error;
  });
  return everywhere ? [everywhere, here] : [here];
}

function confirmRemoval(page, user, choices, onRemoved) {
  let [chosen] = choices;

  function teamChoice(choice, redraw) {
    const onchange = () => {
      chosen = choice;
      redraw();
    };
    const label = choice.team ? `Only from ${choice.team}` : "From all their teams";
    return radio(label, { name: "teams", checked: choice === chosen, onchange });
  }

  openDialog({
    title: `Remove ${user.name}?`,
    body: (redraw) => [
      choices.length > 1 && h("fieldset", { "aria-label": "Teams" },
        choices.map((choice) => teamChoice(choice, redraw))),
      chosen.removals.map(endedList),
      handOverFields(chosen.removals),
      h("p.quiet", "This cannot be undone. A later user of this name inherits nothing.",
        user.account && " They cannot sign in again until an admin allows it."),
    ],
    action: "Remove",
    isDangerous: true,
    async submit(values) {
      const handOver = values.get("forOthers") === "keep";
      await page.api.call("user/remove", { name: user.name, team: chosen.team, handOver });
      onRemoved();
    },
  });
}

function endedList(removal) {
  const names = (list) => list.join(", ");
  const keyCounts = Object.entries(KEY_KINDS).flatMap(([kind, noun]) => {
    const count = removal.keys.filter((key) => key.kind === kind).length;
    return count > 0 ? [format.plural(count, noun)] : [];
  });
  const runIds = removal.runs.map((id) => h("code", { title: id }, id.slice(-8)));
  const ended = {
    Access: names(keyCounts),
    "Trust rule": removal.hasTrustRule && removal.name,
    "Runs to stop": runIds.length > 0 && commaList(runIds),
    Triggers: names(removal.triggers),
    Connections: names(removal.connections),
    Profiles: names(removal.profiles),
    Receivers: names(removal.receivers),
  };
  const groups = names(removal.groupRules.map((rule) => `${rule.name} in ${rule.team}`));
  return h("div.ended", { key: removal.team },
    h("b", `What ends in the team ${removal.team}`),
    Object.values(ended).some(Boolean)
      ? definitionList(ended)
      : h("p.quiet", "They have no access, runs or settings of their own."),
    groups && h("p", "They set the rules for ", groups, ". Those stay, so check that they cannot ",
      "join these groups."));
}

function handOverFields(removals) {
  const made = removals.flatMap(({ team, keysForOthers, trustRulesForOthers }) => [
    ...keysForOthers.map((key) => `The key ${key.id} of ${key.name} in ${key.team}`),
    ...trustRulesForOthers.map((rule) => `The trust rule ${rule.name} in ${rule.team ?? team}`),
  ]);
  return made.length > 0 && h("fieldset",
    h("legend", "What they made for others"),
    h("ul.ended", made.map((line) => h("li", line))),
    radio("End these too", { name: "forOthers", value: "end", checked: true }),
    radio("Hand these over to me, and keep them working", { name: "forOthers", value: "keep" }));
}
