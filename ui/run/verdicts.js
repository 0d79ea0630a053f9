// The latest verdict of each of a run's checks.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { statusIcon } from "../lib/icons.js";
import { markdown } from "../lib/markdown.js";
import { section, table } from "../lib/parts.js";
import { link } from "../lib/route.js";
import { isFailure, messageView } from "./message.js";

/** @typedef {import("../lib/dom.js").Content} Content */

const MAX_SHOWN = 12;
/** The message of a command that passes without output. It adds nothing to the verdict. */
const BARE_ACCEPTANCE = "Accepted.";

/** @type {(state: import("../views/run.js").RunState) => Content} */
export function verdictsSection({ record, report, bindings }) {
  const drawMessage = ({ node, message }) =>
    message && message !== BARE_ACCEPTANCE && messageView(bindings[node], message);
  return section("Verdicts", report.checks.length > 0
    ? verdictList(record.runId, report.checks, drawMessage)
    : h("p.quiet", "No check has given a verdict."));
}

/**
 * Lists verdicts, those against the work first.
 * @param {string} runId
 * @param {any[]} checks
 * @param {(check: any) => Content} [drawMessage]
 * @returns {Content}
 */
export function verdictList(runId, checks, drawMessage) {
  // The items of a map that a check has accepted share one line.
  const groups = Map.groupBy(checks, ({ node, item, standing, isOutdated }) =>
    `${node} ${standing === "accepted" ? isOutdated : item}`);
  const sorted = [...groups].sort(([, [one]], [, [other]]) => isFailure(other) - isFailure(one));
  const draw = ([key, group]) => h("li", { key, "data-standing": group[0].standing },
    verdictLine(runId, group),
    group.length === 1 && drawMessage?.(group[0]));
  return [
    h("ul.verdicts", sorted.slice(0, MAX_SHOWN).map(draw)),
    sorted.length > MAX_SHOWN &&
      h("p.quiet", `And ${sorted.length - MAX_SHOWN} more. Each node lists all of its visits.`),
  ];
}

function verdictLine(runId, group) {
  const [{ node, item, execution, standing, labels, person, isOutdated }] = group;
  const label = standing === "done" ? labels.join(", ") : standing;
  const note = group.length > 1
    ? [label, format.plural(group.length, "item")]
    : [person ? `${label} by ${person}` : label, format.visitName({ rounds: [], item })];
  return h("p.who",
    statusIcon(standing, null),
    h("a", { href: link(["runs", runId], { node, visit: execution }) }, node),
    h("span", note.filter(Boolean).join(", ")),
    isOutdated && h("span.tag", "on earlier files"));
}

/** @type {(report: any) => Content} */
export function waiversSection({ checks }) {
  const rows = checks.flatMap(({ node, waivers }) => waivers.map((one) => ({ node, ...one })));
  return rows.length > 0 && section("Waived tests",
    h("p", "These tests of the base no longer pass as they were."),
    table("Waivers", [...rows.entries()], ([index]) => index, [
      { name: "Test", cell: ([, { test }]) => h("code", test), kind: "main" },
      { name: "By", cell: ([, { node }]) => node },
      { name: "Reason", cell: ([, { reason }]) => markdown(reason), kind: "prose" },
    ]));
}
