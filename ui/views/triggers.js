// The Triggers page, which lists and searches the team's triggers. Those with a problem come first.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import {
  emptyState, heading, loaded, relativeTime, searchBox, table, upcomingTime,
} from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { currentRoute, link, rememberQuery } from "../lib/route.js";
import { eventText, firingResult, triggerBadge } from "../trigger/describe.js";

const PAGE_SIZE = 100;
const POLL_MS = 5000;
/** The server sends all triggers at once, so a list of several pages is read less often. */
const LONG_LIST_POLL_MS = 30_000;

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function triggersView(page) {
  let search = currentRoute().query.q ?? "";
  let count = PAGE_SIZE;
  const list = new Resource(page, () => page.api.read("trigger/list"), ({ triggers }) =>
    triggers.length > PAGE_SIZE ? LONG_LIST_POLL_MS : POLL_MS);

  function setSearch(text) {
    search = text;
    count = PAGE_SIZE;
    rememberQuery({ q: search });
    page.redraw();
  }

  function more() {
    count += PAGE_SIZE;
    page.redraw();
  }

  function results({ triggers }) {
    if (triggers.length === 0) {
      return emptyState("No triggers", "Create one with ", h("code", "zeroshot trigger set"), ".");
    }
    const found = triggers.filter((trigger) => matches(trigger, search))
      .sort((one, other) => Boolean(other.problem) - Boolean(one.problem));
    return [
      h("div.filters", { role: "search" },
        searchBox("Search triggers", search, setSearch),
        h("span.quiet", format.plural(found.length, "trigger"))),
      found.length > 0
        ? table("Triggers", found.slice(0, count), (trigger) => trigger.name, COLUMNS)
        : emptyState("No trigger matches",
          h("a", { href: link(["triggers"]) }, "Clear the search")),
      found.length > count && h("button.more", { onclick: more }, "Show more triggers"),
    ];
  }

  return {
    onQuery: () => setSearch(currentRoute().query.q ?? ""),
    draw: () => [
      heading("Triggers"),
      h("p.lede", "A trigger starts runs on a schedule, or for a label or a mention on a forge."),
      loaded(list, results),
    ],
  };
}

function matches({ name, owner, isPaused, definition: { on, profile, repository } }, search) {
  const fields = [name, owner, profile, repository, isPaused ? "paused" : "", ...Object.values(on)];
  const text = fields.join(" ").toLowerCase();
  return search.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

function nameCell({ name, definition, problem }) {
  return [
    h("a.title", { href: link(["triggers", name]) }, name),
    h("p.remark.quiet", eventText(definition.on)),
    problem && h("p.remark.problem", format.sentence(problem)),
  ];
}

function repositoryCell({ definition: { repository } }) {
  return h("span.clipped", { title: repository }, format.repository(repository));
}

function lastFiringCell({ lastFiring: firing }) {
  if (!firing) return h("span.quiet", "never");
  return h("span.inline", { title: firing.reason ?? firing.cause },
    firingResult(firing),
    relativeTime(Date.parse(firing.at)));
}

const COLUMNS = [
  { name: "State", cell: triggerBadge, kind: "lead" },
  { name: "Trigger", cell: nameCell, kind: "main" },
  { name: "Profile", cell: ({ definition }) => h("span.clipped", definition.profile) },
  { name: "Repository", cell: repositoryCell },
  { name: "Owner", cell: ({ owner }) => h("span.clipped", owner) },
  { name: "Next", cell: ({ nextAt }) => nextAt && upcomingTime(Date.parse(nextAt)) },
  { name: "Last firing", cell: lastFiringCell },
];
