// SVG icons. Each standing has its own shape, so that nobody has to tell them apart by colour.

import { h } from "./dom.js";

const CIRCLE = "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 1 0 0-13z";

/** Each icon's paths are keyed by style: `solid`, `cut` out of the solid, `line` or `dashes`. */
const STATUS_ICONS = {
  accepted: { solid: CIRCLE, cut: "M5 8.3l2.1 2.1L11 6" },
  rejected: { solid: "M8 .7L15.3 8L8 15.3L.7 8z", cut: "M6 6l4 4M10 6l-4 4" },
  errored: { solid: "M8 1.5L15 14H1z", cut: "M8 6v3.2M8 11.8v.1" },
  cancelled: { line: "M2.5 2.5h11v11h-11zM2.5 13.5l11-11" },
  waiting: { line: "M3.5 2h9M3.5 14h9M5 2v2.5l6 7V14M11 2v2.5l-6 7V14" },
  running: { line: "M8 2a6 6 0 1 1-6 6", solid: "M8 6.5a1.5 1.5 0 1 0 0 3a1.5 1.5 0 1 0 0-3z" },
  done: { solid: "M8 4a4 4 0 1 0 0 8a4 4 0 1 0 0-8z" },
  unreached: { dashes: CIRCLE },
};

const ICONS = {
  play: { solid: "M5 3l8 5l-8 5z" },
  pause: { solid: "M4.5 3.5h1.5v9H4.5zM10 3.5h1.5v9H10z" },
  previous: { line: "M4 3.5v9", solid: "M12 4L7 8l5 4z" },
  next: { line: "M12 3.5v9", solid: "M4 4l5 4l-5 4z" },
  loop: { line: "M13 8a5 5 0 1 1-1.6-3.7M12 1.8v3H9" },
  map: { line: "M2.5 5.5h8v8h-8zM5.5 2.5h8v8" },
  parallel: { line: "M5.5 3v10M10.5 3v10" },
  choice: { line: "M8 14V8L3.5 3M8 8l4.5-5" },
  down: { line: "M4.5 6.5L8 10l3.5-3.5" },
  outward: { line: "M5 11l6-6M6 5h5v5" },
};

function drawPaths(paths) {
  return Object.entries(paths).map(([style, d]) => h(`path.${style}`, { d }));
}

/**
 * @param {keyof typeof STATUS_ICONS} standing
 * @param {string | null} [label] null if the text beside the icon says the same
 * @returns {import("./dom.js").Content}
 */
export function statusIcon(standing, label = standing) {
  const aria = label ? { role: "img", "aria-label": label } : { "aria-hidden": true };
  const props = { viewBox: "0 0 16 16", "data-standing": standing, ...aria };
  return h("svg.icon.mark", props, drawPaths(STATUS_ICONS[standing]));
}

/** @type {(name: keyof typeof ICONS) => import("./dom.js").Content} */
export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, drawPaths(ICONS[name]));
}
