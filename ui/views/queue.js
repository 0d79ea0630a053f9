// The Queue page, which shows each team's load and the runs that are waiting.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, emptyState, heading, loaded, relativeTime, section, table } from "../lib/parts.js";
import { readPages, Resource } from "../lib/resource.js";
import { link } from "../lib/route.js";
import { dependencyLine, originTags } from "../lib/run-links.js";

const POLL_MS = 2000;
const MAX_SHOWN = 200;

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function queueView(page) {
  const queue = new Resource(page, async () => {
    const search = (isBlocked) =>
      readPages(page.api, "run/search", { state: "queued", isBlocked }, "runs", MAX_SHOWN);
    const [{ teams }, queued, blocked] = await Promise.all([
      page.api.read("team/list"), search(false), search(true),
    ]);
    // A blocked run has no place in the queue, so it comes after those that have one.
    const runs = [...queued.items.toReversed(), ...blocked.items.toReversed()];
    return { teams, runs, hasMore: queued.hasMore || blocked.hasMore };
  }, () => POLL_MS);

  const draw = ({ teams, runs, hasMore }) => [
    section("Teams", table("Teams", teams, (team) => team.name, TEAM_COLUMNS)),
    section("Waiting runs",
      hasMore && h("p.quiet", `Only the latest ${MAX_SHOWN} queued and blocked runs are shown.`),
      runs.length > 0
        ? table("Waiting runs", runs, (run) => run.runId, runColumns(page, runs))
        : emptyState("No run is waiting",
          "A run waits here while its team or the target is full, or until other runs succeed.")),
  ];
  return { draw: () => [heading("Queue"), loaded(queue, draw)] };
}

function outOf(used, limit, show = format.number) {
  return [show(used), typeof limit === "number" && h("span.quiet", ` of ${show(limit)}`)];
}

const TEAM_COLUMNS = [
  {
    name: "Team",
    kind: "main",
    cell: (team) => [h("b", team.name), team.maxRunning === 0 && h("span.tag", "paused")],
  },
  { name: "Running", kind: "number", cell: (team) => outOf(team.running, team.maxRunning) },
  { name: "Queued", kind: "number", cell: (team) => outOf(team.queued, team.maxQueued) },
  {
    name: "Tokens today",
    kind: "number",
    cell: (team) => outOf(team.usedToday.tokens, team.dailyLimit?.tokens, format.compactNumber),
  },
  {
    name: "Known cost today",
    kind: "number",
    cell: (team) => outOf(team.usedToday.knownCostUsd, team.dailyLimit?.costUsd, format.dollars),
  },
];

const placeCell = (run) => (run.isBlocked ? badge("unreached", "Blocked") : run.queuePlace);

const runColumns = (page, listed) => [
  { name: "Place", cell: placeCell },
  {
    name: "Run",
    kind: "main",
    cell: (run) => [
      h("a.title", { href: link(["runs", run.runId]) }, run.title),
      originTags(page, run),
      run.isBlocked && dependencyLine(run, listed),
    ],
  },
  { name: "By", cell: (run) => h("span.clipped", run.submitter) },
  { name: "Submitted", cell: (run) => relativeTime(run.submittedAt) },
];
