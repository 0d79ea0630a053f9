// Describes triggers and their firings, for both the list and a trigger's page.

import { h } from "../lib/dom.js";
import { badge } from "../lib/parts.js";
import { runLink } from "../lib/run-links.js";

/** @typedef {import("../lib/dom.js").Content} Content */

/** The states of a firing's run, each as [standing, label]. */
const RUN_STATES = {
  queued: ["unreached", "Queued"],
  running: ["running", "Running"],
  succeeded: ["accepted", "Succeeded"],
  failed: ["errored", "Failed"],
};
/** The outcomes of a firing, each as [standing, label]. */
const OUTCOMES = {
  started: ["done", "Started"],
  continued: ["done", "Continued"],
  waiting: ["waiting", "Waiting"],
  skipped: ["cancelled", "Skipped"],
};

/**
 * Says what makes a trigger fire.
 * @type {(event: any) => Content}
 */
export function eventText(event) {
  switch (event.kind) {
    case "cron":
      return ["Cron ", h("code", event.expression), ` in ${event.timeZone ?? "UTC"}`];
    case "every":
      return `Every ${event.interval}`;
    case "label":
      return ["Label ", h("code", event.label)];
    default:
      return ["Mention of ", h("code", event.word)];
  }
}

/** @type {(trigger: any) => Content} */
export function triggerBadge({ isPaused, problem }) {
  if (isPaused) return badge("cancelled", "Paused");
  return problem ? badge("errored", "Failing") : badge("accepted", "Active");
}

/**
 * Links to a firing's run with that run's state. Without a run, it shows the firing's outcome.
 * @type {(firing: any) => Content}
 */
export function firingResult({ outcome, runId, runState }) {
  // A run that is too old to be kept has an id but no state.
  return runState ? runLink(runId, badge(...RUN_STATES[runState])) : badge(...OUTCOMES[outcome]);
}
