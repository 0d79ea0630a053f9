// The Queue page, which shows each team's load and the runs that are waiting. An operator sees all
// teams, or the one that the URL names.

import { h } from "../lib/dom.js";
import { badge, emptyState, heading, loaded, relativeTime, section, table } from "../lib/parts.js";
import { readPages, Resource } from "../lib/resource.js";
import { currentRoute, rememberQuery } from "../lib/route.js";
import {
  blockedLine, otherTeamsNote, stopColumn, TEAM_COLUMN, titleWithOrigin,
} from "../run/listed.js";
import { ALL_TEAMS, isOperator, teamSearchParams, teamSelect } from "../team/choice.js";
import { LOAD_COLUMNS, teamName } from "../team/load.js";

const POLL_MS = 2000;
const MAX_SHOWN = 200;
const TEAM_COLUMNS = [{ name: "Team", kind: "main", cell: teamName }, ...LOAD_COLUMNS];

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function queueView(page) {
  const choiceInUrl = () => (isOperator(page) && currentRoute().query.team) || ALL_TEAMS;
  let choice = choiceInUrl();
  const teamList = new Resource(page, () => page.api.read("team/list"), () => POLL_MS);
  const queue = new Resource(page, fetchQueue, () => POLL_MS);

  async function fetchQueue() {
    const params = { state: "queued", ...teamSearchParams(page, choice) };
    const search = (isBlocked) =>
      readPages(page.api, "run/search", { ...params, isBlocked }, "runs", MAX_SHOWN);
    const [queued, blocked] = await Promise.all([search(false), search(true)]);
    // Teams take turns, so a later run can have an earlier place. A blocked run has none.
    const placed = queued.items.toReversed()
      .sort((one, other) => (one.queuePlace ?? 0) - (other.queuePlace ?? 0));
    const runs = [...placed, ...blocked.items.toReversed()];
    return { runs, hasMore: queued.hasMore || blocked.hasMore };
  }

  function refresh() {
    teamList.refresh();
    queue.refresh();
  }

  function onQuery() {
    choice = choiceInUrl();
    refresh();
  }

  function choose(team) {
    rememberQuery({ team });
    onQuery();
  }

  function teamsTable({ teams }) {
    const chosen = teams.filter(({ name }) => choice === ALL_TEAMS || choice === name);
    return chosen.length > 0 &&
      section("Teams", table("Teams", chosen, ({ name }) => name, TEAM_COLUMNS));
  }

  function waitingRuns({ runs, hasMore }) {
    const hasTeams = teamList.value?.teams.length > 1;
    const columns = [...runColumns(page, runs, hasTeams), stopColumn(page, runs, refresh)];
    return section("Waiting runs",
      hasMore && h("p.quiet", `Only the latest ${MAX_SHOWN} queued and blocked runs are shown.`),
      otherTeamsNote(page, runs),
      runs.length > 0
        ? table("Waiting runs", runs, (run) => run.runId, columns.filter(Boolean))
        : emptyState("No run is waiting",
          "A run waits here while its team or the target is full, or until other runs succeed."));
  }

  function draw() {
    const names = teamList.value?.teams.map(({ name }) => name) ?? [];
    return [
      heading("Queue", h("div.filters", teamSelect(names, choice, choose))),
      loaded(teamList, teamsTable),
      teamList.value && loaded(queue, waitingRuns),
    ];
  }

  return { draw, onQuery };
}

const placeCell = (run) => (run.isBlocked ? badge("unreached", "Blocked") : run.queuePlace);

const runColumns = (page, listed, hasTeams) => [
  { name: "Place", cell: placeCell },
  {
    name: "Run",
    kind: "main",
    cell: (run) => [titleWithOrigin(page, run), run.isBlocked && blockedLine(page, run, listed)],
  },
  hasTeams && TEAM_COLUMN,
  { name: "By", cell: (run) => h("span.clipped", run.submitter) },
  { name: "Submitted", cell: (run) => relativeTime(run.submittedAt) },
];
