// A column chart of spend by day.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { section } from "../lib/parts.js";
import { costText } from "./cost.js";
import { dayName, daysOf } from "./period.js";

/** Each of these, times a power of ten, can be the top of the scale. Their halves are round too. */
const SCALE_STEPS = [1, 2, 3, 4, 6, 8, 10];
const COST = { name: "Cost", field: "knownCostUsd", show: format.dollars, lowestTop: 0.02 };
const TOKENS = { name: "Tokens", field: "tokens", show: format.compactNumber, lowestTop: 10 };

/**
 * Draws a report by day. If no token has a price, the columns show tokens, since a chart of the
 * cost would be empty.
 * @type {(report: any) => import("../lib/dom.js").Content}
 */
export function dayChart(report) {
  const { rows, total } = report;
  const { name, field, show, lowestTop } = total.knownCostUsd > 0 ? COST : TOKENS;
  const title = `${name} by day`;
  const rowsByDay = new Map(rows.map((row) => [row.name, row]));
  const highest = rows.reduce((one, other) => (other[field] > one[field] ? other : one));
  const top = roundUp(Math.max(highest[field], lowestTop));
  const days = daysOf(report);

  function column(day) {
    const row = rowsByDay.get(day);
    const props = { key: day, title: describe(day, row), "data-unpriced": row?.unpricedTokens > 0 };
    return h("div", props, row?.[field] > 0 && h("span", { "--share": row[field] / top }));
  }

  const summary = `${title}. The highest is ${describe(highest.name, highest)}.`;
  return section(title,
    h("div.card.day-chart",
      h("div.day-scale", { "aria-hidden": true },
        [top, top / 2, 0].map((value) => h("span", show(value)))),
      h("div.day-columns", { role: "img", "aria-label": summary, "--days": days.length },
        days.map(column)),
      h("div.day-range", h("span", dayName(days[0])), h("span", dayName(days.at(-1)))),
      total.unpricedTokens > 0 && h("p.day-legend", "Days with tokens that have no price")));
}

function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return (SCALE_STEPS.find((step) => step * magnitude >= value) ?? 10) * magnitude;
}

function describe(day, row) {
  if (!row) return `${dayName(day)}: nothing`;
  return `${dayName(day)}: ${costText(row)} for ${format.plural(row.tokens, "token")}`;
}
