// Comments on lines of a diff: the box under a line, and the list beside the reply.

import { afterRedraw, h } from "../lib/dom.js";
import { lineName } from "./draft.js";

/** @typedef {import("./review.js").Review} Review */

/**
 * Returns what the diff viewer needs to let a person comment on the rows of the shown change.
 * @type {(review: Review) => import("../run/diff.js").Commenting}
 */
export function commenting(review) {
  const { tree } = review.change;
  function open(row, { currentTarget: button }) {
    review.edit((draft) => draft.addComment(tree, row));
    afterRedraw(() => button.closest(".diff-line").querySelector("textarea")?.focus());
  }
  return {
    open,
    labelOf: (row) => `Comment on ${row.file.name}, ${lineName(row)}`,
    drawComment(row) {
      const comment = review.draft.findComment(tree, row.index);
      return comment && commentBox(review, comment);
    },
  };
}

function commentBox(review, comment) {
  const focusLine = ({ target }) => target.closest(".diff-line").querySelector("button").focus();
  const remove = (event) => {
    focusLine(event);
    review.edit((draft) => draft.removeComment(comment));
  };
  const onkeydown = (event) => {
    if (event.key !== "Escape" || event.isComposing) return;
    if (comment.text.trim()) focusLine(event);
    else remove(event);
  };
  return h("div.line-comment",
    h("textarea", {
      "aria-label": `Your comment on ${comment.file}, ${comment.line}`,
      placeholder: "What should change here?",
      readonly: review.isSending,
      ".value": comment.text,
      oninput: ({ target }) => review.edit((draft) => draft.setCommentText(comment, target.value)),
      onkeydown,
    }),
    h("button.plain", { onclick: remove }, "Remove"));
}

/**
 * Lists the comments that will be sent, including those on a diff that is no longer shown.
 * @type {(review: Review) => import("../lib/dom.js").Content}
 */
export function commentList(review) {
  const comments = review.draft.writtenComments;
  function item(comment) {
    const place = `${comment.file}, ${comment.line}`;
    const remove = ({ target }) => {
      target.closest(".reply").focus();
      review.edit((draft) => draft.removeComment(comment));
    };
    return h("li", { key: `${comment.tree} ${comment.row}` },
      h("p",
        h("code", place),
        comment.tree !== review.change.tree && h("span.quiet", " of an earlier version")),
      h("button.plain", { onclick: remove, "aria-label": `Remove the comment on ${place}` },
        "Remove"),
      h("p.words", comment.text));
  }
  return comments.length > 0 &&
    h("ul.comments", { "aria-label": "Line comments" }, comments.map(item));
}
