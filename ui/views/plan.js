// The page of one merge plan: its progress, and the graph of its runs.

import { openDialog } from "../lib/dialog.js";
import { afterRedraw, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import {
  badge, definitionList, emptyState, heading, loaded, relativeTime, section, upcomingTime,
} from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { link } from "../lib/route.js";
import { commaList, runLink } from "../lib/run-links.js";
import { isFinal, progress, stateOf } from "../plan/describe.js";
import { planGraph, revealProgress } from "../plan/graph.js";

const LIVE_POLL_MS = 2000;
/** A finished plan still changes if one of its runs is resumed. */
const FINISHED_POLL_MS = 30_000;
const MAX_NAMED_RUNS = 8;

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function planView(page) {
  const [planId] = page.path;
  let highlighted;
  let isFirstDraw = true;
  const status = new Resource(page, () => page.api.read("plan/status", { planId }), (plan) =>
    isFinal(plan) ? FINISHED_POLL_MS : LIVE_POLL_MS);

  function highlight(name) {
    highlighted = name;
    page.redraw();
  }

  function stop() {
    openDialog({
      title: "Stop this plan?",
      body: h("p", "All its unfinished runs are stopped. What has been merged stays merged."),
      action: "Stop the plan",
      isDangerous: true,
      async submit() {
        await page.api.call("plan/force", { planId });
        status.refresh();
      },
    });
  }

  function drawPlan(plan) {
    const { standing, label } = stateOf(plan);
    const mayStop = page.may("runs:control") && !isFinal(plan);
    if (isFirstDraw) afterRedraw(revealProgress);
    isFirstDraw = false;
    return [
      heading(plan.title, mayStop && h("button", { onclick: stop }, "Stop…")),
      h("p.standing", { role: "status" }, badge(standing, label), h("span", progress(plan))),
      facts(plan),
      section("Graph", planGraph(plan.runs, highlighted, highlight)),
    ];
  }

  function draw() {
    if (status.error?.code !== "NOT_FOUND") return loaded(status, drawPlan);
    return emptyState("No such plan", "It may be another team's, or too old to be kept. ",
      h("a", { href: link(["plans"]) }, "See all plans"));
  }

  return { draw, title: () => status.value?.title };
}

function facts(plan) {
  const { planId, repository, branch, submittedAt, expiresAt, runs } = plan;
  // In a large graph, the runs that need attention may be out of view.
  const runsThatAre = (standing) => {
    const found = runs.filter((run) => stateOf(run).standing === standing);
    return found.length > 0 &&
      commaList(found.map((run) => runLink(run.runId, run.name)), MAX_NAMED_RUNS);
  };
  return definitionList({
    Repository: h("span", { title: repository },
      format.repository(repository), h("span.quiet", ` ${branch}`)),
    Submitted: relativeTime(Date.parse(submittedAt)),
    Expires: !isFinal(plan) && upcomingTime(Date.parse(expiresAt)),
    "Needs a person": runsThatAre("waiting"),
    Failed: runsThatAre("errored"),
    Id: h("code", planId),
  }, "facts");
}
