// The Delivery tab: the state of a run's delivery, and its signed receipt.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import {
  badge, copyButton, definitionList, emptyState, loaded, pullRequest, section, table,
} from "../lib/parts.js";

/** @type {(state: import("../views/run.js").RunState) => import("../lib/dom.js").Content} */
export function deliveryPanel({ record, moment, at }) {
  const { delivery, status } = moment;
  if (!delivery) {
    return emptyState("Nothing is pushed", "A delivery and its receipt would show here.");
  }
  const output = status.terminalResult?.output;
  const text = (value) => typeof value === "string" && value;
  return [
    section("Delivery", definitionList({
      State: text(output?.outcome) || moment.parked[0]?.reason || "pushed",
      "Pull request": delivery.pullRequest && pullRequest(delivery.pullRequest),
      Branch: code(text(output?.headBranch)),
      Commit: code(delivery.head),
      "Merged as": code(text(output?.mergeRevision)),
    })),
    section("Receipt", loaded(record.receipt(), (envelope) => receipt(envelope, at))),
  ];
}

const code = (text) => text && h("code", text);

function receipt(envelope, at) {
  if (!envelope) return h("p.quiet", "None is signed yet.");
  const { predicate } = JSON.parse(new TextDecoder().decode(format.decodeBase64(envelope.payload)));
  if (at !== null && predicate.deliveredAt > at) {
    return h("p.quiet", "Only the run's last receipt is kept, and that was signed later.");
  }
  return [
    definitionList({
      Signed: format.dateTime(predicate.deliveredAt),
      "Submitted by": predicate.submitter,
      "Added to by": predicate.coauthors?.join(", "),
      Network: predicate.network && format.networkPolicy(predicate.network),
      "Resumed by": predicate.resumedBy,
      "Approved by": predicate.approvedBy?.join(", ") || "No approval was required",
      Tree: code(predicate.tree),
      Base: code(predicate.base),
      Process: code(predicate.process),
      "Signing key": code(envelope.signatures[0]?.keyid),
    }),
    predicate.verdicts.length > 0 &&
      table("Verdicts", [...predicate.verdicts.entries()], ([index]) => index, columns(predicate)),
    h("div.footnote",
      h("p.quiet", "This page does not check the signature. ",
        h("code", "zeroshot receipt verify"), " does, with a key that you trust."),
      copyButton("Copy as JSON", () => JSON.stringify(envelope))),
  ];
}

function columns(predicate) {
  const label = (signal) =>
    ["accepted", "rejected"].includes(signal) ? badge(signal, signal) : h("code.tag", signal);
  const judgedTree = ({ tree }) =>
    tree === predicate.tree ? "the delivered tree" : "another tree";
  return [
    { name: "Verifier", cell: ([, { node }]) => h("b", node), kind: "main" },
    { name: "Verdict", cell: ([, { signals }]) => Object.values(signals ?? {}).map(label) },
    { name: "On", cell: ([, verdict]) => judgedTree(verdict) },
    { name: "By", cell: ([, { agent, person }]) => person ?? agent?.model ?? "a program" },
  ];
}
