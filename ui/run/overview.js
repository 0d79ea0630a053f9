// The Overview tab: who has rejected the work on the way, what it cost, and which hosts it reached.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { statusIcon } from "../lib/icons.js";
import { emptyState, section, table } from "../lib/parts.js";
import { ciJobSection } from "./ci-job.js";
import { isFailure, messageOf, messageView } from "./message.js";

const MAX_OBJECTIONS = 8;

/** @type {(state: import("../views/run.js").RunState) => import("../lib/dom.js").Content} */
export function overviewPanel(state) {
  const { summary } = state;
  const sections = [
    objections(state),
    costs(state),
    network(summary.network),
    summary.ci && ciJobSection(summary.ci),
  ];
  if (sections.some(Boolean)) return sections;
  return emptyState("No objections and no cost", "Choose a node in the graph to see what it did.");
}

function objections({ moment, record, bindings, linkTo }) {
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
      messageView(bindings[node], messageOf(record.endings.get(execution))));
  }

  const hasErrors = all.some(({ standing }) => standing === "errored");
  return section(hasErrors ? "Objections and errors" : "Objections",
    h("ul.verdicts", shown.map(objection)),
    all.length > shown.length &&
      h("p.quiet", `And ${all.length - shown.length} more. Each node lists all of its visits.`));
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
