// The Overview tab: what to do next, who rejected the work, what changed, what it cost, and which
// hosts it reached.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { statusIcon } from "../lib/icons.js";
import { outcomeOf } from "../lib/outcome.js";
import { agentText, jsonView, loaded, pullRequest, section, table } from "../lib/parts.js";
import { link } from "../lib/route.js";
import { fileLine, totals } from "./changes.js";

const MAX_OBJECTIONS = 8;
const MAX_FILES = 8;
const MAX_WAITS = 3;

/** @type {(state: import("../views/run.js").RunState) => import("../lib/dom.js").Content} */
export function overviewPanel(state) {
  const { moment, outline } = state;
  const result = moment.status.terminalResult;
  return [
    moment.parked.slice(0, MAX_WAITS).map((wait) => waitNotice(wait, moment.delivery)),
    result?.status === "failed" && failureNotice(state, result),
    objections(state),
    waivers(moment),
    result && section("What changed", changeSummary(state)),
    section("Task", task(outline.input)),
    // A delivery's output has a tab of its own.
    result?.output && !moment.delivery && section("Output", jsonView(result.output)),
    costs(state),
    network(state.summary.network),
  ];
}

function task(input) {
  if (typeof input?.task !== "string") return jsonView(input);
  const { task: text, ...rest } = input;
  return [h("p.words", agentText(text)), Object.keys(rest).length > 0 && jsonView(rest)];
}

function notice(key, standing, title, ...content) {
  return h("div.notice", { key, "data-standing": standing },
    statusIcon(standing, null),
    h("div", h("b", title), content));
}

function waitNotice({ execution, node, reason, needsPerson, until }, delivery) {
  const title = needsPerson ? `${node} needs a person` : `${node} is waiting`;
  return notice(execution, "waiting", title,
    h("p", agentText(format.sentence(reason)), " ",
      delivery?.pullRequest && pullRequest(delivery.pullRequest)),
    h("p.quiet", `This wait ends by ${format.dateTime(until)} at the latest.`));
}

function failureNotice({ moment, summary, page }, { reason, context }) {
  const { standing, advice } = outcomeOf(moment);
  const { recoverable, successorRunId } = summary.workspaceRecovery ?? {};
  const nextStep = () => {
    if (successorRunId) {
      const href = link(["runs", successorRunId]);
      return ["It goes on as ", h("a", { href }, "another run"), "."];
    }
    if (!recoverable) return "It cannot be resumed. Start a new run.";
    return page.may("runs:control") ? advice : "Someone who may control runs can resume it.";
  };
  return notice("failure", standing, ["It ended with ", h("code", reason)],
    context?.primary && standing !== "rejected" && h("p.words", context.primary.message),
    h("p", nextStep()));
}

/**
 * Returns a verifier's message, or the reason why an execution failed.
 * @type {(ending: any) => string}
 */
export function messageOf(ending) {
  const diagnostic = ending?.ok?.diagnostic;
  const text = ending?.failed?.message ?? diagnostic?.message ?? diagnostic ?? "";
  return typeof text === "string" ? text : JSON.stringify(text, null, 2);
}

/** @type {(visit: any) => boolean} */
export const isFailure = ({ standing }) => standing === "rejected" || standing === "errored";

function objections({ moment, record, linkTo }) {
  const all = moment.executions.filter(isFailure);
  if (all.length === 0) return null;
  const keyOf = ({ node, item }) => `${node} ${item}`;
  const latest = new Map(moment.executions.map((visit) => [keyOf(visit), visit]));
  const isResolved = (visit) => ["accepted", "done"].includes(latest.get(keyOf(visit)).standing);
  const shown = all.toReversed()
    .sort((one, other) => isResolved(one) - isResolved(other))
    .slice(0, MAX_OBJECTIONS);

  function objection(visit) {
    const { execution, node, standing } = visit;
    const last = latest.get(keyOf(visit));
    return h("li", { key: execution, "data-standing": standing },
      h("p.who",
        statusIcon(standing, null),
        h("a", { href: linkTo({ node, visit: execution }) }, node),
        h("span", [standing, format.visitName(visit)].filter(Boolean).join(", ")),
        isResolved(visit) && h("span.tag", `${last.standing} in ${format.visitName(last)}`)),
      h("blockquote.words", agentText(messageOf(record.endings.get(execution)))));
  }

  const hasErrors = all.some(({ standing }) => standing === "errored");
  return section(hasErrors ? "Objections and errors" : "Objections",
    h("ul.objections", shown.map(objection)),
    all.length > shown.length &&
      h("p.quiet", `And ${all.length - shown.length} more. Each node lists all of its visits.`));
}

/** Lists the waivers of each reviewer's latest visit. Those of earlier visits are about other work. */
function waivers({ executions }) {
  const latest = new Map(executions.map((visit) => [`${visit.node} ${visit.item}`, visit]));
  const rows = [...latest.values()]
    .flatMap(({ node, waivers: given = [] }) => given.map((waiver) => ({ node, ...waiver })));
  return rows.length > 0 && section("Waived tests",
    h("p", "These tests of the base no longer pass as they were."),
    table("Waivers", [...rows.entries()], ([index]) => index, [
      { name: "Test", cell: ([, { test }]) => h("code", test), kind: "main" },
      { name: "By", cell: ([, { node }]) => node },
      { name: "Reason", cell: ([, { reason }]) => agentText(reason) },
    ]));
}

function changeSummary({ record, linkTo }) {
  return loaded(record.diff(), (change) => {
    if (change.whyMissing) return h("p.quiet", change.whyMissing);
    const { files, isTruncated } = change;
    if (files.length === 0) return h("p.quiet", "No file changed.");
    return h("div.changed",
      h("ul", files.slice(0, MAX_FILES).map((file) => h("li.file", fileLine(file)))),
      h("p", isTruncated && "At least ", totals(files), " · ",
        h("a", { href: linkTo({ tab: "changes" }) }, "Read the diff")));
  });
}

function network(record) {
  if (!record) return null;
  const { policy, reached, refused } = record;
  const rows = [
    ...refused.map((host) => ({ host, result: "refused" })),
    ...reached.map((host) => ({ host, result: "reached" })),
  ];
  return section("Network",
    policy && h("p", format.networkPolicy(policy)),
    rows.length > 0 && table("Hosts", rows, ({ host, result }) => `${result} ${host}`, [
      { name: "Host", cell: (row) => h("code", row.host), kind: "main" },
      { name: "Result", cell: (row) => row.result },
    ]),
    refused.length > 0 && h("p.quiet", "The log says how to allow each host that was refused."));
}

function costs({ record, moment, at }) {
  // Usage partway through an execution is not recorded, so a replay counts only ended ones.
  const ended = new Set(moment.executions.map((visit) => visit.endedAt && visit.execution));
  const { executions } = record.present.value.usage;
  const parts = executions.filter(({ execution }) => at === null || ended.has(execution));
  const rows = [...Map.groupBy(parts, ({ node }) => node)].map(([node, usages]) => ({
    node,
    models: [...new Set(usages.map(({ agent }) => agent.model))].join(", "),
    tokens: usages.reduce((sum, part) => sum + format.tokens(part), 0),
    costUsd: usages.every(({ costUsd }) => typeof costUsd === "number")
      ? usages.reduce((sum, part) => sum + part.costUsd, 0)
      : null,
    complete: usages.every(({ complete }) => complete),
  }));
  return rows.length > 0 && section("Cost", table("Cost by node", rows, ({ node }) => node, [
    { name: "Node", cell: (row) => h("b.clipped", row.node), kind: "lead" },
    { name: "Model", cell: (row) => row.models, kind: "main" },
    { name: "Tokens", cell: (row) => format.number(row.tokens), kind: "number" },
    { name: "Cost", cell: format.cost, kind: "number" },
  ]));
}
