// Colours the code in a diff, a few rows at a time, as they come into view.

import { highlight } from "../lib/syntax.js";

const CHUNK_ROWS = 80;

/** The content of each row that has been coloured. */
const coloured = new WeakMap();

/**
 * Returns a row's coloured text, or undefined if it is to be shown plain.
 * @param {import("./patch.js").Row[]} rows
 * @param {import("./patch.js").Row} row
 * @param {() => void} onLoad called when a grammar that was missing has arrived
 * @returns {import("../lib/dom.js").Content}
 */
export function colouredText(rows, row, onLoad) {
  if (row.kind === "hunk" || coloured.has(row)) return coloured.get(row);
  // A removed row belongs to the old file, and is coloured among that file's rows.
  const side = row.kind === "removed" ? "before" : "after";
  const neighbours = chunkAround(rows, row).filter((other) => other[side] !== undefined);
  const extension = row.file.name.slice(row.file.name.lastIndexOf(".") + 1);
  const lines = highlight(neighbours.map(({ text }) => text), extension, onLoad);
  lines?.forEach((line, index) => coloured.set(neighbours[index], line));
  return coloured.get(row);
}

/** Returns the rows of the chunk that a row is in. Chunks are counted from the start of a hunk. */
function chunkAround(rows, { index, hunk }) {
  const start = index - ((index - hunk) % CHUNK_ROWS);
  return rows.slice(start, start + CHUNK_ROWS).filter((other) => other.hunk === hunk);
}
