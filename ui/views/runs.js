// The Runs page, which lists and filters runs. The inbox comes first.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { statusIcon } from "../lib/icons.js";
import { endTimeOf, isStuck, lastMessage, outcomeOf } from "../lib/outcome.js";
import {
  badge, emptyState, heading, loaded, pullRequest, relativeTime, searchBox, section, select, table,
} from "../lib/parts.js";
import { readPages, Resource } from "../lib/resource.js";
import { currentRoute, link, rememberQuery } from "../lib/route.js";
import { Inbox } from "../review/inbox.js";
import {
  blockedLine, otherTeamsNote, stopColumn, TEAM_COLUMN, titleLink, titleWithOrigin,
} from "../run/listed.js";
import { fetchTeamNames, isOperator, teamSearchParams, teamSelect } from "../team/choice.js";

const PAGE_SIZE = 50;
const POLL_MS = 2000;
const BACKLOG_POLL_MS = 15_000;
const MAX_BACKLOG_RUNS = 200;
const MAX_COLLAPSED_RUNS = 5;
const STATES = [
  ["", "Any state"],
  ["queued", "Queued"],
  ["running", "Running"],
  ["inbox", "Waiting in the inbox"],
  ["succeeded", "Succeeded"],
  ["failed", "Failed or stopped"],
];
const PERIODS = [
  ["", "Any time"],
  ["1", "Last 24 hours"],
  ["7", "Last 7 days"],
  ["30", "Last 30 days"],
];

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function runsView(page) {
  let filters = currentRoute().query;
  let count = PAGE_SIZE;
  let showsAllUrgent = false;
  const search = (params, limit) => readPages(page.api, "run/search", params, "runs", limit);
  const inbox = new Inbox(page);
  const teams = new Resource(page, () => fetchTeamNames(page), () => BACKLOG_POLL_MS);
  const list = new Resource(page, fetchRuns, () => POLL_MS);
  const backlog = new Resource(page, fetchBacklog, () => BACKLOG_POLL_MS);

  async function fetchRuns() {
    const params = { ...paramsOf(filters), ...teamSearchParams(page, filters.team) };
    const isFiltered = Object.values(params).some(Boolean);
    let found = await search(params, count);
    if (found.items.length === 0 && /^[\da-f-]{4,36}$/.test(params.title ?? "")) {
      found = await search({ ...params, title: undefined, id: params.title }, count);
    }
    return { ...found, isFiltered };
  }

  /** Fetches runs that may need a person, including those that are too old for the first page. */
  async function fetchBacklog() {
    const inState = (state) => search({ state }, MAX_BACKLOG_RUNS);
    const pages = await Promise.all(["running", "failed"].map(inState));
    return pages.flatMap((found) => found.items);
  }

  function urgentRuns(listed) {
    const ids = new Set(listed.map((run) => run.runId));
    const older = backlog.value?.filter((run) => !ids.has(run.runId)) ?? [];
    // One failure can fail a whole plan, so the cause comes before the runs that waited for it.
    const isConsequence = (run) => outcomeOf(run).reason === "dependency_failed";
    return [...listed, ...older].filter(isStuck)
      .sort((one, other) => isConsequence(one) - isConsequence(other));
  }

  function setFilters(changed) {
    filters = changed;
    count = PAGE_SIZE;
    list.refresh();
    page.redraw();
  }

  function filterBar() {
    const setter = (name) => (value) => {
      setFilters({ ...filters, [name]: value });
      rememberQuery(filters);
    };
    const choice = (label, name, options) => {
      const onchange = ({ target }) => setter(name)(target.value);
      return select({ "aria-label": label, ".value": filters[name] ?? "", onchange }, options);
    };
    // The server matches these two filters exactly, so their options come from the listed runs.
    const optionsFor = (name, valueOf, labelOf) => {
      const values = new Set([filters[name], ...(list.value?.items.map(valueOf) ?? [])]);
      return [...values].filter(Boolean).sort().map((value) => [value, labelOf(value)]);
    };
    const repositories =
      optionsFor("repository", (run) => run.source?.repository, format.repository);
    const submitters = optionsFor("submitter", (run) => run.submitter, String);
    return h("div.filters", { role: "search" },
      searchBox("Search titles and ids", filters.q, setter("q")),
      isOperator(page) &&
        teamSelect(teams.value ?? [], filters.team || page.identity.team, setter("team")),
      choice("State", "state", STATES),
      choice("Repository", "repository", [["", "Any repository"], ...repositories]),
      choice("Submitter", "submitter", [["", "Any submitter"], ...submitters]),
      choice("Submitted", "days", PERIODS));
  }

  function urgentSection(runs) {
    const shown = showsAllUrgent ? runs : runs.slice(0, MAX_COLLAPSED_RUNS);
    const toggle = () => {
      showsAllUrgent = !showsAllUrgent;
      page.redraw();
    };
    return section("Needs a person",
      h("ul.card.urgent", shown.map(urgentRow)),
      runs.length > MAX_COLLAPSED_RUNS && h("button.more", { onclick: toggle },
        showsAllUrgent ? "Show fewer" : `Show all ${runs.length}`));
  }

  function results({ items, hasMore, isFiltered }) {
    if (items.length === 0) return isFiltered ? noMatch() : noRuns(page);
    const urgent = isFiltered ? [] : urgentRuns(items);
    const more = () => {
      count += PAGE_SIZE;
      list.refresh();
    };
    const stop = stopColumn(page, items, () => list.refresh());
    const allColumns = [...columns(page, items, teams.value?.length > 1), stop].filter(Boolean);
    return [
      urgent.length > 0 && urgentSection(urgent),
      section(isFiltered ? "Matching runs" : "All runs",
        otherTeamsNote(page, items),
        table("Runs", items, (run) => run.runId, allColumns),
        hasMore && h("button.more", { onclick: more }, "Show older runs")),
    ];
  }

  const start = page.may("runs:submit") &&
    h("a.button", { href: link(["profiles"]) }, "Start a run");
  return {
    onQuery: () => setFilters(currentRoute().query),
    draw: () => [heading("Runs", start), inbox.draw(), filterBar(), loaded(list, results)],
  };
}

function paramsOf({ q, state, repository, submitter, days }) {
  return {
    title: q?.trim() || undefined,
    state: (state !== "inbox" && state) || undefined,
    needsPerson: state === "inbox",
    repository: repository || undefined,
    submitter: submitter || undefined,
    since: days > 0 ? Date.now() - days * 86_400_000 : undefined,
  };
}

function noMatch() {
  return emptyState("No run matches", h("a", { href: link(["runs"]) }, "Clear the filters"));
}

function noRuns(page) {
  return emptyState("No runs yet", page.may("runs:submit")
    ? ["Start one from a profile, or with ", h("code", 'zeroshot run "TASK"'), "."]
    : "They will show here as they are submitted.");
}

function urgentRow(run) {
  const { standing, label, why } = outcomeOf(run);
  const rejection = standing === "rejected" && lastMessage(run.status.terminalResult.context);
  return h("li", { key: run.runId, "data-standing": standing },
    statusIcon(standing, label),
    titleLink(run),
    h("p.excerpt", rejection || why),
    h("div.aside",
      run.delivery?.pullRequest && pullRequest(run.delivery.pullRequest),
      relativeTime(run.updatedAt)));
}

function stateCell(run) {
  const { standing, label } = outcomeOf(run);
  return badge(standing, label);
}

function titleCell(page, run, listed) {
  const { why, reason } = outcomeOf(run);
  return [
    titleWithOrigin(page, run),
    run.successor && h("span.tag", "continued"),
    isStuck(run) && h("span.tag", "needs a person"),
    run.isBlocked ? blockedLine(page, run, listed) : h("p.excerpt.quiet", { title: reason }, why),
  ];
}

function repositoryCell({ source }) {
  return source && h("span.clipped", { title: `${source.repository}, ${source.branch}` },
    format.repository(source.repository));
}

function durationCell(run) {
  return format.duration(endTimeOf(run) - run.submittedAt);
}

function deliveryCell({ delivery }) {
  return delivery && (delivery.pullRequest ? pullRequest(delivery.pullRequest) : "pushed");
}

const columns = (page, listed, hasTeams) => [
  { name: "State", cell: stateCell, kind: "lead" },
  { name: "Run", cell: (run) => titleCell(page, run, listed), kind: "main" },
  { name: "Repository", cell: repositoryCell, kind: "optional" },
  hasTeams && TEAM_COLUMN,
  { name: "By", cell: (run) => h("span.clipped", run.submitter) },
  { name: "Submitted", cell: (run) => relativeTime(run.submittedAt) },
  { name: "Duration", cell: durationCell, kind: "number" },
  { name: "Cost", cell: (run) => format.cost(run.usage), kind: "number" },
  { name: "Delivery", cell: deliveryCell, kind: "optional" },
];
