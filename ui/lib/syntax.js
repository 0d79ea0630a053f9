// Colours source code with Prism. Each grammar is loaded when code first needs it.

import { h } from "./dom.js";
import { escapeControls } from "./format.js";

/** A grammar's patterns can take quadratic time, so longer code stays plain. */
const MAX_CHARACTERS = 8000;
const MAX_LINE_LENGTH = 500;

/** Each language has its other names and file extensions, and the grammar that it extends. */
const LANGUAGES = new Map(Object.entries({
  bash: { names: ["sh", "shell", "zsh"] },
  c: { names: ["h"], base: "clike" },
  clike: { names: [] },
  cpp: { names: ["cc", "cxx", "hpp"], base: "c" },
  csharp: { names: ["cs"], base: "clike" },
  css: { names: [] },
  go: { names: [], base: "clike" },
  java: { names: [], base: "clike" },
  javascript: { names: ["js", "jsx", "cjs", "mjs"], base: "clike" },
  json: { names: [] },
  kotlin: { names: ["kt", "kts"], base: "clike" },
  markup: { names: ["html", "svg", "xml"] },
  php: { names: [] },
  python: { names: ["py", "pyi"] },
  ruby: { names: ["rb"], base: "clike" },
  rust: { names: ["rs"] },
  sql: { names: [] },
  swift: { names: [] },
  toml: { names: [] },
  typescript: { names: ["ts", "tsx", "cts", "mts"], base: "javascript" },
  yaml: { names: ["yml"] },
}));

/** The styles of `text.css`, each with the types of token that get it. */
const TOKEN_TYPES = {
  comment: ["comment", "doctype", "prolog"],
  keyword: ["keyword", "atrule", "important", "tag"],
  string: ["string", "char", "regex", "attr-value", "string-literal"],
  literal: ["number", "boolean", "constant", "builtin", "symbol", "variable"],
  name: ["function", "class-name", "property", "attr-name", "selector"],
};
const STYLES = new Map(Object.entries(TOKEN_TYPES)
  .flatMap(([style, types]) => types.map((type) => [type, style])));

const loadedLanguages = new Set();
/** For each language that has been asked for, the callbacks that wait for it. */
const listeners = new Map();

/**
 * Returns the coloured content of each line, or null if the lines are to be shown plain.
 * @param {string[]} lines consecutive lines, since a string or a comment may span several
 * @param {string} name a language's name, or a file's extension
 * @param {() => void} onLoad called once the grammar has arrived, if it was missing
 * @returns {import("./dom.js").Content[] | null}
 */
export function highlight(lines, name, onLoad) {
  const language = findLanguage(name.toLowerCase());
  if (!language || lines.some((line) => line.length > MAX_LINE_LENGTH)) return null;
  const code = lines.join("\n");
  if (code.length > MAX_CHARACTERS) return null;
  if (!loadedLanguages.has(language)) {
    request(language, onLoad);
    return null;
  }
  const { Prism } = globalThis;
  const coloured = [[]];
  for (const { text, style } of flatten(Prism.tokenize(code, Prism.languages[language]))) {
    for (const [index, part] of text.split("\n").map(escapeControls).entries()) {
      if (index > 0) coloured.push([]);
      if (part) coloured.at(-1).push(style ? h("span", { "data-syntax": style }, part) : part);
    }
  }
  return coloured;
}

function findLanguage(name) {
  if (LANGUAGES.has(name)) return name;
  return [...LANGUAGES].find(([, { names }]) => names.includes(name))?.[0];
}

function request(language, onLoad) {
  if (!listeners.has(language)) {
    const waiting = new Set();
    listeners.set(language, waiting);
    // If the grammar cannot be loaded, the code stays plain.
    load(language).then(() => waiting.forEach((listener) => listener()), () => {});
  }
  listeners.get(language).add(onLoad);
}

async function load(language) {
  // Without `manual`, Prism would rewrite the page's code elements with markup of its own.
  globalThis.Prism ??= { manual: true };
  await import("../vendor/prism/prism-core.min.js");
  const { base } = LANGUAGES.get(language);
  if (base) await load(base);
  await import(`../vendor/prism/prism-${language}.min.js`);
  loadedLanguages.add(language);
}

/** Yields each piece of text in a tree of tokens, with the innermost style that applies to it. */
function* flatten(content, outerStyle) {
  for (const token of [content].flat()) {
    if (typeof token === "string") {
      yield { text: token, style: outerStyle };
    } else {
      const type = [token.type, token.alias].flat().find((name) => STYLES.has(name));
      yield* flatten(token.content, STYLES.get(type) ?? outerStyle);
    }
  }
}
