// The form in which a person approves, rejects, answers, steers or continues a run.
//
// It is one form for all of these. So if the run moves on while someone types, only the buttons
// change, and the text and the focus stay.

import { afterRedraw, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { statusIcon } from "../lib/icons.js";
import { copyButton, errorNotice } from "../lib/parts.js";
import { link } from "../lib/route.js";
import { commentList } from "./line-comments.js";
import { requestText } from "./request.js";

/**
 * @typedef {import("./review.js").Review} Review
 *
 * @typedef {object} Situation what a run takes from people now
 * @property {"verdict" | "answer" | "steering" | "followUp"} [kind] absent if it takes nothing
 * @property {any[]} approvals the items of the inbox that wait for a verdict
 * @property {string} submitter
 */

const KINDS = {
  verdict: {
    label: "Your verdict",
    placeholder: "What must change? An approval needs no words.",
    hint: "A rejection goes back for repair. The words of an approval are only recorded.",
  },
  answer: {
    label: "Your answer",
    hint: "The work goes on as a new run, with your answer added to the task.",
    action: "Answer",
    reply: { method: "run/continue", confirmation: "Answered.", ifEmpty: "write an answer first" },
  },
  steering: {
    label: "Steer the worker",
    placeholder: "What should it do differently?",
    hint: "The worker is interrupted with your words, and keeps its edits.",
    action: "Steer",
    reply: {
      method: "run/steer",
      confirmation: "Your words were added to the task.",
      ifEmpty: "write what the worker should do first",
    },
  },
  followUp: {
    label: "Ask for more",
    placeholder: "What should change?",
    hint: "A new run starts from these files, and every check judges the result again.",
    action: "Continue",
    reply: {
      method: "run/continue",
      confirmation: "Sent.",
      ifEmpty: "write what should change first",
    },
  },
};
const CLOSED = { label: "Your unsent words", hint: "The run does not take these from you now." };

/** @type {(page: import("../app.js").Page, situation: Situation) => boolean} */
export function mayReply(page, { kind, approvals }) {
  if (kind === "verdict") return approvals.some((item) => item.mayApprove || item.mayReject);
  return Boolean(kind) && page.may("runs:submit");
}

/** @type {(review: Review, situation: Situation) => import("../lib/dom.js").Content} */
export function replyForm(review, situation) {
  const { page, draft, error, sent } = review;
  const isOpen = mayReply(page, situation);
  const hasText = isOpen || !draft.isEmpty;
  const isAwaited = ["verdict", "answer"].includes(situation.kind);
  if (!hasText && !isAwaited && !sent) return null;
  const { label, placeholder, hint } = isOpen ? KINDS[situation.kind] : CLOSED;
  return h("section.reply", { "aria-label": "Reply", tabindex: -1 },
    h("div", { role: "status" }, sent && confirmation(sent)),
    hasText && [
      h("label", h("b", label), h("textarea", {
        placeholder,
        readonly: review.isSending,
        ".value": draft.text,
        oninput: ({ target }) => review.edit(() => draft.setText(target.value)),
      })),
      commentList(review),
      h("small", hint),
    ],
    error && errorNotice(error),
    situation.kind === "verdict"
      ? h("div.decisions", situation.approvals.map((item) => decision(review, item, situation)))
      : situation.kind && direction(review, situation),
    hasText && !isOpen &&
      h("div.actions", copyButton("Copy the words", () => draft.toWords(review.change.tree))));
}

function confirmation({ text, successor }) {
  const run = successor && h("a", { href: link(["runs", successor]) }, "a new run");
  return h("p.sent",
    statusIcon("accepted", null),
    h("span", text, run && [" It goes on as ", run, "."]));
}

function sendButton(review, selector, label, reply) {
  async function onclick({ currentTarget: button }) {
    const form = button.closest(".reply");
    // The button may disappear once the run has taken the reply, and the focus would be lost.
    form.focus({ preventScroll: true });
    if (await review.send(reply)) return;
    afterRedraw(() => document.activeElement === form && button.focus());
  }
  return h(selector, { key: label, onclick, "aria-disabled": review.isSending }, label);
}

/** Draws the button that answers, steers or continues the run. */
function direction(review, { kind, submitter }) {
  const { page } = review;
  const { action, reply } = KINDS[kind];
  if (!page.may("runs:submit")) return needsScope("runs:submit", action.toLowerCase());
  return [
    !page.may("runs:control") && submitter !== page.user &&
      needsScope("runs:control", `${action.toLowerCase()} a task that someone else has started`),
    h("div.actions", sendButton(review, "button.primary", action, reply)),
  ];
}

const needsScope = (scope, purpose) =>
  h("p.quiet", "Your key needs the scope ", h("code", scope), ` to ${purpose}.`);

/** Draws the buttons of one approval. They are there only while its own tree is the one shown. */
function decision(review, item, { approvals }) {
  const { execution, node, tree, mayApprove, mayReject } = item;
  const { change, page } = review;
  const params = { execution, tree };
  const approve = { method: "run/approve", params, confirmation: `You approved ${node}.` };
  const reject = {
    method: "run/reject",
    params,
    confirmation: `You rejected ${node}.`,
    ifEmpty: "write what must change first, here or on a line of the diff",
  };
  const buttons = () => {
    if (change.tree === tree) {
      return h("div.actions",
        mayApprove && sendButton(review, "button.primary", "Approve", approve),
        mayReject && sendButton(review, "button", "Reject", reject));
    }
    return change.tree
      ? newerChange(change, tree)
      : h("p.quiet", "You can decide once the change is shown.");
  };
  return h("div.decision", { key: execution, role: "group", "aria-label": node },
    approvals.length > 1 &&
      [h("p", h("b", node), h("span.quiet", ` ${execution}`)), requestText(item)],
    !mayApprove && whyNotApprove(page, item),
    (mayApprove || mayReject) && buttons());
}

function newerChange(change, tree) {
  const show = ({ target }) => {
    const form = target.closest(".reply");
    form.focus({ preventScroll: true });
    // The diff comes just before the form, and may be out of view.
    form.previousElementSibling.scrollIntoView({ block: "nearest" });
    change.load(tree, tree);
  };
  return h("div.notice", { "data-standing": "waiting" },
    statusIcon("waiting", null),
    h("div",
      h("p", "The files that wait for a verdict differ from those shown here."),
      h("div.actions", h("button", { onclick: show }, "Show the new change"))));
}

function whyNotApprove(page, { node, by, mayReject }) {
  if (!page.may("runs:approve")) return needsScope("runs:approve", "approve or reject");
  return h("p.quiet", mayReject
    ? "You are an author of this task, so someone else must approve it."
    : `Only ${format.alternatives(by ?? [])} may decide ${node}.`);
}
