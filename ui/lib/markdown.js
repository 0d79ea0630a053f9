// Renders Markdown that agents and users have written, which is not trusted.
//
// markdown-it parses the text, and the elements are built from its tokens. HTML stays text, an
// image is only a link, and a link must lead to a web page or a mail address.

import { h, render } from "./dom.js";
import * as format from "./format.js";
import { highlight } from "./syntax.js";

/** Text that exceeds one of these limits is shown plain, so that it cannot freeze the page. */
const MAX_PARSED_LENGTH = 32 * 1024;
const MAX_TOKENS = 10_000;
const MAX_DEPTH = 24;
/** Finding links takes quadratic time in the length of a word. */
const MAX_WORD_LENGTH = 2000;
const MAX_SHOWN_LENGTH = 100_000;
const LINK_PATTERN = /^(https?:\/\/|mailto:)/i;
const HEADINGS = { h1: "h3", h2: "h4", h3: "h5", h4: "h6", h5: "h6", h6: "h6" };

let parser;

async function loadParser() {
  await import("../vendor/markdown-it/markdown-it.min.js");
  parser ??= createParser();
}

function createParser() {
  const created = globalThis.markdownit({ html: false, linkify: true });
  // A reference's definition is not displayed, so it could hide words from the reader.
  created.disable(["image", "reference"]);
  created.validateLink = (url) => LINK_PATTERN.test(url);
  // Otherwise a file name such as `orders.py` would be taken for a host.
  created.linkify.set({ fuzzyLink: false, fuzzyEmail: false });
  created.block.ruler.before("lheading", "command", parseCommand, { alt: ["paragraph"] });
  return created;
}

/** Parses a line that begins with `$ ` as code. The engine quotes reviewers' commands that way. */
function parseCommand(state, line, _endLine, isProbe) {
  const text = state.src.slice(state.bMarks[line] + state.tShift[line], state.eMarks[line]);
  if (!text.startsWith("$ ")) return false;
  if (!isProbe) {
    state.push("code_block", "code", 0).content = text;
    state.line = line + 1;
  }
  return true;
}

/** Returns the content for a text, or null if the text exceeds a limit. */
function parse(text, redraw) {
  if (text.length > MAX_PARSED_LENGTH) return null;
  if (text.split(/\s/).some((word) => word.length > MAX_WORD_LENGTH)) return null;
  const tokens = parser.parse(text, {}).flatMap((token) => token.children ?? token);
  if (tokens.length > MAX_TOKENS) return null;
  const open = [[]];
  for (const token of tokens.filter(({ hidden }) => !hidden)) {
    if (token.nesting === 1) {
      const children = [];
      open.at(-1).push(container(token, children));
      if (open.push(children) > MAX_DEPTH) return null;
    } else if (token.nesting === -1) {
      open.pop();
    } else {
      open.at(-1).push(leaf(token, redraw));
    }
  }
  return open[0];
}

function container(token, children) {
  switch (token.tag) {
    case "a": {
      const href = token.attrGet("href");
      if (!LINK_PATTERN.test(href)) return children;
      return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
    }
    case "ol":
      return h("ol", { start: token.attrGet("start") }, children);
    case "th":
    case "td":
      return h(token.tag, { "data-align": token.attrGet("style")?.split(":")[1] }, children);
    default:
      return h(HEADINGS[token.tag] ?? token.tag, children);
  }
}

function leaf({ type, content, info }, redraw) {
  switch (type) {
    case "softbreak":
    case "hardbreak":
      return h("br");
    case "hr":
      return h("hr");
    case "code_inline":
      return h("code", format.escapeControls(content));
    case "code_block":
    case "fence": {
      const lines = content.replace(/\n$/, "").split("\n");
      const shown = highlight(lines, info.trim(), redraw) ?? lines.map(format.escapeControls);
      return h("pre", shown.map((line, index) => [index > 0 && "\n", line]));
    }
    default:
      return format.escapeControls(content);
  }
}

function plain(text) {
  const hidden = text.length - MAX_SHOWN_LENGTH;
  return h("p.plain",
    text.slice(0, MAX_SHOWN_LENGTH).split(/\r?\n/).map(format.escapeControls).join("\n"),
    hidden > 0 && h("i.quiet", ` and ${format.plural(hidden, "more character")}`));
}

/** An element of its own parses its text only when that changes, and not on every redraw. */
class MarkdownText extends HTMLElement {
  #text;

  get text() {
    return this.#text;
  }

  set text(text) {
    this.#text = text;
    this.#draw();
    // If the parser cannot be loaded, the plain text stays.
    if (!parser) loadParser().then(this.#draw, () => {});
  }

  #draw = () => render(this, (parser && parse(this.#text, this.#draw)) ?? plain(this.#text));
}

customElements.define("markdown-text", MarkdownText);

/** @type {(text: string) => import("./dom.js").Content} */
export const markdown = (text) => h("markdown-text", { ".text": text });
