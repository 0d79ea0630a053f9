// The Profiles page, which lists stored profiles and the built-in templates.

import { h } from "../lib/dom.js";
import { listOwned, OWNER_NAMES } from "../lib/owners.js";
import { emptyState, errorNotice, heading, loaded, section, table } from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { link } from "../lib/route.js";
import { openStartDialog } from "../run/start.js";

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function profilesView(page) {
  const profiles = new Resource(page, () => listOwned(page, "profile/list", "profiles"));
  const templates = new Resource(page, () => page.api.read("template/list"));
  let lastError;

  async function start({ scope, name }) {
    try {
      openStartDialog(page, await page.api.call("profile/show", { scope, name }));
      lastError = undefined;
    } catch (error) {
      lastError = error;
    }
    page.redraw();
  }

  const runButton = (profile) => page.may("runs:submit") &&
    h("button", { onclick: () => start(profile), "aria-label": `Run ${profile.name}` }, "Run…");
  const columns = [
    { name: "Name", cell: nameCell, kind: "main" },
    { name: "Owner", cell: ({ scope }) => OWNER_NAMES[scope] },
    { name: "Action", cell: runButton, kind: "action" },
  ];
  const list = (all) => all.length > 0
    ? table("Profiles", all, ({ scope, name }) => `${scope}/${name}`, columns)
    : emptyState("No profiles yet", "With one, a run needs only its task.");
  const mayWrite = page.may("profiles:write");
  return {
    draw: () => [
      heading("Profiles",
        mayWrite && h("a.button.primary", { href: link(["profiles", "new"]) }, "New profile")),
      h("p.lede", "A profile is a stored process: who writes, who judges, and what is delivered."),
      lastError && errorNotice(lastError),
      loaded(profiles, list),
      mayWrite && section("Begin with a template", loaded(templates, (found) =>
        h("ul.templates", Object.entries(found.templates).map(templateCard)))),
    ],
  };
}

function nameCell({ scope, name, isDefault }) {
  return [
    h("a.title", { href: link(["profiles", scope, name]) }, name),
    isDefault && h("span.tag", "default"),
  ];
}

function templateCard([name, text]) {
  const description = /^description: (?:[>|]-?\n)?(.*(?:\n .*)*)/m.exec(text)?.[1];
  return h("li", h("a.card", { href: link(["profiles", "new", name]) },
    h("b", name),
    h("p.quiet", description)));
}
