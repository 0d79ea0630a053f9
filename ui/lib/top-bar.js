// The bar at the top of every page: the sections' tabs, and who is signed in.

import { h } from "./dom.js";
import { menu } from "./menu.js";
import { link } from "./route.js";

/**
 * @typedef {import("./dom.js").Content} Content
 * @typedef {{id: string, name: string, isAdmin?: boolean}} Section
 */

/** The number of tabs that fit a phone's width. With more sections, the last tab is a menu. */
const MAX_PHONE_TABS = 5;

/** The bar must be drawn again when this changes. */
export const phoneWidth = matchMedia("(max-width: 720px)");

/**
 * @param {object} bar
 * @param {import("./session.js").Session} bar.session
 * @param {import("../app.js").Identity} [bar.identity]
 * @param {Section[]} bar.sections
 * @param {Section} [bar.current]
 * @param {(team: string) => void} bar.onSwitchTeam
 * @param {() => void} bar.onSignOut
 * @returns {Content}
 */
export function topBar({ session, identity, sections, current, onSwitchTeam, onSignOut }) {
  return h("header.top",
    h("a.brand", { href: link([]) }, h("img", { src: "icon.svg", alt: "" }), "Zeroshot"),
    h("nav.tabs", { "aria-label": "Sections" }, tabs(sections, current)),
    h("div.identity", { role: "group", "aria-label": "Signed in" },
      h("span.place", { title: session.name }, session.name),
      identity?.kind && [
        h("b.clipped", { title: identity.name }, identity.name),
        teamSwitcher(identity, onSwitchTeam),
      ],
      session.signIn && h("button.plain", { onclick: onSignOut }, "Sign out")));
}

function tabs(sections, current) {
  const tab = (section) =>
    h("a", { href: link([section.id]), "aria-current": section === current && "page" },
      section.name);
  const everyday = sections.filter((section) => !section.isAdmin);
  const admin = sections.filter((section) => section.isAdmin);
  if (!phoneWidth.matches || sections.length <= MAX_PHONE_TABS) {
    return [
      everyday.map(tab),
      admin.length > 0 &&
        menu("sections", "Admin", admin.map(tab), { "aria-current": admin.includes(current) }),
    ];
  }
  const rest = everyday.splice(MAX_PHONE_TABS - 1);
  const isInMenu = [...rest, ...admin].includes(current);
  const items = [rest.map(tab), admin.length > 0 && h("small", "Admin"), admin.map(tab)];
  return [
    everyday.map(tab),
    menu("sections", isInMenu ? current.name : "More", items, { "aria-current": isInMenu }),
  ];
}

/** Only a sign-in through the identity provider can move to another team. */
function teamSwitcher({ kind, team, teams }, onSwitchTeam) {
  if (kind !== "browser" || teams.length < 2) {
    return h("span.tag.clipped", { title: `Team ${team}` }, team);
  }
  const item = (name) => h("button",
    { "aria-current": name === team, onclick: () => name !== team && onSwitchTeam(name) }, name);
  const items = [h("small", "Switch to the team"), teams.map(item)];
  return menu("teams", team, items, { "aria-label": `Team ${team}` });
}
