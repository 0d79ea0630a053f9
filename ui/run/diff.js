// The diff viewer, for a run's whole change and for that of one step.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { lineWindow } from "../lib/line-window.js";
import { colouredText } from "./diff-colours.js";

const MAX_LINE_LENGTH = 2000;
const SIGNS = { added: "+", removed: "−" };

/**
 * @typedef {import("../lib/dom.js").Content} Content
 * @typedef {import("./patch.js").Row} Row
 *
 * @typedef {object} Commenting
 * @property {(row: Row, event: Event) => void} open
 * @property {(row: Row) => string} labelOf
 * @property {(row: Row) => Content} drawComment
 */

/**
 * @param {import("../app.js").Page} page
 * @param {import("./patch.js").Change & {tree?: string}} change
 * @param {{aside?: Content, commenting?: Commenting | false}} options
 * @returns {Content}
 */
export function diff(page, { files, rows, tree }, { aside, commenting }) {
  const jump = (file) => (event) =>
    event.target.closest(".diff").lastChild.scrollToLine(file.row);
  const drawFile = (file) =>
    h("button.file", { onclick: jump(file), tabindex: -1 }, fileLine(file));
  const drawLine = (row) => row.kind === "file"
    ? h("div.file", fileLine(row.file))
    : codeLine(row, colouredText(rows, row, page.redraw), row.kind !== "hunk" && commenting);
  return h("div.diff", { key: tree },
    h("div.diff-head", h("p", totals(files)), h("div.actions", aside)),
    files.length > 1 &&
      h("div.files", lineWindow({ label: "Files", lines: files, drawLine: drawFile })),
    lineWindow({ label: "Diff", lines: rows, drawLine }));
}

function totals(files) {
  const sum = (name) => files.reduce((total, file) => total + file[name], 0);
  return [
    h("span", `${format.plural(files.length, "file")} `),
    counts({ added: sum("added"), removed: sum("removed") }),
  ];
}

function fileLine(file) {
  return [
    h("span.name", format.escapeControls(file.name)),
    h("span.quiet", format.escapeControls(file.note)),
    counts(file),
  ];
}

function counts({ added, removed }) {
  return h("span.counts",
    h("ins", `+${format.number(added)}`), " ", h("del", `−${format.number(removed)}`));
}

function codeLine(row, coloured, commenting) {
  const { kind, text, hasCarriageReturn } = row;
  const hidden = text.length - MAX_LINE_LENGTH;
  return h("div.diff-line",
    h("div.row", { "data-kind": kind },
      gutter(row, commenting),
      h("span.text",
        coloured ?? format.escapeControls(text.slice(0, MAX_LINE_LENGTH)),
        hidden > 0 && h("i.quiet", ` and ${format.plural(hidden, "more character")}`)),
      // The line ending may be the only difference between a removed line and an added one.
      hasCarriageReturn && kind !== "kept" && h("span.ending", "CRLF")),
    commenting && commenting.drawComment(row));
}

function gutter(row, commenting) {
  const content = [
    h("span.number", row.before),
    h("span.number", row.after),
    h("span.sign", SIGNS[row.kind]),
  ];
  if (!commenting) return h("span.gutter", content);
  const onclick = (event) => commenting.open(row, event);
  const label = commenting.labelOf(row);
  return h("button.gutter", { onclick, tabindex: -1, "aria-label": label, title: label }, content);
}
