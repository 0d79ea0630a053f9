// The Notifications page, which lists, tests and removes the receivers of notifications.

import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { Operation } from "../lib/operation.js";
import { OWNER_NAMES } from "../lib/owners.js";
import { badge, emptyState, heading, loaded, relativeTime, table } from "../lib/parts.js";
import { Resource } from "../lib/resource.js";

const POLL_MS = 5000;
const FORMAT_NAMES = { json: "JSON", slack: "Slack" };

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function notificationsView(page) {
  const list = new Resource(page, () => page.api.read("notify/list"), () => POLL_MS);
  const operation = new Operation(page);

  async function test({ scope, name }) {
    await page.api.call("notify/test", { scope, name }).finally(() => list.refresh());
    return `The receiver ${name} accepted the test notification.`;
  }

  function remove({ scope, name }) {
    openDialog({
      title: `Remove the receiver ${name}?`,
      body: h("p", "It gets no more notifications, and those that are pending are deleted."),
      action: "Remove",
      isDangerous: true,
      async submit() {
        await page.api.call("notify/remove", { scope, name });
        list.refresh();
      },
    });
  }

  function buttons(receiver) {
    const { scope, name } = receiver;
    return (scope === "user" || page.may("admin")) && h("div.inline",
      operation.button("Test", () => test(receiver), { "aria-label": `Test ${name}` }),
      h("button", { onclick: () => remove(receiver), "aria-label": `Remove ${name}` }, "Remove"));
  }

  const columns = [...COLUMNS, { name: "Action", cell: buttons, kind: "action" }];
  const results = ({ receivers }) => receivers.length > 0
    ? table("Receivers", receivers, ({ scope, name }) => `${scope}/${name}`, columns)
    : emptyState("No receivers", "Create one with ", h("code", "zeroshot notify set"), ".");
  return {
    draw: () => [
      heading("Notifications"),
      h("p.lede", "The webhooks and Slack channels that are told about the team's runs, or yours."),
      operation.notice(),
      loaded(list, results),
    ],
  };
}

/** Returns true if the latest request to a receiver has failed. */
function isFailing({ lastSuccessAt, lastFailure }) {
  if (!lastFailure) return false;
  return !lastSuccessAt || Date.parse(lastFailure.at) > Date.parse(lastSuccessAt);
}

function stateCell(receiver) {
  if (receiver.isDisabled) return badge("cancelled", "Disabled");
  return isFailing(receiver) ? badge("errored", "Failing") : badge("accepted", "Active");
}

function receiverCell(receiver) {
  const { name, origin, on: events, isDisabled, lastFailure: failure } = receiver;
  return [
    h("p", h("b", name), " ", h("code.quiet", origin)),
    h("p", events.map((event) => h("span.tag", event))),
    failure && h(isFailing(receiver) ? "p.remark.problem" : "p.remark.quiet",
      "Last failure, ", relativeTime(Date.parse(failure.at)), `: ${failure.message}`),
    isDisabled && h("p.remark",
      "It gets nothing until it is set again with ", h("code", "zeroshot notify set"), "."),
  ];
}

function lastSuccessCell({ lastSuccessAt }) {
  return lastSuccessAt ? relativeTime(Date.parse(lastSuccessAt)) : "never";
}

const COLUMNS = [
  { name: "State", cell: stateCell, kind: "lead" },
  { name: "Receiver", cell: receiverCell, kind: "main" },
  { name: "Owner", cell: ({ scope }) => OWNER_NAMES[scope] },
  { name: "Format", cell: (receiver) => FORMAT_NAMES[receiver.format] },
  { name: "Pending", cell: ({ pending }) => format.number(pending), kind: "number" },
  { name: "Dropped", cell: ({ dropped }) => format.number(dropped), kind: "number" },
  { name: "Last success", cell: lastSuccessCell },
];
