// A scrolling list of any length, of which only the part in view is in the document.
//
// Lines wrap, so their heights are not known in advance. They are drawn in blocks. Until a block
// has been drawn and measured, its height is estimated as if none of its lines wrapped.
//
// If the lines have buttons, the arrow keys move between those, so the list is one stop for Tab.

import { h, render } from "./dom.js";

const BLOCK_LINES = 50;
const LINE_HEIGHT = 20;
const OVERSCAN_PX = 400;

class LineWindow extends HTMLElement {
  #source = { lines: [] };
  /** For each block, how much taller it was than its estimate. */
  #extraHeights = [];
  #resizeObserver = new ResizeObserver(() => this.#draw());

  connectedCallback() {
    this.onscroll = () => this.#draw();
    this.onkeydown = (event) => this.#onKey(event);
    this.#resizeObserver.observe(this);
  }

  disconnectedCallback() {
    this.#resizeObserver.disconnect();
  }

  set source(source) {
    this.#source = source;
    // Measuring must wait until the rest of the page has been rendered.
    queueMicrotask(() => this.#draw());
  }

  /** @param {number} index */
  scrollToLine(index) {
    const block = Math.floor(index / BLOCK_LINES);
    this.scrollTop = this.#blockOffsets()[block];
    this.#draw();
    const line = this.querySelector(`[data-block="${block}"]`)?.children[index % BLOCK_LINES];
    if (line) this.scrollTop = line.offsetTop;
  }

  #onKey(event) {
    const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    const buttons = [...this.querySelectorAll('button[tabindex="-1"]')];
    const index = buttons.indexOf(event.target);
    if (!step || (index === -1 && event.target !== this)) return;
    const next = index === -1
      ? buttons.find((button) => button.offsetTop >= this.scrollTop)
      : buttons[index + step];
    if (!next) return;
    event.preventDefault();
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest" });
  }

  /** Returns the offset at which each block begins, followed by the total height. */
  #blockOffsets() {
    const offsets = [0];
    for (let left = this.#source.lines.length; left > 0; left -= BLOCK_LINES) {
      const extra = this.#extraHeights[offsets.length - 1] ?? 0;
      offsets.push(offsets.at(-1) + Math.min(left, BLOCK_LINES) * LINE_HEIGHT + extra);
    }
    return offsets;
  }

  #draw() {
    if (!this.isConnected) return;
    const { lines, drawLine, followsEnd } = this.#source;
    const staysAtEnd = followsEnd && this.scrollHeight - this.scrollTop - this.clientHeight < 4;
    const offsets = this.#blockOffsets();
    const maxTop = offsets.at(-1) - this.clientHeight;
    const top = staysAtEnd ? maxTop : Math.min(this.scrollTop, maxTop);
    const bottom = top + this.clientHeight;
    const blocks = [...offsets.keys()].filter((block) =>
      offsets[block + 1] > top - OVERSCAN_PX && offsets[block] < bottom + OVERSCAN_PX);
    const linesOf = (block) => lines.slice(block * BLOCK_LINES, (block + 1) * BLOCK_LINES);

    render(this, blocks.length > 0 && [
      h("div.gap", { "--height": `${offsets[blocks[0]]}px` }),
      blocks.map((block) =>
        h("div", { key: block, "data-block": block }, linesOf(block).map(drawLine))),
      h("div.gap", { "--height": `${offsets.at(-1) - offsets[blocks.at(-1) + 1]}px` }),
    ]);

    let growthAbove = 0;
    for (const [index, block] of blocks.entries()) {
      const growth = this.children[index + 1].offsetHeight - (offsets[block + 1] - offsets[block]);
      this.#extraHeights[block] = (this.#extraHeights[block] ?? 0) + growth;
      if (offsets[block + 1] <= top) growthAbove += growth;
    }
    if (staysAtEnd) this.scrollTop = this.scrollHeight;
    else if (growthAbove !== 0) this.scrollTop += growthAbove;
  }
}

customElements.define("line-window", LineWindow);

/**
 * @template T
 * @param {object} source
 * @param {string} source.label
 * @param {string} [source.key] changing it resets the list, including its scroll position
 * @param {T[]} source.lines
 * @param {(line: T) => import("./dom.js").Content} source.drawLine returns one element
 * @param {boolean} [source.followsEnd] whether a reader who is at the end stays there
 * @returns {import("./dom.js").Content}
 */
export function lineWindow({ label, key, ...source }) {
  const props = { key, role: "region", "aria-label": label, tabindex: 0, ".source": source };
  return h("line-window", props);
}
