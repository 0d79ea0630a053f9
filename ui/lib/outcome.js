// Describes a run's state for people: what happened, why, and what to do about it.

import * as format from "./format.js";

const FIX_CAUSE = "Fix the cause, then resume the run.";
const RESUME = "Resume it to go on from there.";
const RESUME_BOTH = "Both runs must be resumed.";
const RAISE_LIMIT = "Resume it with a higher limit.";
const MORE_ROUNDS = "Read the objections. Resume it to give the worker more rounds.";

/** The engine's failure reasons, each as [standing, label, why, advice]. */
const REASONS = new Map(Object.entries({
  force_stopped: ["cancelled", "Stopped", "Someone stopped it.", RESUME],
  restored_from_backup: ["cancelled", "Restored", "It was unfinished in a backup.", RESUME],
  no_progress: ["rejected", "Rejected", "Repairs stopped answering the objections.", MORE_ROUNDS],
  approval_missing: ["rejected", "Rejected", "The tree to deliver was not approved.", FIX_CAUSE],
  token_limit: ["cancelled", "Over limit", "It passed its limit on tokens.", RAISE_LIMIT],
  cost_limit: ["cancelled", "Over limit", "It passed its limit on cost.", RAISE_LIMIT],
  time_limit: ["cancelled", "Over limit", "It passed its limit on time.", RAISE_LIMIT],
  disk_limit: ["cancelled", "Over limit", "It used too much disk.", "Resume it with a higher limit."],
  daily_limit: ["cancelled", "Over limit", "The daily limit is used up.", "Resume it tomorrow."],
  dependency_failed: ["cancelled", "Not started", "A run before it did not succeed.", RESUME_BOTH],
  plan_expired: ["cancelled", "Expired", "It had not started when its plan expired.", RESUME],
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
 * @property {string} standing selects the icon and the colour
 * @property {string} label
 * @property {string} why
 * @property {string} [reason] a failure's code
 * @property {string} [advice]
 */

/**
 * @param {any} run a summary, or a moment
 * @returns {Outcome}
 */
export function outcomeOf(run) {
  const { status, parked, queuePlace } = run;
  switch (status.phase) {
    case "admitted": {
      if (run.isBlocked) return blocked(run);
      const position = queuePlace > 1 ? `number ${queuePlace}` : "next";
      const why = `Waiting for a free slot${queuePlace ? `: ${position} in the queue` : ""}.`;
      return { standing: "unreached", label: "Queued", why };
    }
    case "stopping":
      return { standing: "running", label: "Stopping", why: "Its processes are being ended." };
    case "running":
      if (parked?.length > 0) return waiting(parked);
      return awaitingApproval(run) ?? running(status.activeExecutions);
    default:
      return status.terminalResult.reason === "needs_answer"
        ? asking(run)
        : ended(status.terminalResult);
  }
}

function blocked({ after = [] }) {
  const why = `Waiting for ${format.plural(after.length, "other run")} to succeed.`;
  return { standing: "unreached", label: "Blocked", why };
}

function awaitingApproval({ requests, executions = [] }) {
  // A moment has no requests. In it, an execution that waits and is not parked is an approval.
  const approvals = requests ?? executions.filter(({ standing }) => standing === "waiting");
  if (approvals.length === 0) return undefined;
  const nodes = [...new Set(approvals.map(({ node }) => node))];
  const why = `A person must decide: ${nodes.join(", ")}.`;
  return { standing: "waiting", label: "Needs approval", why };
}

function asking({ successor, requests, executions }) {
  const why = "An agent asked a question.";
  // Only a moment has executions, and in it the question is still open.
  const isOpen = Boolean(requests ?? executions);
  if (isOpen) return { standing: "waiting", label: "Needs an answer", why };
  return { standing: "done", label: successor ? "Answered" : "Unanswered", why };
}

function waiting(parked) {
  const { node, reason } = parked.find((wait) => wait.needsPerson) ?? parked[0];
  return { standing: "waiting", label: "Waiting", why: `${node}: ${reason}` };
}

function running(active) {
  const nodes = [...Map.groupBy(active, ({ node }) => node)];
  const names = nodes.map(([node, { length }]) => (length > 1 ? `${node} ×${length}` : node));
  const why = names.length > 0 ? `At work: ${names.join(", ")}.` : "Preparing its workspace.";
  return { standing: "running", label: "Running", why };
}

function ended(result) {
  if (result.status === "succeeded") {
    const why = DELIVERIES.get(result.output?.outcome) ?? "It reached the end of its process.";
    return { standing: "accepted", label: "Succeeded", why };
  }
  const [standing, label, why, advice] = REASONS.get(result.reason) ?? graphFailure(result);
  return { standing, label, why, advice, reason: result.reason };
}

/** Describes a `fail` node's reason. Only the short form's suffixes have a known meaning. */
function graphFailure({ reason, context }) {
  if (reason.endsWith("_exhausted")) {
    return ["rejected", "Rejected", "Its rounds ran out before all checks accepted.", MORE_ROUNDS];
  }
  if (reason.endsWith("_rejected")) {
    return ["rejected", "Rejected", "A check rejected the work.", "Resume it to ask again."];
  }
  const why = context?.primary
    ? format.sentence(context.primary.message)
    : lastMessage(context) ?? `It ended with ${reason}.`;
  return ["errored", "Failed", why, FIX_CAUSE];
}

/**
 * Returns the last rejection or error that a failure records, prefixed with its node's name.
 * @type {(context: any) => string | undefined}
 */
export function lastMessage(context) {
  const last = context?.recorded?.at(-1);
  return last && [last.execution?.node, last.message].filter(Boolean).join(": ");
}

/**
 * Returns true if a run needs a person for something that the inbox does not list. Either it waits
 * for someone on a forge, or it has failed without being stopped, and can still be resumed.
 * @param {any} run a summary
 * @returns {boolean}
 */
export function isStuck({ status, parked, requests, workspaceRecovery: recovery }) {
  if (requests) return false;
  if (status.phase !== "finished") return parked?.some((wait) => wait.needsPerson) ?? false;
  const isResumable = Boolean(recovery?.recoverable && !recovery.successorRunId);
  return isResumable && status.terminalResult.reason !== "force_stopped";
}

/**
 * Returns the time at which a run ended, or the current time if it has not.
 * @type {(run: any) => number}
 */
export const endTimeOf = (run) =>
  run.status.phase === "finished" ? run.updatedAt : Math.max(run.updatedAt, Date.now());
