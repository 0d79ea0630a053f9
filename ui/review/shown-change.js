// Loads the diff that a person reads.
//
// A verdict is about the files that the person has seen. So until the run has finished, a diff that
// they may be reading is replaced only when they ask for that.

import { decodeBase64, sentence } from "../lib/format.js";
import { Resource } from "../lib/resource.js";
import { parsePatch } from "../run/patch.js";

/** Each part is 1 MiB. */
const MAX_PARTS = 16;

export class ShownChange {
  /**
   * @type {Resource<any> | undefined} Its value is a parsed patch with its `tree`, or has
   *   `whyMissing`. It is absent until something is loaded.
   */
  resource;
  #page;
  #runId;
  #wanted;
  #wasUpForApproval = false;

  /**
   * @param {import("../app.js").Page} page
   * @param {string} runId
   */
  constructor(page, runId) {
    this.#page = page;
    this.#runId = runId;
  }

  /** @returns {string | undefined} */
  get tree() {
    return this.resource?.value?.tree;
  }

  /**
   * Loads the change if the run has moved on, and if nobody can be reading the one that is shown.
   * @param {object} run
   * @param {string} run.version differs whenever the run's files may differ
   * @param {string[]} run.trees the files that wait for approval
   * @param {boolean} [run.mayReplace] whether even a diff that is being read may be replaced
   */
  follow({ version, trees, mayReplace }) {
    this.#wasUpForApproval ||= trees.includes(this.tree);
    const isBlank = !this.resource?.value?.files?.length && !this.#wasUpForApproval;
    if (version !== this.#wanted?.version && (isBlank || mayReplace)) this.load(version, trees[0]);
  }

  /**
   * @param {string} version
   * @param {string} [tree] by default, the run's latest files
   */
  load(version, tree) {
    this.#wanted = { version, tree };
    this.#wasUpForApproval = false;
    if (this.resource) this.resource.refresh();
    else this.resource = new Resource(this.#page, () => this.#fetch(this.#wanted));
  }

  async #fetch({ version, tree }) {
    const loadedAt = Date.now();
    try {
      return { ...(await this.#fetchPatch(tree)), version, loadedAt };
    } catch (error) {
      if (!["GONE", "NOT_FOUND"].includes(error.code)) throw error;
      return { whyMissing: sentence(error.message), version, loadedAt };
    }
  }

  async #fetchPatch(wantedTree) {
    const parts = [];
    let tree = wantedTree;
    let bytes;
    while (parts.length <= MAX_PARTS) {
      // The later parts name the first one's tree, because the run may have changed its files.
      const params = { runId: this.#runId, part: parts.length, tree };
      ({ bytes, tree } = await this.#page.api.read("run/diff", params));
      if (bytes === "") break;
      parts.push(decodeBase64(bytes));
    }
    const file = new Blob(parts.slice(0, MAX_PARTS));
    const change = parsePatch(await file.text());
    return { ...change, tree, file, isTruncated: bytes !== "" || change.hasMoreLines };
  }
}
