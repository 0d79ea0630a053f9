// The first part of a run's page: what was asked and done, the verdicts, the diff and the reply.
// It always shows the present, whichever moment the replay is at.

import { h } from "../lib/dom.js";
import { jsonView, section } from "../lib/parts.js";
import { changeSection } from "../review/change.js";
import { mayReply, replyForm } from "../review/reply.js";
import { approvalsIn, replyKindFor } from "../review/request.js";
import { notices } from "./notices.js";
import { summarySection, taskSection } from "./task.js";
import { verdictsSection, waiversSection } from "./verdicts.js";

/**
 * @param {import("../views/run.js").RunState} state
 * @param {import("../review/review.js").Review} review
 * @returns {import("../lib/dom.js").Content}
 */
export function result(state, review) {
  const { page, summary, outline, report, requests } = state;
  const situation = {
    kind: replyKindFor(requests) ?? unrequestedReplyKind(state),
    approvals: approvalsIn(requests),
    submitter: summary.submitter,
  };
  const output = summary.status.terminalResult?.output;
  const update = followChange(state, review, situation.approvals);
  return h("div.result",
    notices(state, mayReply(page, situation)),
    h("div.columns",
      h("div.card.story",
        taskSection(report, outline.input),
        summarySection(report),
        // A delivery's output has a tab of its own.
        output && !summary.delivery && section("Output", jsonView(output)),
        waiversSection(report)),
      h("div.card", verdictsSection(state))),
    h("div.columns",
      h("div.card", changeSection(review, situation, update)),
      replyForm(review, situation)));
}

/** Returns the kind of reply that a run takes when it has not asked for one. */
function unrequestedReplyKind({ summary, bindings }) {
  const { status, successor, workspaceRecovery: recovery } = summary;
  const hasAgent = Object.values(bindings).some(({ kind }) => kind === "agent");
  if (!hasAgent || successor || status.phase === "stopping") return undefined;
  if (status.phase !== "finished") return "steering";
  const hasFiles = status.terminalResult.status === "succeeded" || recovery?.recoverable;
  return hasFiles ? "followUp" : undefined;
}

/** Keeps the diff up with the run. Returns the means to refresh it, if it may be out of date. */
function followChange({ summary, record }, { change, draft }, approvals) {
  const { executions } = record.present.value.moment;
  const isFinished = summary.status.phase === "finished";
  if (!isFinished && executions.length === 0) return undefined;
  const trees = approvals.map(({ tree }) => tree);
  // Reading a working run's diff takes a snapshot, so its version changes only when a step ends.
  const version = isFinished
    ? `finished ${summary.workspaceRecovery?.recoverable}`
    : trees[0] ?? `working ${executions.filter(({ standing }) => standing === "done").length}`;
  change.follow({ version, trees, mayReplace: isFinished && draft.comments.length === 0 });
  const isBehind = change.resource.value?.version !== version;
  const isLatest = isFinished ? !isBehind : trees.includes(change.tree);
  return isLatest ? undefined : { isBehind, refresh: () => change.load(version, trees[0]) };
}
