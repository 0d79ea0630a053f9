// The Changes tab, and the diff viewer that it shares with a node's details.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { lineWindow } from "../lib/line-window.js";
import { emptyState, loaded } from "../lib/parts.js";

const MAX_LINE_LENGTH = 2000;
const SIGNS = { added: "+", removed: "−" };

/** @typedef {import("../lib/dom.js").Content} Content */

/** @type {(state: import("../views/run.js").RunState) => Content} */
export function changesPanel({ record, moment }) {
  if (moment.status.phase !== "finished") {
    return emptyState("The run has not finished at this moment",
      "Its whole change shows at its end. Choose a step in the graph to see what that changed.");
  }
  return loaded(record.diff(), (change) => {
    if (change.whyMissing) return emptyState("There is no change to show", change.whyMissing);
    if (change.files.length === 0) return emptyState("No file changed");
    const download = h("button", { onclick: () => save(change.file, record.runId) }, "Download");
    const truncationNote =
      h("span", "This is only its beginning. ", h("code", "zeroshot diff"), " has all.");
    return diff(change, change.isTruncated ? truncationNote : download);
  });
}

/** @type {(change: import("./patch.js").Change, aside?: Content) => Content} */
export function diff({ files, rows }, aside) {
  const jump = (file) => (event) =>
    event.target.closest(".diff").lastChild.scrollToLine(file.row);
  const drawLine = (file) => h("button.file", { onclick: jump(file) }, fileLine(file));
  return h("div.diff",
    h("div.diff-head", h("p", totals(files)), aside),
    files.length > 1 && h("div.files", lineWindow({ label: "Files", lines: files, drawLine })),
    lineWindow({ label: "Diff", lines: rows, drawLine: drawRow }));
}

/** @type {(files: import("./patch.js").File[]) => Content} */
export function totals(files) {
  const sum = (name) => files.reduce((total, file) => total + file[name], 0);
  return [
    h("span", `${format.plural(files.length, "file")} `),
    counts({ added: sum("added"), removed: sum("removed") }),
  ];
}

/** @type {(file: import("./patch.js").File) => Content} */
export function fileLine(file) {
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

function drawRow({ kind, file, text, before, after }) {
  if (kind === "file") return h("div.file", fileLine(file));
  const shown = text.replace(/\r$/, "");
  const hidden = shown.length - MAX_LINE_LENGTH;
  return h("div.row", { "data-kind": kind },
    h("span.number", before),
    h("span.number", after),
    h("span.sign", SIGNS[kind]),
    h("span.text",
      format.escapeControls(shown.slice(0, MAX_LINE_LENGTH)),
      hidden > 0 && h("i.quiet", ` and ${format.plural(hidden, "more character")}`)),
    // The line ending may be the only difference between a removed line and an added one.
    shown !== text && kind !== "kept" && h("span.ending", "CRLF"));
}

function save(file, runId) {
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: `${runId}.patch` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
