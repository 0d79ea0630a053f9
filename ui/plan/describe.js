// Describes the state of a merge plan, and of each of its runs.

import * as format from "../lib/format.js";

/** The states of a plan or of its runs, each as [standing, label]. */
const STATES = {
  succeeded: ["accepted", "Succeeded"],
  running: ["running", "Running"],
  cancelling: ["running", "Stopping"],
  queued: ["unreached", "Queued"],
  blocked: ["unreached", "Blocked"],
  failed: ["errored", "Failed"],
  cancelled: ["cancelled", "Stopped"],
  expired: ["cancelled", "Expired"],
};
const FINAL_STATES = ["succeeded", "failed", "cancelled", "expired"];
/** The labels of the waits that a person may have to end. */
const WAITS = new Map(Object.entries({
  approval: "Needs approval",
  question: "Needs an answer",
  pull_request: "Needs a person",
}));

/** @type {(planOrRun: {state: string}) => boolean} */
export const isFinal = ({ state }) => FINAL_STATES.includes(state);

/**
 * @param {any} planOrRun
 * @returns {{standing: string, label: string}}
 */
export function stateOf({ state, waitingReason, errorCode }) {
  if (WAITS.has(waitingReason)) return { standing: "waiting", label: WAITS.get(waitingReason) };
  // This keeps the run that has caused a failure distinct from the many that follow from it.
  if (errorCode === "dependency_failed") return { standing: "cancelled", label: "Not started" };
  const [standing, label] = STATES[state];
  return { standing, label };
}

/**
 * Counts a plan's runs by state, as in "5 runs: 2 succeeded, 3 blocked".
 * @type {(plan: any) => string}
 */
export function progress({ runs }) {
  const groups = Map.groupBy(runs.map(stateOf), ({ standing, label }) =>
    standing === "waiting" ? "waiting for a person" : label.toLowerCase());
  const counts = [...groups].map(([label, { length }]) => `${length} ${label}`);
  return `${format.plural(runs.length, "run")}: ${counts.join(", ")}`;
}
