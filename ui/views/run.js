// The page of one run: its result, and then how it ran, now or at any earlier moment. The URL holds
// the tab, node, visit and moment.

import { afterRedraw, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { graph, widthOf } from "../lib/graph.js";
import { lastMessage, outcomeOf } from "../lib/outcome.js";
import {
  badge,
  copyButton,
  definitionList,
  emptyState,
  errorNotice,
  heading,
  loaded,
  pullRequest,
  relativeTime,
} from "../lib/parts.js";
import { currentRoute, link, rememberQuery } from "../lib/route.js";
import { commaList, planLink, runLink, triggerLink } from "../lib/run-links.js";
import { Review } from "../review/review.js";
import { runActions } from "../run/actions.js";
import { ciJobLine } from "../run/ci-job.js";
import { deliveryPanel } from "../run/delivery.js";
import { LogFilter, logPanel } from "../run/log.js";
import { decidingVisit, nodePanel } from "../run/node.js";
import { overviewPanel } from "../run/overview.js";
import { RunRecord } from "../run/record.js";
import { Replay } from "../run/replay.js";
import { result } from "../run/result.js";
import { timeline } from "../run/timeline.js";

/**
 * @typedef {object} RunState what the parts of this view draw from
 * @property {import("../app.js").Page} page
 * @property {RunRecord} record
 * @property {Replay} replay
 * @property {any} summary the run as it is now
 * @property {any} outline
 * @property {Record<string, any>} bindings what runs each node
 * @property {any} report
 * @property {any[]} requests the run's items in the inbox
 * @property {number | null} at the time of `moment`, or null for now
 * @property {any} moment
 * @property {string} [node] the selected node's name
 * @property {any} [visit] the selected visit to that node
 * @property {(query: object) => string} linkTo links to this run, by default at this moment
 */

/** Browsers limit how often the URL may be replaced. */
const URL_DELAY_MS = 200;
const TABS = [
  { name: "Overview", panel: overviewPanel },
  { name: "Log", id: "log", panel: logPanel },
  { name: "Delivery", id: "delivery", panel: deliveryPanel },
];

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function runView(page) {
  const [runId] = page.path;
  let { query } = currentRoute();
  let urlTimer;
  let isFirstDraw = true;
  // A link to a node, a tab or a moment opens below the result.
  const opensAtHistory = Boolean(query.node || query.tab || query.at);
  const record = new RunRecord(page, runId);
  const replay = new Replay(page, record, timeIn(query), () => {
    clearTimeout(urlTimer);
    urlTimer = setTimeout(() => rememberQuery({ ...query, at: replay.at }), URL_DELAY_MS);
    page.redraw();
  });
  const review = new Review(page, runId, (successor) => {
    if (successor) location.hash = link(["runs", successor]);
    else record.present.refresh();
  });
  const logFilter = new LogFilter();
  const transcriptFilter = new LogFilter();
  const linkTo = (fields) => link(["runs", runId], { at: replay.at, ...fields });
  page.signal.addEventListener("abort", () => clearTimeout(urlTimer));

  function onQuery() {
    const before = query;
    ({ query } = currentRoute());
    if (timeIn(query) !== replay.at) replay.seek(timeIn(query));
    const isNewVisit = query.node !== before.node || query.visit !== before.visit;
    if (query.node && isNewVisit) revealPanel();
  }

  function scrollToHistory() {
    document.querySelector(".history")?.scrollIntoView();
    if (query.node) revealPanel();
  }

  function drawRun(present) {
    const { summary, outline } = present;
    const { at, moment } = replay.shown;
    const { node } = query;
    const isSelected = (visit) => visit.execution === query.visit && visit.node === node;
    const visit = moment.executions.find(isSelected) ?? decidingVisit(moment, node);
    const state = { ...present, page, record, replay, at, moment, node, visit, linkTo };
    // A link names its visit, so that a later one does not replace what the user is reading.
    const linkToNode = (name) =>
      linkTo({ node: name, visit: decidingVisit(moment, name)?.execution });
    const currentUrl = () => new URL(linkTo({ ...query, at: replay.at }), location.href).href;
    if (isFirstDraw && opensAtHistory) afterRedraw(scrollToHistory);
    isFirstDraw = false;
    return [
      heading(summary.title, copyButton("Copy link", currentUrl), runActions(state)),
      standing(summary),
      facts(state),
      result(state, review),
      h("section.history", { "aria-label": "How it ran", "data-is-target": opensAtHistory },
        h("header", h("h2", "How it ran"), at !== null && replayedStanding(state)),
        replay.error && errorNotice(replay.error),
        h("div.run", { "data-broad": widthOf(outline.sketch) > 2 },
          h("section.card.process", { "aria-label": "Graph" },
            graph(outline.sketch, { moment, selected: node, linkTo: linkToNode })),
          timeline(state),
          panel(state))),
    ];
  }

  function panel(state) {
    const current = !state.node && (TABS.find(({ id }) => id === query.tab) ?? TABS[0]);
    const tab = ({ id, name }) =>
      h("a", { href: linkTo({ tab: id }), "aria-current": name === current.name && "page" }, name);
    const nodeTab = { href: linkTo({ ...query, at: replay.at }), "aria-current": "page" };
    return h("section.card.panel", { "aria-label": "Details" },
      h("nav.tabs", { "aria-label": "Parts of the run" },
        TABS.map(tab),
        state.node && h("a.clipped", nodeTab, state.node)),
      h("div.panel-body", { key: current ? current.name : `node ${state.node}` },
        current ? current.panel(state, logFilter) : nodePanel(state, transcriptFilter)));
  }

  function draw() {
    if (record.present.error?.code !== "NOT_FOUND") return loaded(record.present, drawRun);
    return emptyState("No such run", "It may be another team's, or too old to be kept. ",
      h("a", { href: link(["runs"]) }, "See all runs"));
  }

  return { draw, onQuery, title: () => record.present.value?.summary.title };
}

function timeIn({ at }) {
  return /^[1-9]\d{0,14}$/.test(at ?? "") ? Number(at) : null;
}

/** Scrolls to the details, unless their beginning is in view. */
function revealPanel() {
  const panel = document.querySelector(".panel");
  const { top } = panel?.getBoundingClientRect() ?? {};
  if (top < 0 || top > innerHeight * 0.6) panel.scrollIntoView();
}

function standing(summary) {
  const outcome = outcomeOf(summary);
  const objection = outcome.standing === "rejected" &&
    lastMessage(summary.status.terminalResult.context);
  return h("p.outcome",
    h("span", { role: "status" }, badge(outcome.standing, outcome.label)),
    h("span.why", { title: outcome.why }, outcome.why, " ", h("span.quiet", objection)));
}

function replayedStanding({ moment, at }) {
  const outcome = outcomeOf(moment);
  return h("p.replayed", { title: outcome.why },
    badge(outcome.standing, outcome.label),
    h("span.quiet.clipped",
      `as of ${format.clock(at)}`, moment.usage && ` · ${format.cost(moment.usage)}`));
}

function facts({ page, summary, outline, replay }) {
  const { source, workspaceRecovery: recovery, submittedAt, usage, delivery, successor } = summary;
  const { profile } = outline;
  return definitionList({
    Repository: source && h("span", { title: `${source.repository} at ${source.revision}` },
      format.repository(source.repository), h("span.quiet", ` ${source.branch}`)),
    Profile: profile?.name,
    Trigger: triggerLink(page, summary),
    Plan: planLink(page, summary),
    "CI job": summary.ci && ciJobLine(summary.ci),
    // While the run is blocked, a notice lists these.
    After: !summary.isBlocked && summary.after && commaList(summary.after.map((id) => runLink(id))),
    Submitted: [relativeTime(submittedAt), ` by ${summary.submitter}`],
    Duration: format.duration(replay.span.end - submittedAt),
    Cost: format.cost(usage),
    Tokens: usage ? format.compactNumber(format.tokens(usage)) : "–",
    Delivery: delivery && (delivery.pullRequest ? pullRequest(delivery.pullRequest) : "pushed"),
    Continues: recovery?.resumedFrom && runLink(recovery.resumedFrom),
    "Continued as": successor && runLink(successor),
    Id: h("code", { title: summary.runId }, summary.runId.slice(-8)),
  }, "facts");
}
