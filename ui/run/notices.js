// The notices at the top of a run's page: what the run waits for, or why it has failed.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { statusIcon } from "../lib/icons.js";
import { markdown } from "../lib/markdown.js";
import { outcomeOf } from "../lib/outcome.js";
import { badge, pullRequest } from "../lib/parts.js";
import { link } from "../lib/route.js";
import { runLink } from "../lib/run-links.js";
import { requestText, requestTitle } from "../review/request.js";

const MAX_WAITS = 3;

/**
 * @param {import("../views/run.js").RunState} state
 * @param {boolean} mayReply
 * @returns {import("../lib/dom.js").Content}
 */
export function notices({ page, record, summary, requests }, mayReply) {
  const { parked = [], delivery } = summary;
  return [
    summary.isBlocked && blockedNotice(summary, record.dependencies().value),
    requests.slice(0, MAX_WAITS).map((request) => requestNotice(request, mayReply)),
    parked.slice(0, MAX_WAITS).map((wait) => waitNotice(wait, delivery)),
    requests.length === 0 && endNotice(page, summary),
  ];
}

function notice(key, standing, title, content, action) {
  return h("div.notice", { key, "data-standing": standing },
    statusIcon(standing, null),
    h("div", h("b", title), content),
    action);
}

function blockedNotice({ after = [] }, dependencies) {
  function item(id) {
    const run = dependencies?.get(id);
    const outcome = run && outcomeOf(run);
    return h("li.inline", { key: id },
      runLink(id, run?.title),
      outcome && badge(outcome.standing, outcome.label));
  }
  return notice("blocked", "unreached", "It enters the queue when these runs have succeeded",
    h("ul.dependencies", after.map(item)));
}

function requestNotice(request, mayReply) {
  const focusReply = () => document.querySelector(".reply textarea").focus();
  const label = request.kind === "approval" ? "Give your verdict" : "Write an answer";
  return notice(request.execution, "waiting", requestTitle(request), requestText(request),
    mayReply && h("button", { onclick: focusReply }, label));
}

function waitNotice({ execution, node, reason, needsPerson, until }, delivery) {
  const title = needsPerson ? `${node} needs a person` : `${node} is waiting`;
  return notice(execution, "waiting", title, [
    markdown(format.sentence(reason)),
    delivery?.pullRequest && h("p", pullRequest(delivery.pullRequest)),
    h("p.quiet", `This wait ends by ${format.dateTime(until)} at the latest.`),
  ]);
}

function endNotice(page, summary) {
  const { status, successor, workspaceRecovery: recovery } = summary;
  const goesOn = successor &&
    ["It goes on as ", h("a", { href: link(["runs", successor]) }, "another run"), "."];
  if (status.terminalResult?.status !== "failed") return goesOn && notice("end", "done", goesOn);
  const { reason, context } = status.terminalResult;
  const { standing, advice } = outcomeOf(summary);
  const nextStep = () => {
    if (!recovery?.recoverable) return "It cannot be resumed. Start a new run.";
    return page.may("runs:control") ? advice : "Someone who may control runs can resume it.";
  };
  return notice("end", standing, ["It ended with ", h("code", reason)], [
    context?.primary && standing !== "rejected" && h("p.words", context.primary.message),
    h("p", goesOn || nextStep()),
  ]);
}
