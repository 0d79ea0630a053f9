// What a person has typed for one run and not sent yet: a text, and comments on lines of its diff.
// It is kept in the tab's storage, so it survives leaving the page and reloading it.

import { escapeControls } from "../lib/format.js";

const MAX_QUOTE_LENGTH = 200;

/**
 * @typedef {object} LineComment
 * @property {string} tree the files whose diff it was written on
 * @property {number} row its index in that diff
 * @property {string} file
 * @property {string} line such as "line 12" or "removed line 3"
 * @property {string} quote the line's code
 * @property {string} text
 */

export class Draft {
  text;
  /** @type {LineComment[]} */
  comments;
  #key;

  /**
   * @param {string | undefined} user
   * @param {string} runId
   */
  constructor(user, runId) {
    this.#key = `zeroshot.draft.${runId}.${user ?? ""}`;
    const stored = JSON.parse(sessionStorage.getItem(this.#key));
    this.text = stored?.text ?? "";
    this.comments = stored?.comments ?? [];
  }

  /** The comments that have any text. */
  get writtenComments() {
    return this.comments.filter(({ text }) => text.trim());
  }

  get isEmpty() {
    return !this.text.trim() && this.writtenComments.length === 0;
  }

  /** @param {string} text */
  setText(text) {
    this.text = text;
    this.#save();
  }

  /** @type {(tree: string, row: number) => LineComment | undefined} */
  findComment(tree, row) {
    return this.comments.find((comment) => comment.tree === tree && comment.row === row);
  }

  /**
   * Starts a comment on a row, unless it has one. Comments that were left blank are dropped.
   * @param {string} tree
   * @param {import("../run/patch.js").Row} row
   */
  addComment(tree, { index, file, text, before, after }) {
    if (this.findComment(tree, index)) return;
    this.comments = [...this.writtenComments, {
      tree,
      row: index,
      file: escapeControls(file.name),
      line: lineName({ before, after }),
      quote: escapeControls(text.trim().slice(0, MAX_QUOTE_LENGTH)).toWellFormed(),
      text: "",
    }];
  }

  /** @type {(comment: LineComment, text: string) => void} */
  setCommentText(comment, text) {
    comment.text = text;
    this.#save();
  }

  /** @param {LineComment} comment */
  removeComment(comment) {
    this.comments = this.comments.filter((other) => other !== comment);
    this.#save();
  }

  clear() {
    this.text = "";
    this.comments = [];
    this.#save();
  }

  /**
   * Returns the text and the comments as one Markdown message.
   * @param {string | undefined} shownTree
   */
  toWords(shownTree) {
    const describe = ({ tree, file, line, quote, text }) => [
      `In \`${file}\`, ${line}${tree === shownTree ? "" : " of an earlier version"}:`,
      quote && `    ${quote}`,
      text.trim(),
    ];
    const paragraphs = [this.text.trim(), ...this.writtenComments.flatMap(describe)];
    return paragraphs.filter(Boolean).join("\n\n").toWellFormed();
  }

  #save() {
    const { text, writtenComments: comments } = this;
    try {
      if (this.isEmpty) sessionStorage.removeItem(this.#key);
      else sessionStorage.setItem(this.#key, JSON.stringify({ text, comments }));
    } catch {
      // If the storage is full, the draft lasts only as long as the page.
    }
  }
}

/** @type {(row: {before?: number, after?: number}) => string} */
export function lineName({ before, after }) {
  return after === undefined ? `removed line ${before}` : `line ${after}`;
}
