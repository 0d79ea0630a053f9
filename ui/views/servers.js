// The Servers page, which shows an operator each server's state, version, load and disk use.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, definitionList, heading, loaded, relativeTime, table } from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { outOf } from "../team/load.js";

const POLL_MS = 5000;
const NEARLY_FULL = 0.9;
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const STATES = {
  serving: ["accepted", "Serving"],
  draining: ["waiting", "Draining"],
  offline: ["errored", "Offline"],
};

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function serversView(page) {
  const list = new Resource(page, () => page.api.read("server/list"), () => POLL_MS);
  const results = ({ servers, databaseBytes }) => [
    definitionList({
      Serving: outOf(servers.filter(({ state }) => state === "serving").length, servers.length),
      "Unfinished runs": format.number(servers.reduce((sum, { running }) => sum + running, 0)),
      "Database size": bytes(databaseBytes),
    }, "totals"),
    table("Servers", servers, ({ id }) => id, COLUMNS),
  ];
  return {
    draw: () => [
      heading("Servers"),
      h("p.lede", "A server's runs include those that only wait, so they can exceed its limit."),
      loaded(list, results),
    ],
  };
}

function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), BYTE_UNITS.length - 1);
  const amount = count / 1024 ** power;
  return `${amount.toFixed(power > 0 && amount < 100 ? 1 : 0)} ${BYTE_UNITS[power]}`;
}

function serverCell({ id, state, lastSeenAt, report }) {
  return [
    report && h("p", h("b", report.host)),
    h("code.quiet", id),
    state === "offline" && h("p.remark.quiet", "Last seen ", relativeTime(lastSeenAt), "."),
    !report && h("p.remark.quiet", "It has an earlier version, which reports no details."),
  ];
}

function gauge(share, text, standing) {
  return h("div.gauge", { "data-standing": standing },
    h("span", text),
    h("span.meter", { "aria-hidden": true }, h("span", { "--share": Math.min(share, 1) })));
}

function runsCell({ running, report }) {
  if (!report) return format.number(running);
  return gauge(running / Math.max(report.maxRuns, 1), outOf(running, report.maxRuns));
}

function diskCell({ report }) {
  if (!report?.diskBytes) return null;
  const used = report.diskBytes - report.freeDiskBytes;
  const share = used / report.diskBytes;
  const isNearlyFull = share >= NEARLY_FULL;
  const text = [outOf(used, report.diskBytes, bytes), isNearlyFull && h("b", " nearly full")];
  return gauge(share, text, isNearlyFull && "errored");
}

const COLUMNS = [
  { name: "State", kind: "lead", cell: ({ state }) => badge(...STATES[state]) },
  { name: "Server", kind: "main", cell: serverCell },
  { name: "Version", cell: ({ report }) => report?.version },
  { name: "Runner", cell: ({ report }) => report?.runner },
  { name: "Started", cell: ({ report }) => report && relativeTime(report.startedAt) },
  { name: "Runs", cell: runsCell },
  { name: "Disk used", cell: diskCell },
];
