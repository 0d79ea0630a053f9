// Draws a sketch as nested boxes. The browser lays them out, so they fit any width.

import { h } from "./dom.js";
import * as format from "./format.js";
import { icon, statusIcon } from "./icons.js";

const MAX_VISIT_ICONS = 5;

/**
 * @typedef {object} Progress the state of a run at one moment
 * @property {{nodes: Record<string, string>, executions: any[]}} moment
 * @property {string} [selected] a node's name
 * @property {(node: string) => string} linkTo
 */

/**
 * @param {any[]} sketch
 * @param {Progress} [progress] omitted to draw a process without a run
 * @returns {import("./dom.js").Content}
 */
export function graph(sketch, progress) {
  const visits = Map.groupBy(progress?.moment.executions ?? [], (visit) => visit.node);
  return h("div.graph", flow(sketch, { progress, visits, loopDepth: 0 }));
}

/**
 * Returns the steps and verifiers of a sketch, in order.
 * @param {any[]} sketch
 * @returns {{name: string, caption: string}[]}
 */
export function executableNodes(sketch) {
  return sketch.flatMap((part) =>
    part.kind === "work" ? part : bodiesOf(part).flatMap(executableNodes));
}

/**
 * Returns the largest number of nodes that a sketch has side by side.
 * @type {(sketch: any[]) => number}
 */
export function widthOf(sketch) {
  const partWidth = (part) => {
    const widths = bodiesOf(part).map(widthOf);
    return part.branches ? widths.reduce((sum, one) => sum + one, 0) : Math.max(1, ...widths);
  };
  return Math.max(1, ...sketch.map(partWidth));
}

function bodiesOf(part) {
  return part.branches ?? part.cases?.map(({ body }) => body) ?? (part.body ? [part.body] : []);
}

function flow(parts, context) {
  if (parts.length === 0) return h("p.terminal", "go on");
  return h("ol.flow", parts.map((part) => h("li", DRAW[part.kind](part, context))));
}

/** Draws a node's name. In a case, it omits the short form's prefix, which the case shows. */
function label(name, { isInCase }) {
  return h("b", { title: name }, isInCase ? name.replace(/^.*\.(?=.)/, "") : name);
}

function box(kind, title, note, content) {
  return h(`div.box.${kind}`, h("p.box-title", icon(kind), title, h("span", note)), content);
}

const visitsIn = (body, { visits }) =>
  executableNodes(body).flatMap(({ name }) => visits.get(name) ?? []);

const DRAW = {
  work({ name, caption }, context) {
    const { progress, visits } = context;
    const title = label(name, context);
    const note = h("span.caption", caption.split(" ").map((word) => [h("span", word), " "]));
    if (!progress) return h("div.node", title, note);
    const { nodes } = progress.moment;
    const standing = Object.hasOwn(nodes, name) ? nodes[name] : "unreached";
    const props = {
      href: progress.linkTo(name),
      "data-node": name,
      "data-standing": standing,
      "aria-current": name === progress.selected,
    };
    const icons = visitIcons(visits.get(name) ?? []);
    return h("a.node", props, statusIcon(standing), title, icons, note);
  },

  loop({ name, rounds, body }, context) {
    const later = (one, other) => (other.beganAt >= one.beganAt ? other : one);
    const visits = visitsIn(body, context);
    const round = visits.length > 0 && visits.reduce(later).rounds[context.loopDepth];
    // A resumed run gets more rounds, so `round` may exceed the maximum.
    const note = round
      ? `round ${round}${round <= rounds ? ` of ${rounds}` : ""}`
      : `up to ${format.plural(rounds, "round")}`;
    const inside = { ...context, loopDepth: context.loopDepth + 1 };
    return box("loop", label(name, context), note, flow(body, inside));
  },

  map({ name, most: maxItems, body }, context) {
    const started = new Set(visitsIn(body, context).map(({ item }) => item.join())).size;
    const note = started
      ? format.plural(started, "item")
      : `up to ${format.plural(maxItems, "item")}`;
    return box("map", label(name, context), note, flow(body, context));
  },

  parallel({ name, join, branches }, context) {
    const lanes = branches.map((branch) => flow(branch, context));
    const content = h("div.lanes", { "--breadth": Math.max(...branches.map(widthOf)) }, lanes);
    return box("parallel", label(name, context), `waits for ${join}`, content);
  },

  choice({ cases }, context) {
    const isTaken = ({ body }) => visitsIn(body, context).length > 0;
    const isDecided = cases.some(isTaken);
    // Once a run has taken a case, the other cases are collapsed.
    return box("choice", h("b", "one of"), "", cases.map((one) =>
      h("details.case", { open: !isDecided || isTaken(one) },
        h("summary", one.when),
        flow(one.body, { ...context, isInCase: true }))));
  },

  end({ reason }) {
    return h("p.terminal", reason ? `fail: ${reason}` : "succeed");
  },
};

/** Draws an icon for each visit to a node or, if there are many, a count for each standing. */
function visitIcons(visits) {
  if (visits.length < 2) return null;
  if (visits.length <= MAX_VISIT_ICONS) {
    const describe = (visit) => `${format.visitName(visit)}: ${visit.standing}`;
    return h("span.record", visits.map((visit) => statusIcon(visit.standing, describe(visit))));
  }
  const byStanding = [...Map.groupBy(visits, (visit) => visit.standing)];
  return h("span.record", byStanding.map(([standing, { length }]) =>
    h("span", { key: standing }, statusIcon(standing), format.number(length))));
}
