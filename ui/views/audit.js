// The Audit page, which lists and filters the audit log.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, checkbox, emptyState, heading, loaded, searchBox, table } from "../lib/parts.js";
import { readPages, Resource } from "../lib/resource.js";
import { currentRoute, rememberQuery } from "../lib/route.js";

const PAGE_SIZE = 50;
const POLL_MS = 5000;

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function auditView(page) {
  let filters = currentRoute().query;
  let count = PAGE_SIZE;
  const log = new Resource(page, () => {
    const params = { actor: filters.actor || undefined, onlyRefusals: Boolean(filters.refusals) };
    return readPages(page.api, "audit/list", params, "entries", count);
  }, () => POLL_MS);

  function setFilters(changed) {
    filters = changed;
    count = PAGE_SIZE;
    rememberQuery(filters);
    log.refresh();
  }

  function more() {
    count += PAGE_SIZE;
    log.refresh();
  }

  const filterBar = () => h("div.filters", { role: "search" },
    searchBox("A user's whole name", filters.actor, (actor) => setFilters({ ...filters, actor })),
    checkbox("Only refusals", {
      ".checked": Boolean(filters.refusals),
      onchange: ({ target }) => setFilters({ ...filters, refusals: target.checked }),
    }));

  const entries = ({ items, hasMore }) => items.length === 0
    ? emptyState("No entry matches",
      "Each change and each refused request is recorded. Reading is not.")
    : [
      table("Audit log", items, (entry) => entry.id, COLUMNS),
      hasMore && h("button.more", { onclick: more }, "Show older entries"),
    ];

  return {
    onQuery: () => setFilters(currentRoute().query),
    draw: () => [heading("Audit log"), filterBar(), loaded(log, entries)],
  };
}

function actionCell({ action, count, detail }) {
  return [h("b", action), count > 1 && h("span.tag", `×${count}`), h("p.quiet", detail)];
}

function userCell({ actor, keyId }) {
  return actor && h("span.clipped", { title: keyId && `With the key ${keyId}` }, actor);
}

const COLUMNS = [
  { name: "When", cell: (entry) => format.dateTime(entry.at), kind: "lead" },
  { name: "Action", cell: actionCell, kind: "main" },
  { name: "Result", cell: ({ refusal }) => (refusal ? badge("rejected", refusal) : "done") },
  { name: "User", cell: userCell },
  { name: "Team", cell: (entry) => entry.team },
  { name: "From", cell: (entry) => entry.address },
];
