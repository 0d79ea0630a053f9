// The Spend page, which shows what runs have cost. The URL holds the period, grouping and team.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { statusIcon } from "../lib/icons.js";
import {
  definitionList, emptyState, heading, loaded, section, select, table,
} from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { currentRoute, link, rememberQuery } from "../lib/route.js";
import { dayChart } from "../spend/chart.js";
import { costText } from "../spend/cost.js";
import { dayName, PERIODS } from "../spend/period.js";
import { ALL_TEAMS, fetchTeamNames, isOperator, teamSelect } from "../team/choice.js";

const POLL_MS = 30_000;
const MAX_COLLAPSED_ROWS = 50;
const GROUPINGS = {
  team: "Team",
  user: "User",
  repository: "Repository",
  model: "Model",
  day: "Day",
};

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function spendView(page) {
  const groupings = Object.keys(GROUPINGS).filter((by) => by !== "team" || isOperator(page));
  let { query } = currentRoute();
  let showsAllRows = false;
  const teams = new Resource(page, () => fetchTeamNames(page));
  const reports = new Resource(page, fetchReports, () => POLL_MS);

  function choices() {
    return {
      period: PERIODS.has(query.period) ? query.period : "30d",
      by: groupings.includes(query.by) ? query.by : "user",
      team: (isOperator(page) && query.team) || ALL_TEAMS,
    };
  }

  async function fetchReports() {
    const { period, by, team } = choices();
    const params = PERIODS.get(period).range(Date.now());
    if (team !== ALL_TEAMS) params.team = team;
    const read = (grouping) => page.api.read("spend/report", { ...params, by: grouping });
    const [byDay, grouped = byDay] = await Promise.all([...new Set(["day", by])].map(read));
    return { byDay, grouped };
  }

  function setQuery(changed) {
    query = changed;
    showsAllRows = false;
    reports.refresh();
    page.redraw();
  }

  function filterBar() {
    const current = choices();
    const setter = (name) => (value) => {
      setQuery({ ...query, [name]: value });
      rememberQuery(query);
    };
    const choice = (label, name, options) => {
      const onchange = ({ target }) => setter(name)(target.value);
      return select({ "aria-label": label, ".value": current[name], onchange }, options);
    };
    return h("div.filters",
      choice("Period", "period", [...PERIODS].map(([id, { label }]) => [id, label])),
      choice("Group by", "by", groupings.map((by) => [by, `By ${by}`])),
      teams.value && teamSelect(teams.value, current.team, setter("team")));
  }

  function breakdown({ by, rows }) {
    const title = `Spend by ${by}`;
    const ordered = by === "day" ? rows.toReversed() : rows;
    const shown = showsAllRows ? ordered : ordered.slice(0, MAX_COLLAPSED_ROWS);
    const showAll = () => {
      showsAllRows = true;
      page.redraw();
    };
    const hasTeams = by === "user" && teams.value?.length > 1;
    // Several removed users can have one name, so a row's position is its key.
    return section(title,
      table(title, shown, (row) => shown.indexOf(row), columns(by, rows, hasTeams)),
      shown.length < rows.length &&
        h("button.more", { onclick: showAll }, `Show all ${format.number(rows.length)}`));
  }

  function results({ byDay, grouped }) {
    const { firstDay, lastDay, total, listPricesDate } = byDay;
    const days = `${dayName(firstDay)} to ${dayName(lastDay)}`;
    const byModel = grouped.by !== "model" && link(["spend"], { ...query, by: "model" });
    return [
      byDay.rows.length === 0
        ? emptyState("Nothing was spent", `No agent used any tokens from ${days}.`)
        : [totals(total), unpricedNotice(total, byModel), dayChart(byDay), breakdown(grouped)],
      h("p.footnote.quiet",
        "Days begin at midnight UTC. A cost comes from the operator's prices, or else from what ",
        "the provider or the agent reports, or else from the list prices of ",
        `${dayName(listPricesDate)}.`),
    ];
  }

  return {
    onQuery: () => setQuery(currentRoute().query),
    draw: () => [heading("Spend"), h("p.lede", lede(page)), filterBar(), loaded(reports, results)],
  };
}

function lede(page) {
  const { repositories = [], profiles = [] } = page.identity.grants;
  if (repositories.length + profiles.length > 0) return "What your own runs have cost.";
  return isOperator(page) ? "What runs have cost." : "What the team's runs have cost.";
}

function totals(total) {
  return definitionList({
    Cost: costText(total),
    Tokens: format.compactNumber(total.tokens),
    "Tokens with no price": total.unpricedTokens > 0 && format.compactNumber(total.unpricedTokens),
  }, "totals");
}

function unpricedNotice({ unpricedTokens }, byModel) {
  return unpricedTokens > 0 && h("div.notice", { "data-standing": "rejected" },
    statusIcon("rejected", null),
    h("div", h("p",
      `No price is known for ${format.plural(unpricedTokens, "token")}, so the real cost is `,
      "unknown. An operator can set prices with ", h("code", "--prices"), ". ",
      byModel && h("a", { href: byModel }, "See which models"))));
}

function nameCell(by, { name, isRemoved }) {
  if (name === "") return h("span.quiet", `No ${by}`);
  const label = { day: dayName, repository: format.repository }[by]?.(name) ?? name;
  return h("div.spender",
    h("b.clipped", { title: name }, label), isRemoved && h("span.tag", "removed"));
}

function columns(by, rows, hasTeams) {
  const highest = rows.reduce((most, row) => Math.max(most, row.knownCostUsd), 0);
  const bar = ({ knownCostUsd, unpricedTokens }) =>
    h("span.cost-bar", { "aria-hidden": true, "data-unpriced": unpricedTokens > 0 },
      knownCostUsd > 0 && h("span", { "--share": knownCostUsd / highest }));
  const unpriced = ({ unpricedTokens }) => unpricedTokens > 0 && format.number(unpricedTokens);
  return [
    { name: GROUPINGS[by], kind: "lead", cell: (row) => nameCell(by, row) },
    hasTeams && { name: "Team", cell: ({ team }) => h("span.clipped", team) },
    highest > 0 && { name: "Known cost", kind: "main", cell: bar },
    { name: "Cost", kind: "number", cell: costText },
    { name: "Tokens", kind: "number", cell: ({ tokens }) => format.number(tokens) },
    rows.some(unpriced) && { name: "Tokens with no price", kind: "number", cell: unpriced },
  ].filter(Boolean);
}
