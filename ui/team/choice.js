// An operator's choice between all teams and one of them. The URL's query holds it as `team`.

import { select } from "../lib/parts.js";

/** No team can have this name. */
export const ALL_TEAMS = "*";

/** @typedef {import("../app.js").Page} Page */

/** @type {(page: Page) => boolean} */
export const isOperator = (page) => page.identity?.isOperator ?? false;

/**
 * Returns the teams that the user can choose from. Only an operator has any.
 * @type {(page: Page) => Promise<string[]>}
 */
export async function fetchTeamNames(page) {
  if (!isOperator(page)) return [];
  return (await page.api.read("team/list")).teams.map(({ name }) => name);
}

/**
 * Returns the parameters of `run/search` for a choice. The user's own team needs none.
 * @type {(page: Page, choice: string | undefined) => {team?: string, allTeams?: boolean}}
 */
export function teamSearchParams(page, choice) {
  if (!isOperator(page) || !choice || choice === page.identity.team) return {};
  return choice === ALL_TEAMS ? { allTeams: true } : { team: choice };
}

/**
 * Draws the choice, unless there is nothing to choose from. A team that the URL names is offered
 * even if it does not exist, so that the control shows what the page has asked for.
 * @param {string[]} names
 * @param {string} choice
 * @param {(choice: string) => void} onChange
 * @returns {import("../lib/dom.js").Content}
 */
export function teamSelect(names, choice, onChange) {
  const offered = [...new Set([...names, choice])].filter((name) => name !== ALL_TEAMS);
  const onchange = ({ target }) => onChange(target.value);
  return offered.length > 1 && select({ "aria-label": "Team", ".value": choice, onchange },
    [[ALL_TEAMS, "All teams"], ...offered.map((name) => [name, name])]);
}
