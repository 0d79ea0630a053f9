// The inbox on the home page: the approvals and questions that wait, with the forms to reply.

import { h } from "../lib/dom.js";
import { statusIcon } from "../lib/icons.js";
import { errorNotice, loaded, relativeTime, section } from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { link } from "../lib/route.js";
import { summarySection, taskSection } from "../run/task.js";
import { verdictList, waiversSection } from "../run/verdicts.js";
import { changeSection } from "./change.js";
import { replyForm } from "./reply.js";
import { approvalsIn, replyKindFor, requestText, requestTitle } from "./request.js";
import { Review } from "./review.js";

const POLL_MS = 2000;
const MAX_COLLAPSED_RUNS = 5;

export class Inbox {
  #page;
  #resource;
  /** The entries by run id. New ones come last, so that they do not move what is being read. */
  #entries = new Map();
  #showsAll = false;

  /** @param {import("../app.js").Page} page */
  constructor(page) {
    this.#page = page;
    this.#resource = new Resource(page, () => this.#fetch(), () => POLL_MS);
  }

  /** @returns {import("../lib/dom.js").Content} */
  draw() {
    const { value, error } = this.#resource;
    const all = [...this.#entries.values()];
    if (all.length === 0 && !error) return null;
    const shown = all.filter((entry, index) =>
      this.#showsAll || index < MAX_COLLAPSED_RUNS || entry.isInUse);
    const showAll = () => {
      this.#showsAll = true;
      this.#page.redraw();
    };
    return section("Inbox",
      error && errorNotice(error, () => this.#resource.refresh()),
      h("ul.inbox", shown.map((entry) => entry.draw())),
      shown.length < all.length && h("button.more", { onclick: showAll }, `Show all ${all.length}`),
      value?.hasMore && h("p.quiet", "Older items will appear as these are dealt with."));
  }

  async #fetch() {
    const { items, hasMore } = await this.#page.api.read("inbox/list");
    const byRun = Map.groupBy(items, ({ runId }) => runId);
    for (const [runId, [first]] of [...byRun].reverse()) {
      if (this.#entries.has(runId)) continue;
      this.#entries.set(runId, new Entry(this.#page, first, () => this.#resource.refresh()));
    }
    for (const [runId, entry] of this.#entries) {
      entry.items = byRun.get(runId) ?? [];
      if (entry.items.length === 0 && !entry.isInUse) this.#entries.delete(runId);
    }
    return { hasMore };
  }
}

/** All that one run needs from people. */
class Entry {
  items = [];
  #run;
  #review;
  #isOpen = false;
  #report;
  #reportedTree;

  constructor(page, { runId, title, submitter }, onSent) {
    this.#run = { title, submitter };
    this.#review = new Review(page, runId, () => {
      this.#isOpen = false;
      onSent();
    });
  }

  /** An entry that is in use stays, even if someone else has dealt with its run. */
  get isInUse() {
    const { draft, sent, isSending } = this.#review;
    return this.#isOpen || isSending || Boolean(sent) || !draft.isEmpty;
  }

  draw() {
    const { items } = this;
    const review = this.#review;
    const { title, submitter } = this.#run;
    const situation = { kind: replyKindFor(items), approvals: approvalsIn(items), submitter };
    const isFolded = situation.kind === "verdict" && !this.#isOpen;
    const standing = items.length > 0 ? "waiting" : "done";
    return h("li.card", { key: review.runId, "data-standing": standing, "aria-label": title },
      h("header",
        statusIcon(standing, null),
        h("div",
          h("a.title", { href: link(["runs", review.runId]) }, title),
          h("p.quiet", this.#describe())),
        (isFolded || this.#isOpen) && this.#toggle()),
      items.length === 1 && requestText(items[0]),
      this.#isOpen && this.#work(situation),
      (!isFolded || review.sent) && replyForm(review, isFolded ? {} : situation));
  }

  #describe() {
    const [first, ...others] = this.items;
    if (!first) return "It no longer waits.";
    const more = others.length > 0 && `, and ${others.length} more`;
    const submitted = ` · submitted by ${first.submitter}`;
    return [requestTitle(first), more, " · ", relativeTime(first.since), submitted];
  }

  #toggle() {
    const onclick = () => {
      this.#isOpen = !this.#isOpen;
      this.#review.page.redraw();
    };
    return h("button", { onclick, "aria-expanded": this.#isOpen },
      this.#isOpen ? "Close" : "Review and decide");
  }

  /** Draws what an approval is about. Nothing of it is fetched until the entry is opened. */
  #work(situation) {
    const review = this.#review;
    const { page, runId, change } = review;
    const trees = situation.approvals.map(({ tree }) => tree);
    if (trees.length > 0) change.follow({ version: trees[0], trees });
    if (change.tree !== this.#reportedTree) this.#report?.refresh();
    this.#reportedTree = change.tree;
    this.#report ??= new Resource(page, () => page.api.read("run/report", { runId }));
    return [
      loaded(this.#report, (report) => h("div.brief",
        h("div.stack", taskSection(report), summarySection(report), waiversSection(report)),
        report.checks.length > 0 && section("Verdicts", verdictList(runId, report.checks)))),
      changeSection(review, situation),
    ];
  }
}
