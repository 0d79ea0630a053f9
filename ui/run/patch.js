// Parses a Git patch into files and numbered rows.

/** Each line becomes an object, so a patch of very short lines needs a limit besides its size. */
const MAX_LINES = 200_000;
const ESCAPES = { a: "\x07", b: "\b", t: "\t", n: "\n", v: "\v", f: "\f", r: "\r" };

/**
 * @typedef {{name: string, note: string, added: number, removed: number, row: number}} File
 * @typedef {object} Row
 * @property {"file" | "hunk" | "added" | "removed" | "kept"} kind
 * @property {File} file
 * @property {number} [index] a line's position among all rows
 * @property {number} [hunk] the position of the first line of its hunk
 * @property {string} [text]
 * @property {boolean} [hasCarriageReturn]
 * @property {number} [before] its number in the old file
 * @property {number} [after] its number in the new file
 * @typedef {{files: File[], rows: Row[], hasMoreLines: boolean}} Change
 */

/** @type {(patch: string) => Change} */
export function parsePatch(patch) {
  const lines = patch.split("\n", MAX_LINES);
  const files = [];
  const rows = [];
  let file;
  /** The next line numbers, or null in a file's header, where `---` and `+++` are not changes. */
  let next = null;
  const addLine = (kind, line, before, after) => {
    const hasCarriageReturn = line.endsWith("\r");
    const text = line.slice(1, hasCarriageReturn ? -1 : undefined);
    const index = rows.length;
    rows.push({ kind, file, index, hunk: next.hunk, text, hasCarriageReturn, before, after });
  };

  for (const line of lines) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (line.startsWith("diff --git ")) {
      file = { name: fileNameIn(line), note: "", added: 0, removed: 0, row: rows.length };
      next = null;
      files.push(file);
      rows.push({ kind: "file", file });
    } else if (file && hunk) {
      next = { before: Number(hunk[1]), after: Number(hunk[2]), hunk: rows.length + 1 };
      rows.push({ kind: "hunk", file, text: line });
    } else if (!next) {
      if (file) readHeader(line, file);
    } else if (line.startsWith("+")) {
      file.added += 1;
      addLine("added", line, undefined, next.after++);
    } else if (line.startsWith("-")) {
      file.removed += 1;
      addLine("removed", line, next.before++, undefined);
    } else if (line.startsWith(" ")) {
      addLine("kept", line, next.before++, next.after++);
    } else if (line) {
      rows.push({ kind: "hunk", file, text: line });
    }
  }
  return { files, rows, hasMoreLines: lines.length === MAX_LINES };
}

function readHeader(line, file) {
  const [, direction, name] = /^(?:rename|copy) (from|to) (.*)/s.exec(line) ?? [];
  if (direction === "to") file.name = unquote(name);
  else if (direction === "from") file.note = `from ${unquote(name)}`;
  else if (line.startsWith("new file")) file.note = "new";
  else if (line.startsWith("deleted file")) file.note = "deleted";
  else if (line.startsWith("new mode")) file.note = line;
  else if (/^(GIT binary patch|Binary files )/.test(line)) file.note = `${file.note} binary`.trim();
}

/**
 * Returns the name in a `diff --git a/NAME b/NAME` line. A name may contain spaces, so the line is
 * split in the middle. If the names differ, a later header gives the right one.
 */
function fileNameIn(line) {
  const names = line.slice("diff --git ".length);
  return unquote(names.slice(Math.ceil(names.length / 2))).slice("b/".length);
}

/** Unquotes a file name. Git quotes an unusual one as a C string, with its UTF-8 in octal. */
function unquote(name) {
  if (!name.startsWith('"')) return name;
  return name.slice(1, -1).replace(/((?:\\[0-7]{3})+)|\\(.)/g, (_, octals, letter) => {
    if (letter) return ESCAPES[letter] ?? letter;
    const bytes = octals.split("\\").slice(1).map((digits) => parseInt(digits, 8));
    return new TextDecoder().decode(new Uint8Array(bytes));
  });
}
