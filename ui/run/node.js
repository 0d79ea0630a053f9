// The panel for one node: a list of its visits, and the details of the selected visit.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { executableNodes } from "../lib/graph.js";
import { statusIcon } from "../lib/icons.js";
import {
  badge, definitionList, emptyState, jsonView, loaded, section, verbatim,
} from "../lib/parts.js";
import { link } from "../lib/route.js";
import { diff } from "./diff.js";
import { transcript } from "./log.js";
import { isFailure, messageOf, messageView } from "./message.js";

/** @typedef {import("../views/run.js").RunState} RunState */

const MAX_NAMED_VISITS = 12;

/**
 * Returns the visit that determines a node's standing.
 * @type {(moment: any, node: string) => any}
 */
export function decidingVisit({ executions, nodes }, node) {
  return executions.findLast((visit) => visit.node === node && visit.standing === nodes[node]);
}

/**
 * @param {RunState} state
 * @param {import("./log.js").LogFilter} filter
 * @returns {import("../lib/dom.js").Content}
 */
export function nodePanel(state, filter) {
  const { node, visit, moment, outline, record, bindings } = state;
  const work = executableNodes(outline.sketch).find(({ name }) => name === node);
  if (!visit) return unvisited(state, work);
  const visits = moment.executions.filter((other) => other.node === node);
  const wait = moment.parked.find(({ execution }) => execution === visit.execution);
  const message = visit.endedAt ? messageOf(record.endings.get(visit.execution)) : wait?.reason;
  const details = record.execution(visit.execution);
  // The details are always the latest, so a replay hides the results until the visit has ended.
  const isCurrent = Boolean(visit.endedAt) || state.at === null;
  return [
    visits.length > 1 && visitPicker(state, visits),
    h("div.visit", { key: visit.execution },
      verdict(state, work),
      message &&
        h("div", { "data-standing": visit.standing }, messageView(bindings[node], message)),
      loaded(details, (found) => isCurrent && results(state.page, found)),
      section("Transcript", transcript(state, filter)),
      details.value && inputs(details.value, isCurrent)),
  ];
}

function unvisited({ node, moment, summary }, work) {
  if (!work) return emptyState("No such node", "This run's graph has none of that name.");
  const earlier = summary.workspaceRecovery?.resumedFrom;
  if (!earlier || !Object.hasOwn(moment.nodes, node)) {
    return emptyState(`${node} has not been reached`, work.caption);
  }
  return emptyState(`${node} did not run again`, "Its result is kept from ",
    h("a", { href: link(["runs", earlier], { node }) }, "the run that this one continues"), ".");
}

function visitPicker({ visit: selected, linkTo }, visits) {
  const isBrief = visits.length > MAX_NAMED_VISITS;
  const chip = (visit, index) => {
    const name = format.visitName(visit) || `visit ${index + 1}`;
    const props = {
      key: visit.execution,
      href: linkTo({ node: visit.node, visit: visit.execution }),
      title: name,
      "aria-label": `${name}, ${visit.standing}`,
      "aria-current": visit === selected,
      "data-standing": visit.standing,
    };
    const brief = visit.item.at(-1) ?? index + 1;
    return h("a", props, statusIcon(visit.standing, null), isBrief ? brief : name);
  };
  const chips = visits.map(chip);
  if (!isBrief) return h("nav.visits", { "aria-label": "Visits" }, chips);
  // In a long list, rejected and errored visits come first.
  return h("nav.visits", { "aria-label": "Visits" },
    chips.filter((_, index) => isFailure(visits[index])),
    chips.filter((_, index) => !isFailure(visits[index])));
}

function verdict({ visit, at, replay, linkTo }, work) {
  const { standing, labels, beganAt, endedAt, execution, node } = visit;
  const duration = format.duration((endedAt ?? at ?? replay.span.end) - beganAt);
  const facts = [format.visitName(visit), duration, work?.caption, execution];
  return h("div.verdict",
    badge(standing, standing),
    labels.filter((label) => label !== standing).map((label) => h("code.tag", label)),
    h("span.quiet", facts.filter(Boolean).join(" · ")),
    h("a", { href: linkTo({ node, visit: execution, at: beganAt }) }, "Go to its start"));
}

function results(page, { trials, answer, patches, change, usage }) {
  // A step's output may have a field `signals` too.
  const output = answer?.signals && Object.hasOwn(answer, "output") ? answer.output : answer;
  // The message and the commands are shown elsewhere.
  const { message, reproduce, ...remarks } = answer?.diagnostic?.message ? answer.diagnostic : {};
  return [
    trials.length > 0 && section("Reproduced failures", h("ul.trials", trials.map(reproduction))),
    output !== null && output !== undefined && section("Output", jsonView(output)),
    Object.keys(remarks).length > 0 && section("Remarks", jsonView(remarks)),
    patches.length > 0 && section("What it changed", patchView(page, patches, change)),
    usage.length > 0 && section("Usage", usage.map(usageFacts)),
  ];
}

function patchView(page, patches, change) {
  // If the executor could not make a patch, the text says why.
  if (change.files.length === 0) return h("p.quiet", patches.join(" "));
  const isTruncated = change.hasMoreLines || patches.some((patch) => patch.endsWith("… [cut]"));
  const truncationNote = h("span", "This is only its beginning. The run's diff has more.");
  return diff(page, change, { aside: isTruncated && truncationNote });
}

function reproduction({ command, hasFailed, account }) {
  const drawBadge = () => {
    if (hasFailed) return badge("rejected", "fails");
    if (hasFailed === false) return badge("done", "does not fail");
    return account ? badge("errored", "could not be run") : badge("running", "running");
  };
  return h("li",
    h("p", h("code", `$ ${command}`), drawBadge()),
    account && h("pre.words", account));
}

function usageFacts(usage) {
  const count = (name) => usage[name] > 0 && format.number(usage[name]);
  return definitionList({
    Agent: `${usage.agent.model}, by ${usage.agent.harness}`,
    Cost: format.cost(usage),
    "Tokens in": count("inputTokens"),
    "Tokens out": count("outputTokens"),
    "Cache read": count("cacheReadInputTokens"),
    "Cache written": count("cacheCreationInputTokens"),
  }, "facts");
}

/** Draws a visit's inputs. Later prompts have no timestamp, so a replay shows them at its end. */
function inputs({ input, command, prompts }, hasAllTurns) {
  const fold = (title, content) => h("details.fold", { key: title }, h("summary", title), content);
  return h("div.folds",
    fold("Input", input === null ? h("p.quiet", "It is given none.") : jsonView(input)),
    command && fold("Command", verbatim(command.map(shellQuote).join(" "))),
    prompts.slice(0, hasAllTurns ? undefined : 1).map((prompt, index) =>
      fold(index === 0 ? "Prompt" : `Prompt of turn ${index + 1}`, verbatim(prompt))));
}

/** Quotes an argument for a shell. */
function shellQuote(argument) {
  return /^[\w./=-]+$/.test(argument) ? argument : `'${argument.replaceAll("'", "'\\''")}'`;
}
