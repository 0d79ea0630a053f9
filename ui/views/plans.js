// The Plans page, which lists the team's latest merge plans.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, emptyState, heading, loaded, relativeTime, table } from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { link } from "../lib/route.js";
import { progress, stateOf } from "../plan/describe.js";

const POLL_MS = 5000;
/** The server reads every run of every listed plan, so a list with many runs is read less often. */
const LONG_LIST_POLL_MS = 30_000;
const MAX_RUNS_IN_SHORT_LIST = 500;
const MAX_PLANS = 50;

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function plansView(page) {
  const list = new Resource(page, () => page.api.read("plan/list"), pollDelay);
  const results = ({ plans }) => [
    plans.length > 0
      ? table("Plans", plans, (plan) => plan.planId, COLUMNS)
      : emptyState("No plans", "Submit one with ", h("code", "zeroshot plan submit"), "."),
    plans.length >= MAX_PLANS && h("p.lede", `These are the latest ${MAX_PLANS} plans.`),
  ];
  return {
    draw: () => [
      heading("Plans"),
      h("p.lede", "A merge plan is a set of runs that merge, each after those that it needs."),
      loaded(list, results),
    ],
  };
}

function pollDelay({ plans }) {
  const runCount = plans.reduce((sum, plan) => sum + plan.runs.length, 0);
  return runCount > MAX_RUNS_IN_SHORT_LIST ? LONG_LIST_POLL_MS : POLL_MS;
}

function stateCell(plan) {
  const { standing, label } = stateOf(plan);
  return badge(standing, label);
}

function titleCell(plan) {
  return [
    h("a.title", { href: link(["plans", plan.planId]) }, plan.title),
    plan.runs.some((run) => stateOf(run).standing === "waiting") && h("span.tag", "needs a person"),
    h("p.remark.quiet", progress(plan)),
  ];
}

function repositoryCell({ repository }) {
  return h("span.clipped", { title: repository }, format.repository(repository));
}

const COLUMNS = [
  { name: "State", cell: stateCell, kind: "lead" },
  { name: "Plan", cell: titleCell, kind: "main" },
  { name: "Repository", cell: repositoryCell },
  { name: "Branch", cell: ({ branch }) => h("span.clipped", branch) },
  { name: "Submitted", cell: ({ submittedAt }) => relativeTime(Date.parse(submittedAt)) },
];
