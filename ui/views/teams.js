// The Teams page, which shows each team's load, limits and policies. An operator can change them.

import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { field, heading, loaded, table } from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { isOperator } from "../team/choice.js";
import { readChanges, teamFields } from "../team/form.js";
import { LOAD_COLUMNS, teamName } from "../team/load.js";

const POLL_MS = 5000;

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function teamsView(page) {
  const list = new Resource(page, () => page.api.read("team/list"), () => POLL_MS);
  const mayEdit = isOperator(page);

  function create() {
    openDialog({
      title: "New team",
      body: field("Name", h("input", { name: "name", required: true, autocomplete: "off" }),
        "A team cannot be renamed or deleted. It starts with the default limits."),
      action: "Create",
      async submit(values) {
        const name = values.get("name").trim();
        // The API would accept the name and change nothing.
        if (list.value?.teams.some((team) => team.name === name)) {
          throw new Error(`the team \`${name}\` already exists`);
        }
        await page.api.call("team/create", { name });
        list.refresh();
      },
    });
  }

  function edit(team) {
    openDialog({
      title: `Limits of the team ${team.name}`,
      body: teamFields(team),
      action: "Save",
      async submit(values) {
        const changes = readChanges(values, team);
        if (Object.keys(changes).length === 0) return;
        await page.api.call("team/set", { name: team.name, ...changes });
        list.refresh();
      },
    });
  }

  const editButton = (team) =>
    h("button", { onclick: () => edit(team), "aria-label": `Edit ${team.name}` }, "Edit");
  const columns = [
    { name: "Team", kind: "main", cell: (team) => [teamName(team), policies(team)] },
    ...LOAD_COLUMNS,
    mayEdit && { name: "Action", kind: "action", cell: editButton },
  ].filter(Boolean);
  return {
    draw: () => [
      heading("Teams", mayEdit && h("button.primary", { onclick: create }, "New team")),
      h("p.lede", "Each team has its own runs, users, connections and profiles.",
        !mayEdit && [" Only an admin of the team ", h("code", "default"), " can change limits."]),
      loaded(list, ({ teams }) => table("Teams", teams, ({ name }) => name, columns)),
    ],
  };
}

/** Describes the policies that differ from the defaults. */
function policies({ deliveryProfiles, anyDelivery, images, fixedNetwork }) {
  const lines = [
    deliveryProfiles
      ? `Only these profiles may deliver: ${deliveryProfiles.join(", ")}`
      : anyDelivery && "Members may merge from their own graphs",
    images && `Only these images: ${images.join(", ")}`,
    fixedNetwork && "Containers reach only the operator's hosts",
  ];
  return lines.map((line) => line && h("p.remark.quiet", line));
}
