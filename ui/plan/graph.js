// Draws a merge plan's runs as a dependency graph. On a phone, the style sheet stacks the columns,
// and each box names its needs in place of the edges.

import { h } from "../lib/dom.js";
import { statusIcon } from "../lib/icons.js";
import { link } from "../lib/route.js";
import { commaList } from "../lib/run-links.js";
import { isFinal, stateOf } from "./describe.js";
import { BOX_HEIGHT, BOX_WIDTH, layOut } from "./layout.js";

const MAX_AWAITED_NAMES = 2;
const MAX_NEEDED_NAMES = 8;

/**
 * @param {any[]} runs
 * @param {string | undefined} highlighted the name of the run whose edges stand out
 * @param {(name: string | undefined) => void} onHighlight
 * @returns {import("../lib/dom.js").Content}
 */
export function planGraph(runs, highlighted, onHighlight) {
  const { columns, edges, width, height } = layOut(runs);
  const isHighlighted = ({ from, to }) => [from.run.name, to.run.name].includes(highlighted);
  const joined = (some) => some.map(({ path }) => path).join("");
  const stage = (boxes, index) => h("div.stage",
    h("h3", `Stage ${index + 1}`),
    h("ul", boxes.map((box) => drawBox(box, onHighlight))));
  const sizes = {
    "--width": `${width}px`,
    "--height": `${height}px`,
    "--box-width": `${BOX_WIDTH}px`,
    "--box-height": `${BOX_HEIGHT}px`,
  };
  return [
    h("div.card.plan-graph", h("div.plan-canvas", sizes,
      h("svg.edges", { width, height, "aria-hidden": true },
        h("path", { d: joined(edges.filter(({ isImplied }) => !isImplied)) }),
        h("path.highlighted", { d: joined(edges.filter(isHighlighted)) })),
      columns.map(stage))),
    edges.length > 0 && h("small.plan-legend",
      "An arrow leads to a run from one that it needs. Point at a run to highlight its arrows",
      edges.some(({ isImplied }) => isImplied) && ", including those that other arrows imply",
      "."),
  ];
}

/** Scrolls the graph to its first run that has not succeeded, which may be far to the right. */
export function revealProgress() {
  const graph = document.querySelector(".plan-graph");
  const item = graph?.querySelector("li:has(> :not([data-standing='accepted']))");
  if (item) graph.scrollLeft = item.offsetLeft - (graph.clientWidth - BOX_WIDTH) / 2;
}

function drawBox({ run, needs, x, y }, onHighlight) {
  const { standing, label } = stateOf(run);
  const detail = detailOf(run, needs.map((need) => need.run));
  const detailNamesAllNeeds = run.state === "blocked" && needs.length <= MAX_AWAITED_NAMES &&
    needs.every((need) => need.run.state !== "succeeded");
  const highlight = () => onHighlight(run.name);
  const clear = () => onHighlight(undefined);
  const props = {
    href: link(["runs", run.runId]),
    title: run.needs.length > 0 ? `${run.name} needs ${run.needs.join(", ")}` : run.name,
    "data-node": run.name,
    "data-standing": standing,
    onpointerenter: highlight,
    onpointerleave: clear,
    onfocus: highlight,
    onblur: clear,
  };
  return h("li", { key: run.name, "--x": `${x}px`, "--y": `${y}px` },
    h("a.node", props,
      statusIcon(standing, null),
      h("b.clipped", run.name),
      h("span.caption.excerpt", label, detail && [": ", detail]),
      run.needs.length > 0 && !detailNamesAllNeeds &&
        h("span.caption.needs", "After ", commaList(run.needs, MAX_NEEDED_NAMES))));
}

/** Says what a run waits for, or why it has failed. */
function detailOf({ state, waitingReason, errorCode }, needed) {
  const names = (runs) => commaList(runs.map(({ name }) => name), MAX_AWAITED_NAMES);
  const unmet = needed.filter((need) => need.state !== "succeeded");
  if (errorCode === "dependency_failed") {
    const ended = unmet.filter(isFinal);
    return [ended.length > 0 ? names(ended) : "a run before it", " did not succeed"];
  }
  switch (waitingReason) {
    case "dependencies":
      return unmet.length > 0 && ["waits for ", names(unmet)];
    case "queue":
      return "waits for a free slot";
    case "pull_request":
      return "waits on its pull request";
    default:
      return state === "failed" && !waitingReason && errorCode;
  }
}
