// Describes what a run needs from a person: a verdict, or the answer to a question.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { markdown } from "../lib/markdown.js";

/** @type {(request: any) => string} */
export const requestTitle = ({ kind, node }) =>
  kind === "approval" ? `${node} waits for approval` : `${node} has a question`;

/** @type {(request: any) => import("../lib/dom.js").Content} */
export const requestText = ({ text, until }) => [
  text && markdown(text),
  until && h("p.quiet", `It times out on ${format.dateTime(until)}.`),
];

/** @type {(requests: any[]) => any[]} */
export const approvalsIn = (requests) => requests.filter(({ kind }) => kind === "approval");

/**
 * Returns the kind of reply that some requests of one run ask for, if there are any.
 * @type {(requests: any[]) => "verdict" | "answer" | undefined}
 */
export const replyKindFor = ([first]) =>
  first && (first.kind === "approval" ? "verdict" : "answer");
