// Shows how much of their limits teams and servers use.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";

/** @typedef {import("../lib/dom.js").Content} Content */

/** @type {(used: number, limit?: number, show?: (value: number) => string) => Content} */
export function outOf(used, limit, show = format.number) {
  return [show(used), typeof limit === "number" && h("span.quiet", ` of ${show(limit)}`)];
}

/** @type {(team: any) => Content} */
export const teamName = ({ name, maxRunning }) =>
  [h("b", name), maxRunning === 0 && h("span.tag", "paused")];

export const LOAD_COLUMNS = [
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
