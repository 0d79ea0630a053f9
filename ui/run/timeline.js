// The timeline, which has a bar for each execution, and the controls of the replay.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { icon, statusIcon } from "../lib/icons.js";

/** With more lanes than this, as in a map, bars are too thin for an icon or keyboard focus. */
const MAX_UNCROWDED_LANES = 4;
const TICK_INTERVALS = [
  ...[10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30].map((seconds) => seconds * 1000),
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60_000),
  ...[1, 2, 6, 12, 24, 168].map((hours) => hours * 3_600_000),
];
const MAX_TICKS = 6;

/** @type {(state: import("../views/run.js").RunState) => import("../lib/dom.js").Content} */
export function timeline(state) {
  const { replay } = state;
  const { start, end } = replay.span;
  const at = Math.min(Math.max(replay.at ?? end, start), end);
  const scrubber = h("input.scrubber", {
    type: "range",
    "aria-label": "Moment",
    "aria-valuetext": `${format.duration(at - start)} into the run`,
    max: end - start,
    ".value": String(at - start),
    oninput: ({ target }) => {
      const time = start + target.valueAsNumber;
      replay.seek(time < end ? time : null);
    },
    onkeydown: (event) => onScrubberKey(replay, event),
  });
  // The bars are placed in milliseconds, and CSS scales them, so a growing run moves none of them.
  const scale = { "--span": end - start, "data-replaying": replay.at !== null };
  return h("section.card.timeline", { "aria-label": "Timeline", ...scale },
    controls(state, at, start),
    h("div.axis", ticks(end - start), scrubber),
    h("div.tracks", h("div.rows", tracks(state, start), h("div.future", { "--at": at - start }))));
}

/** Makes the arrow keys move by one step, where the slider would move by one millisecond. */
function onScrubberKey(replay, event) {
  const action = {
    ArrowLeft: () => replay.stepBack(),
    ArrowDown: () => replay.stepBack(),
    ArrowRight: () => replay.stepForward(),
    ArrowUp: () => replay.stepForward(),
    " ": () => replay.togglePlay(),
  }[event.key];
  if (!action || event.altKey || event.metaKey) return;
  event.preventDefault();
  action();
}

function controls({ replay, summary }, at, start) {
  const button = (label, name, onclick) =>
    h("button.square", { "aria-label": label, title: label, onclick }, icon(name));
  const playLabel = replay.isPlaying ? "Pause" : "Play";
  const playIcon = replay.isPlaying ? "pause" : "play";
  const isLive = replay.at === null;
  const now = summary.status.phase === "finished" ? "At the end" : "Live";
  return h("div.controls",
    h("div.transport",
      button("Previous step", "previous", () => replay.stepBack()),
      button(playLabel, playIcon, () => replay.togglePlay()),
      button("Next step", "next", () => replay.stepForward())),
    h("p.position",
      h("b", isLive ? now : "Replay"),
      h("span.quiet", `${format.clock(at)} · ${format.duration(at - start)} in`)),
    h("button.live", { onclick: () => replay.seek(null), "aria-disabled": isLive }, "Go live"));
}

function ticks(span) {
  const interval = TICK_INTERVALS.find((step) => span / step <= MAX_TICKS) ?? span / MAX_TICKS;
  // The last part of the axis has no tick, because its label would overflow.
  const count = Math.ceil((span * 0.92) / interval);
  const times = Array.from({ length: count }, (_, index) => index * interval);
  return times.map((time) =>
    h("span.tick", { "--from": time, "aria-hidden": true }, time ? format.duration(time) : "0"));
}

function tracks(state, start) {
  const { executions } = state.record.present.value.moment;
  if (executions.length === 0) return h("p.quiet", "No node has begun.");
  return [...Map.groupBy(executions, (visit) => visit.node)].map(([node, visits]) => {
    const { lanes, count } = assignLanes(visits);
    const isCrowded = count > MAX_UNCROWDED_LANES;
    return h("div.track", { key: node, "--lanes": count, "data-crowded": isCrowded },
      h("span.clipped", { title: node }, node),
      h("div.bars", visits.map((visit, index) =>
        bar(state, visit, { start, lane: lanes[index], isCrowded }))));
  });
}

/** Gives each visit the first lane that is free when it begins. */
function assignLanes(visits) {
  const freeFrom = [];
  const lanes = visits.map(({ beganAt, endedAt }) => {
    const free = freeFrom.findIndex((time) => time <= beganAt);
    const lane = free === -1 ? freeFrom.length : free;
    freeFrom[lane] = endedAt ?? Infinity;
    return lane;
  });
  return { lanes, count: freeFrom.length };
}

function bar(state, visit, { start, lane, isCrowded }) {
  const { execution, node, standing, beganAt, endedAt } = visit;
  const name = format.visitName(visit);
  const duration = endedAt && format.duration(endedAt - beganAt);
  const label = [node, name, standing, duration].filter(Boolean).join(", ");
  // A visit that lies ahead of the replay can be seen only by going there.
  const isAhead = state.replay.at !== null && state.replay.at < beganAt;
  return h("a.bar", {
    key: execution,
    href: state.linkTo({ node, visit: execution, ...(isAhead && { at: endedAt ?? beganAt }) }),
    title: label,
    "aria-label": label,
    "aria-current": execution === state.visit?.execution,
    tabindex: isCrowded && -1,
    "data-standing": standing,
    "--from": beganAt - start,
    "--to": endedAt ? endedAt - start : "var(--span)",
    "--lane": lane,
  }, !isCrowded && [statusIcon(standing, null), h("span", name)]);
}
