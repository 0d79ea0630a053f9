// The message with which an execution has ended.

import { h } from "../lib/dom.js";
import { markdown } from "../lib/markdown.js";

/** @type {(visit: any) => boolean} */
export const isFailure = ({ standing }) => standing === "rejected" || standing === "errored";

/**
 * Returns a verifier's message, or the reason why an execution failed.
 * @type {(ending: any) => string}
 */
export function messageOf(ending) {
  const diagnostic = ending?.ok?.diagnostic;
  const text = ending?.failed?.message ?? diagnostic?.message ?? diagnostic ?? "";
  return typeof text === "string" ? text : JSON.stringify(text, null, 2);
}

/**
 * Draws a node's message. Agents and people write Markdown, and a program's output stays plain.
 * @param {{kind: string} | undefined} binding what runs the node
 * @param {string} text
 * @returns {import("../lib/dom.js").Content}
 */
export function messageView(binding, text) {
  const isMarkdown = ["agent", "request"].includes(binding?.kind);
  return h("blockquote.message", isMarkdown ? markdown(text) : h("p.words", text));
}
