// The parts of a run's row that the Runs and Queue pages share. An operator can list and stop
// another team's run, but cannot open it, its trigger or its plan. Such a row has no links to them.

import { h } from "../lib/dom.js";
import { outcomeOf } from "../lib/outcome.js";
import { link } from "../lib/route.js";
import { dependencyLine, originTags } from "../lib/run-links.js";
import { isOperator } from "../team/choice.js";
import { openStopDialog } from "./actions.js";

/** @typedef {import("../lib/dom.js").Content} Content */
/** @typedef {import("../app.js").Page} Page */

export const TEAM_COLUMN = { name: "Team", cell: ({ team }) => h("span.clipped", team) };

const isOfAnotherTeam = (page, { team }) =>
  isOperator(page) && Boolean(team) && team !== page.identity.team;

/**
 * Draws a run's title, with tags for what has started it.
 * @type {(page: Page, run: any) => Content}
 */
export function titleWithOrigin(page, run) {
  if (!isOfAnotherTeam(page, run)) return [titleLink(run), originTags(page, run)];
  const hint = `Only the team ${run.team} can open the run ${run.runId}`;
  return [
    h("span.title", { title: hint }, run.title),
    run.trigger && h("span.tag", `trigger ${run.trigger}`),
    run.planId && h("span.tag", "plan ", h("code", run.planId.slice(-8))),
    run.ci && h("span.tag", "CI ", run.ci.repository),
  ];
}

/**
 * Explains why some titles are not links, if there are any such.
 * @type {(page: Page, listed: any[]) => Content}
 */
export const otherTeamsNote = (page, listed) =>
  listed.some((run) => isOfAnotherTeam(page, run)) &&
    h("p.remark.quiet", "You can stop another team's run, but only that team can open it.");

/** @type {(run: any) => Content} */
export const titleLink = (run) => h("a.title", { href: link(["runs", run.runId]) }, run.title);

/**
 * Says what a blocked run waits for.
 * @type {(page: Page, run: any, listed: any[]) => Content}
 */
export function blockedLine(page, run, listed) {
  if (isOfAnotherTeam(page, run)) return h("p.remark.quiet", outcomeOf(run).why);
  return dependencyLine(run, listed);
}

/**
 * Returns the column in which an operator stops runs, or false if there is nothing to stop.
 * @type {(page: Page, listed: any[], onStopped: () => void) => object | false}
 */
export function stopColumn(page, listed, onStopped) {
  const isUnfinished = (run) => run.status.phase !== "finished";
  const cell = (run) => isUnfinished(run) && h("button",
    { onclick: () => openStopDialog(page, run, onStopped), "aria-label": `Stop ${run.title}` },
    "Stop");
  return isOperator(page) && listed.some(isUnfinished) && { name: "Action", kind: "action", cell };
}
