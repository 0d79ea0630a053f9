// Draws a run's log, or one execution's transcript, up to the moment that is shown.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { lineWindow } from "../lib/line-window.js";
import { checkbox, errorNotice, searchBox } from "../lib/parts.js";

/** @typedef {import("../views/run.js").RunState} RunState */

/** Selects the lines that match a filter. As the log grows, only its new lines are examined. */
export class LogFilter {
  text = "";
  showsToolOutput = true;
  #key;
  #log;
  #lines = [];
  #seen = 0;

  /**
   * @param {import("./log-stream.js").LogStream} log
   * @param {number | null} at
   */
  apply(log, at) {
    const needle = this.text.toLowerCase();
    const key = JSON.stringify([needle, this.showsToolOutput, at]);
    if (key !== this.#key || log !== this.#log) {
      this.#key = key;
      this.#log = log;
      this.#lines = [];
      this.#seen = 0;
    }
    for (; this.#seen < log.all.length; this.#seen += 1) {
      const line = log.all[this.#seen];
      const matches = (at === null || line.time <= at) &&
        (this.showsToolOutput || line.level !== "debug") &&
        (!needle || line.text.toLowerCase().includes(needle));
      if (matches) this.#lines.push(line);
    }
    return this.#lines;
  }
}

/** @type {(state: RunState, filter: LogFilter) => import("../lib/dom.js").Content} */
export function logPanel(state, filter) {
  const { record, page } = state;
  const log = record.log();
  const lines = filter.apply(log, state.at);
  const key = `${filter.showsToolOutput} ${filter.text}`;
  const { executions } = record.present.value.moment;
  const nodes = new Map(executions.map((visit) => [visit.execution, visit.node]));
  const change = (fields) => {
    Object.assign(filter, fields);
    page.redraw();
  };
  const origin = ({ execution, speaker }) => {
    const node = nodes.get(execution);
    if (!node) return h("span.origin", speaker);
    const href = state.linkTo({ node, visit: execution });
    return h("a.origin", { href, tabindex: -1, title: node }, node);
  };
  return [
    h("div.filters",
      searchBox("Search the log", filter.text, (text) => change({ text })),
      checkbox("Tool output", {
        ".checked": filter.showsToolOutput,
        onchange: ({ target }) => change({ showsToolOutput: target.checked }),
      }),
      h("span.quiet.count", format.plural(lines.length, "line"), !log.hasEnded && " so far")),
    logLines(log, lines, { label: "Log", key, origin }),
  ];
}

/** @type {(state: RunState, filter: LogFilter) => import("../lib/dom.js").Content} */
export function transcript(state, filter) {
  const log = state.record.transcript(state.visit.execution);
  return logLines(log, filter.apply(log, state.at), { label: "Transcript lines" });
}

function logLines(log, lines, { label, key, origin }) {
  const drawLine = (line) =>
    h("div.line", { "data-kind": kindOf(line) },
      h("time", format.clock(line.time)),
      origin?.(line),
      h("span.text", format.escapeControls(line.text)));
  return [
    log.error && errorNotice(log.error),
    lines.length > 0
      ? lineWindow({ label, key, lines, drawLine, followsEnd: true })
      : h("p.quiet", log.hasEnded ? "No lines." : "No lines yet."),
  ];
}

/** Classifies a line. A tool call is `$ COMMAND` or `Tool: SUBJECT`; its result is at `debug`. */
function kindOf({ level, speaker, text }) {
  if (level === "error") return "error";
  if (speaker === "engine") return "engine";
  if (level === "debug") return "result";
  return speaker === "agent" && /^(\$|\w+:) /.test(text) ? "call" : "said";
}
