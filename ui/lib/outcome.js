// How a run stands, in words: what happened, why, and what a person can do about it.

import * as format from "./format.js";

const MEND = "Mend the cause, then resume the run.";
const RAISE = "Resume it with a higher limit.";
const ANOTHER_TRY = "Read the objections. Resume it to give the worker more rounds.";

/** The engine's own reasons, as [standing, word, why, advice]. */
const REASONS = new Map(Object.entries({
  force_stopped: ["cancelled", "Stopped", "Someone stopped it.", "Resume it to go on from there."],
  restored_from_backup: ["cancelled", "Restored", "It was unfinished in a backup.", "Resume it to go on from there."],
  no_progress: ["rejected", "Rejected", "Repairs stopped answering the objections.", ANOTHER_TRY],
  approval_missing: ["rejected", "Rejected", "The tree to deliver was not approved.", MEND],
  token_limit: ["cancelled", "Over limit", "It passed its limit on tokens.", RAISE],
  cost_limit: ["cancelled", "Over limit", "It passed its limit on cost.", RAISE],
  time_limit: ["cancelled", "Over limit", "It passed its limit on time.", RAISE],
  daily_limit: ["cancelled", "Over limit", "The daily limit is used up.", "Resume it tomorrow."],
}));

const DELIVERIES = new Map(Object.entries({
  pushed: "Its branch is pushed.",
  opened: "Its pull request is open.",
  ready: "Its pull request is ready to merge.",
  merged: "Its pull request is merged.",
  posted: "Its comment is posted.",
}));

/**
 * @typedef {object} Outcome
 * @property {string} standing the mark that stands for it
 * @property {string} word
 * @property {string} why
 * @property {string} [reason] a failure's code
 * @property {string} [advice]
 */

/**
 * @param {{status: any, parked?: any[], queuePlace?: number}} run a summary, or a moment
 * @returns {Outcome}
 */
export function outcomeOf({ status, parked, queuePlace }) {
  switch (status.phase) {
    case "admitted": {
      const place = queuePlace > 1 ? `number ${queuePlace}` : "next";
      const why = `Waiting for a free place${queuePlace ? `: ${place} in the queue` : ""}.`;
      return { standing: "unreached", word: "Queued", why };
    }
    case "stopping":
      return { standing: "running", word: "Stopping", why: "Its processes are being ended." };
    case "running":
      return parked?.length > 0 ? waiting(parked) : running(status.activeExecutions);
    default:
      return ended(status.terminalResult);
  }
}

function waiting(parked) {
  const { node, reason } = parked.find((wait) => wait.needsPerson) ?? parked[0];
  return { standing: "waiting", word: "Waiting", why: `${node}: ${reason}` };
}

function running(active) {
  const nodes = [...Map.groupBy(active, ({ node }) => node)];
  const names = nodes.map(([node, { length }]) => (length > 1 ? `${node} ×${length}` : node));
  const why = names.length > 0 ? `At work: ${names.join(", ")}.` : "Preparing its workspace.";
  return { standing: "running", word: "Running", why };
}

function ended(result) {
  if (result.status === "succeeded") {
    const why = DELIVERIES.get(result.output?.outcome) ?? "It reached the end of its process.";
    return { standing: "accepted", word: "Succeeded", why };
  }
  const [standing, word, why, advice] = REASONS.get(result.reason) ?? graphFailure(result);
  return { standing, word, why, advice, reason: result.reason };
}

/** The short form names its `fail` nodes after what went wrong. Other graphs name them freely. */
function graphFailure({ reason, context }) {
  if (reason.endsWith("_exhausted")) {
    return ["rejected", "Rejected", "Its rounds ran out before all checks accepted.", ANOTHER_TRY];
  }
  if (reason.endsWith("_rejected")) {
    return ["rejected", "Rejected", "A check rejected the work.", "Resume it to ask again."];
  }
  const why = context?.primary
    ? format.sentence(context.primary.message)
    : lastWords(context) ?? `It ended with ${reason}.`;
  return ["errored", "Failed", why, MEND];
}

/**
 * The last objection or error that a failure records, after the name of its node.
 * @type {(context: any) => string | undefined}
 */
export function lastWords(context) {
  const last = context?.recorded?.at(-1);
  return last && [last.execution?.node, last.message].filter(Boolean).join(": ");
}

/**
 * Whether a run goes no further until someone acts: it waits for a person, or it has failed by
 * itself and nobody has resumed or discarded it.
 * @param {any} run a summary
 * @returns {boolean}
 */
export function needsPerson({ status, parked, workspaceRecovery: recovery }) {
  if (status.phase !== "finished") return parked?.some((wait) => wait.needsPerson) ?? false;
  const isOpen = Boolean(recovery?.recoverable && !recovery.successorRunId);
  return isOpen && status.terminalResult.reason !== "force_stopped";
}

/**
 * When a run ended, or now if it has not.
 * @type {(run: any) => number}
 */
export const endOf = (run) =>
  run.status.phase === "finished" ? run.updatedAt : Math.max(run.updatedAt, Date.now());
