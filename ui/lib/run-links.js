// Links to a run, to what has started it, and to the runs that it waits for.

import { h } from "./dom.js";
import { link } from "./route.js";

/** @typedef {import("./dom.js").Content} Content */
/** @typedef {import("../app.js").Page} Page */

const MAX_LISTED_DEPENDENCIES = 3;

/**
 * Links to a run. Without a label, it shows the end of the run's id.
 * @type {(id: string, label?: Content) => Content}
 */
export const runLink = (id, label) =>
  h("a", { href: link(["runs", id]) }, label ?? h("code", id.slice(-8)));

/**
 * Joins items with commas, and counts those past `limit`.
 * @type {(items: Content[], limit?: number) => Content}
 */
export function commaList(items, limit = Infinity) {
  return [
    items.slice(0, limit).map((item, index) => [index > 0 && ", ", item]),
    items.length > limit && ` and ${items.length - limit} more`,
  ];
}

/** Only a target has pages for triggers and plans. A copy of its database has only their names. */
function targetLink(page, path, label) {
  return page.mode === "target" ? h("a", { href: link(path) }, label) : label;
}

/** @type {(page: Page, run: any) => Content} */
export const triggerLink = (page, { trigger }) =>
  trigger && targetLink(page, ["triggers", trigger], trigger);

/** @type {(page: Page, run: any) => Content} */
export const planLink = (page, { planId }) =>
  planId && targetLink(page, ["plans", planId], h("code", planId.slice(-8)));

/**
 * Draws a tag for the trigger, the plan or the CI job that a listed run belongs to.
 * @type {(page: Page, run: any) => Content}
 */
export const originTags = (page, run) => [
  run.trigger && h("span.tag", "trigger ", triggerLink(page, run)),
  run.planId && h("span.tag", "plan ", planLink(page, run)),
  run.ci && h("span.tag", "CI ", run.ci.repository),
];

/**
 * Says which runs a blocked run waits for. Those among `listed` are shown by their titles.
 * @type {(run: any, listed: any[]) => Content}
 */
export function dependencyLine({ after = [] }, listed) {
  const titleOf = (id) => listed.find((run) => run.runId === id)?.title;
  const links = after.map((id) => runLink(id, titleOf(id)));
  return h("p.remark.quiet", "Waits for ", commaList(links, MAX_LISTED_DEPENDENCIES), ".");
}
