// The page of one trigger: its definition, its next times, its firings, and its buttons.

import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { Operation } from "../lib/operation.js";
import {
  copyButton, definitionList, emptyState, errorNotice, externalLink, heading, jsonView, loaded,
  section, table, upcomingTime, verbatim,
} from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { link } from "../lib/route.js";
import { runLink } from "../lib/run-links.js";
import { eventText, firingResult, triggerBadge } from "../trigger/describe.js";

const POLL_MS = 3000;
const MAX_FIRINGS = 100;
const DEFAULT_POLL_INTERVAL = "1m";

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function triggerView(page) {
  const [name] = page.path;
  const details = new Resource(page, () => page.api.read("trigger/show", { name }), () => POLL_MS);
  const operation = new Operation(page);
  const call = (method) => page.api.call(method, { name }).finally(() => details.refresh());

  async function fire() {
    const { runId } = await call("trigger/fire");
    return runId
      ? ["Started the run ", runLink(runId), "."]
      : "The forge is being checked. Any new firing will show in the history.";
  }

  function remove() {
    openDialog({
      title: `Remove the trigger ${name}?`,
      body: h("p", "Its definition and its history are deleted. Its runs continue."),
      action: "Remove",
      isDangerous: true,
      async submit() {
        await page.api.call("trigger/remove", { name });
        location.hash = link(["triggers"]);
      },
    });
  }

  function buttons({ owner, isPaused }) {
    if (!page.may("runs:submit") || (owner !== page.user && !page.may("runs:control"))) return null;
    return [
      operation.button("Fire now", fire),
      operation.button(isPaused ? "Resume" : "Pause", async () => {
        await call(isPaused ? "trigger/resume" : "trigger/pause");
      }),
      h("button", { onclick: remove }, "Remove…"),
    ];
  }

  const drawTrigger = (trigger) => [
    heading(name, buttons(trigger)),
    h("p.standing", triggerBadge(trigger), h("span", eventText(trigger.definition.on))),
    facts(trigger),
    trigger.problem && errorNotice(new Error(trigger.problem)),
    operation.notice(),
    h("div.cards", inputCard(trigger.definition), nextTimesCard(trigger), webhookCard(trigger)),
    history(trigger),
  ];

  function draw() {
    if (details.error?.code !== "NOT_FOUND") return loaded(details, drawTrigger);
    return emptyState("No such trigger", "It may have been removed, or be another team's. ",
      h("a", { href: link(["triggers"]) }, "See all triggers"));
  }

  return { draw, title: () => name };
}

function facts({ owner, definition }) {
  const { on, profile, profileScope, repository, branch, budget = {}, allowedBots } = definition;
  const limits = [
    budget.costUsd && format.dollars(budget.costUsd),
    budget.tokens && format.plural(budget.tokens, "token"),
    budget.time,
  ];
  // The address of a `user` profile would open the viewer's own, and not the owner's.
  const profileHref = profileScope === "org" && link(["profiles", "org", profile]);
  return definitionList({
    Repository: h("span", { title: repository },
      format.repository(repository), branch && h("span.quiet", ` ${branch}`)),
    Profile: profileHref ? h("a", { href: profileHref }, profile) : profile,
    Owner: owner,
    Connection: definition.connection,
    Polls: ["label", "mention"].includes(on.kind) && `every ${on.poll ?? DEFAULT_POLL_INTERVAL}`,
    "Runs per hour": `at most ${format.number(definition.maxRunsPerHour)}`,
    "Limits of each run": limits.filter(Boolean).join(", "),
    "Allowed bots": allowedBots?.join(", "),
  }, "facts");
}

function inputCard({ task, input }) {
  return (task || input) && h("div.card.stack",
    task && section("Task", verbatim(task)),
    input && section("Further input", jsonView(input)));
}

function nextTimesCard({ nextTimes }) {
  const item = (time) =>
    h("li.inline", { key: time }, format.dateTime(time), h("span.quiet", upcomingTime(time)));
  return nextTimes.length > 0 && h("div.card", section("Next times",
    h("ol", nextTimes.map(Date.parse).map(item)),
    h("small", `In this browser's time zone, ${format.timeZone}.`)));
}

function webhookCard({ webhookUrl: url }) {
  return url && h("div.card", section("Webhook",
    h("div.secret", h("code", url), copyButton("Copy", () => url)),
    h("small", "With this webhook on the forge, the trigger fires without waiting for a poll. ",
      "Its secret was shown once, when the trigger was set.")));
}

function history({ firings }) {
  return section("History",
    firings.length > 0
      ? table("History", firings, (firing) => firings.indexOf(firing), FIRING_COLUMNS)
      : emptyState("It has not fired yet", "Each firing will show its run, or why it was skipped."),
    firings.length >= MAX_FIRINGS && h("p.quiet", `These are the latest ${MAX_FIRINGS} firings.`));
}

function causeCell({ cause, url, outcome, reason }) {
  return [
    externalLink(url, cause),
    outcome === "continued" && h("span.tag", "continues an earlier run"),
    reason && h("p.remark.quiet", reason),
  ];
}

const FIRING_COLUMNS = [
  { name: "Result", cell: firingResult, kind: "lead" },
  { name: "Cause", cell: causeCell, kind: "main" },
  { name: "Run", cell: ({ runId }) => runId && runLink(runId) },
  { name: "When", cell: ({ at }) => format.dateTime(Date.parse(at)) },
];
