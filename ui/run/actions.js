// The buttons and dialogs that stop, resume, discard and deliver a run.

import { budgetFields, readBudget } from "../lib/budget.js";
import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { checkbox, field, select } from "../lib/parts.js";
import { link } from "../lib/route.js";

const MAX_CHECKPOINTS = 500;
/** The modes of delivery, each of which goes further than the one before. */
const DELIVERY_MODES = [
  ["push", "Push a branch"],
  ["pull_request", "Open a pull request"],
  ["merge", "Open a pull request and merge it"],
];
/** For each outcome of a delivery, how many of the modes it has covered. */
const COVERED_MODES = new Map(Object.entries({ pushed: 1, opened: 2, ready: 2, merged: 3 }));

/**
 * Draws the buttons. They act on the run's current state, whichever moment is shown.
 * @type {(state: import("../views/run.js").RunState) => import("../lib/dom.js").Content}
 */
export function runActions({ page, record, summary }) {
  const { status, requests, workspaceRecovery: recovery } = summary;
  const button = (selector, label, open) =>
    h(selector, { key: label, onclick: () => open(page, record) }, label);
  if (status.terminalResult?.status === "succeeded") {
    return page.may("runs:submit") && deliveryModes(summary).length > 0 &&
      button(summary.delivery ? "button" : "button.primary", "Deliver…", openDeliverDialog);
  }
  if (!page.may("runs:control")) return null;
  if (status.phase !== "finished") {
    const stop = () => openStopDialog(page, summary, () => record.present.refresh());
    return button("button", "Stop…", stop);
  }
  return recovery?.recoverable && [
    button("button", "Discard…", openDiscardDialog),
    // A run that has asked a question goes on with the answer.
    !requests && button("button.primary", "Resume…", openResumeDialog),
  ];
}

/** Returns the modes that would take a succeeded run's work further than it is. */
function deliveryModes({ source, successor, delivery, status }) {
  if (!source || successor) return [];
  const covered = delivery && COVERED_MODES.get(status.terminalResult.output?.outcome);
  return DELIVERY_MODES.slice(covered ?? 0);
}

function openDeliverDialog({ api, mode }, record) {
  const { summary } = record.present.value;
  openDialog({
    title: "Deliver this work",
    body: [
      h("p", "A new run delivers these files, on the verdicts that they already have."),
      field("Delivery", select({ name: "mode" }, deliveryModes(summary))),
      !summary.delivery &&
        field("Branch", h("input", { name: "branch", placeholder: "Named after the run" })),
      mode === "local" &&
        checkbox("Also deliver the uncommitted edits that the run started from", { name: "edits" }),
    ],
    action: "Deliver",
    async submit(values) {
      const { runId } = await api.call("run/deliver", {
        runId: record.runId,
        mode: values.get("mode"),
        delivery: { headBranch: values.get("branch")?.trim() || undefined },
        includeUncommitted: values.has("edits"),
      });
      location.hash = link(["runs", runId]);
    },
  });
}

/** @type {(page: import("../app.js").Page, summary: any, onStopped: () => void) => void} */
export function openStopDialog({ api, identity }, { runId, title, submitter, team }, onStopped) {
  const ofTeam = identity?.isOperator && team && ` of the team ${team}`;
  openDialog({
    title: "Stop this run?",
    body: [
      h("p", h("b", title), h("span.quiet", ` by ${submitter}`, ofTeam)),
      h("p", "All its processes are ended. Its work is kept, and it can be resumed."),
    ],
    action: "Stop the run",
    isDangerous: true,
    async submit() {
      await api.call("run/force", { runId });
      onStopped();
    },
  });
}

function openDiscardDialog({ api }, record) {
  openDialog({
    title: "Discard this run's workspace?",
    body: h("p", "Its checkpoints and secrets are deleted, so it can no longer be resumed, nor ",
      "its whole change be read. Its log stays, and it stops asking for a person."),
    action: "Discard",
    isDangerous: true,
    async submit() {
      await api.call("run/discard_workspace", { runId: record.runId });
      record.present.refresh();
    },
  });
}

async function openResumeDialog({ api, signal }, record) {
  // If the checkpoints cannot be read, the run can still be resumed from its end or its start.
  const checkpoints = await fetchCheckpoints(record).catch(() => []);
  if (signal.aborted || document.querySelector("dialog")) return;
  const points = [
    ["", "Where it ended"],
    ["restart", "The start of the graph, with the latest files"],
    ...checkpoints.map(({ checkpointId, node, loopIterations: rounds, mapIndices: item }) => {
      const name = [node, format.visitName({ rounds, item })].filter(Boolean).join(", ");
      return [checkpointId, `Before ${name}`];
    }),
  ];
  openDialog({
    title: "Resume this run",
    body: [
      h("p", "It goes on as a new run. Nodes that had finished keep their results."),
      field("Go on from", select({ name: "from" }, points)),
      budgetFields(),
      h("p.quiet", "A limit that is left empty stays as it was. All count from nothing again."),
    ],
    action: "Resume",
    async submit(values) {
      const from = startingPoint(values.get("from"));
      const params = { runId: record.runId, from, budget: readBudget(values) };
      const { runId } = await api.call("run/resume", params);
      location.hash = link(["runs", runId]);
    },
  });
}

function startingPoint(choice) {
  if (choice === "") return undefined;
  return choice === "restart" ? { kind: "restart" } : { kind: "checkpoint", checkpointId: choice };
}

async function fetchCheckpoints(record) {
  const all = [];
  let after;
  do {
    const page = await record.read("run/checkpoints", { after, limit: 100 });
    all.push(...page.checkpoints);
    after = page.nextAfter;
  } while (after && all.length < MAX_CHECKPOINTS);
  return all;
}
