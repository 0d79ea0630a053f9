// What a run was asked, with what people have added since, and what its agent says it has done.

import { h } from "../lib/dom.js";
import { markdown } from "../lib/markdown.js";
import { jsonView, relativeTime, section } from "../lib/parts.js";

/** @typedef {import("../lib/dom.js").Content} Content */

const ADDITION_VERBS = {
  follow_up: "asked for more",
  answer: "answered",
  steering: "steered the worker",
  rejection: "rejected the work",
  comment: "commented on the pull request",
};

/**
 * @param {any} report
 * @param {unknown} [input] the run's input, of which all but the task is shown as data
 * @returns {Content}
 */
export function taskSection({ task, additions }, input) {
  const rest = otherInput(task, input);
  if (!task && rest === null && additions.length === 0) return null;
  return section("What was asked",
    task && markdown(task),
    rest !== null && jsonView(rest),
    additions.length > 0 && h("ol.additions", additions.map(addition)));
}

function otherInput(task, input = null) {
  if (typeof task !== "string") return input;
  if (input?.constructor !== Object) return null;
  const fields = Object.entries(input).filter(([name]) => name !== "task");
  return fields.length > 0 ? Object.fromEntries(fields) : null;
}

function addition({ kind, author, at, text, about }) {
  return h("li",
    h("p.quiet", h("b", author), ` ${ADDITION_VERBS[kind]} · `, relativeTime(at)),
    about && h("blockquote.quiet", markdown(about)),
    markdown(text));
}

/** @type {(report: any) => Content} */
export function summarySection({ summary }) {
  return summary && section("What was done",
    markdown(summary),
    h("small", "These are the agent's own words. No check has judged them."));
}
