// The section that shows a run's whole change, in which a person can comment on lines.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, loaded, section } from "../lib/parts.js";
import { diff } from "../run/diff.js";
import { commenting } from "./line-comments.js";
import { mayReply } from "./reply.js";

/**
 * @param {import("./review.js").Review} review
 * @param {import("./reply.js").Situation} situation
 * @param {{isBehind: boolean, refresh: () => void}} [update] given if the run may have newer files
 *   than those shown. `isBehind` says that it has moved on since they were loaded.
 * @returns {import("../lib/dom.js").Content}
 */
export function changeSection(review, situation, update) {
  const { page, runId, draft, change: { resource } } = review;
  if (!resource) return section("What changed", h("p.quiet", "The work has not begun."));
  // A comment that is being typed stays, even if the run has stopped taking replies.
  const mayComment = mayReply(page, situation) || draft.comments.length > 0;

  function draw(change) {
    const time = format.clock(change.loadedAt);
    const age = update && [
      update.isBehind
        ? badge("waiting", `The run has moved on since ${time}`)
        : h("span.quiet", `As of ${time}`),
      h("button", { onclick: update.refresh }, "Refresh"),
    ];
    if (change.whyMissing || change.files.length === 0) {
      return h("div.diff-head",
        h("p.quiet", change.whyMissing ?? "No file changed."),
        h("div.actions", age));
    }
    const download = change.isTruncated
      ? h("span", "This is only its beginning. ", h("code", "zeroshot diff"), " has all.")
      : h("button", { onclick: () => save(change.file, runId) }, "Download");
    return [
      diff(page, change, { aside: [age, download], commenting: mayComment && commenting(review) }),
      mayComment && h("small", "Select a line's number to comment on it.",
        h("span.keyboard-hint", " In the diff, ↑ and ↓ choose a line, and Enter comments.")),
    ];
  }

  return section("What changed", loaded(resource, draw));
}

function save(file, runId) {
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: `${runId}.patch` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
