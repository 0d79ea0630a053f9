// The Connections page, which lists, stores and deletes connections. It never shows a stored value.

import { readVariables, variableFields } from "../connection/form.js";
import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { listOwned, OWNER_NAMES, ownersOf } from "../lib/owners.js";
import { emptyState, field, heading, loaded, select, table } from "../lib/parts.js";
import { Resource } from "../lib/resource.js";

const COLUMNS = [
  { name: "Name", cell: ({ key }) => h("b.clipped", { title: key }, key), kind: "lead" },
  { name: "Fields", cell: ({ fields }) => fields.map((name) => h("code.tag", name)), kind: "main" },
  { name: "Owner", cell: ({ scope }) => OWNER_NAMES[scope] },
];

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function connectionsView(page) {
  const connections = new Resource(page, () => listOwned(page, "connection/list", "connections"));
  const mayWrite = page.may("connections:write");

  async function store({ key, scope }, values) {
    await page.api.call("connection/set", { key, scope, values: readVariables(values) });
    connections.refresh();
  }

  function create() {
    const owners = ownersOf(page).map((scope) => [scope, OWNER_NAMES[scope]]);
    const variables = variableFields([""]);
    openDialog({
      title: "New connection",
      body: (redraw) => [
        h("div.fields",
          field("Name", h("input", { name: "key", required: true, autocomplete: "off" })),
          field("Owner", select({ name: "scope" }, owners))),
        variables(redraw),
      ],
      action: "Store",
      async submit(values) {
        const key = values.get("key").trim();
        const scope = values.get("scope");
        // The API would replace it, and nobody could get the old values back.
        const stored = await page.api.call("connection/list", { scope });
        if (stored.connections.some((connection) => connection.key === key)) {
          connections.refresh();
          throw new Error(`the connection \`${key}\` already exists; replace it from the list`);
        }
        await store({ key, scope }, values);
      },
    });
  }

  function replace(connection) {
    const variables = variableFields(connection.fields);
    openDialog({
      title: `Replace ${describe(connection)}`,
      body: (redraw) => [
        h("p", "The whole connection is replaced, so enter every value again."),
        variables(redraw),
      ],
      action: "Replace",
      submit: (values) => store(connection, values),
    });
  }

  function remove({ key, scope }) {
    openDialog({
      title: `Delete ${describe({ key, scope })}?`,
      body: h("p", "Later runs cannot use it. Runs that already do keep their copy."),
      action: "Delete",
      isDangerous: true,
      async submit() {
        await page.api.call("connection/delete", { key, scope });
        connections.refresh();
      },
    });
  }

  function buttons(connection) {
    const button = (label, open) => h("button",
      { onclick: () => open(connection), "aria-label": `${label} ${describe(connection)}` }, label);
    return h("div.inline", button("Replace", replace), button("Delete", remove));
  }

  const actions = mayWrite ? [{ name: "Action", cell: buttons, kind: "action" }] : [];
  const list = (all) => all.length > 0
    ? table("Connections", all, ({ scope, key }) => `${scope}/${key}`, [...COLUMNS, ...actions])
    : emptyState("No connections are stored",
      "A run then brings its secrets from where it is started.");
  return {
    draw: () => [
      heading("Connections",
        mayWrite && h("button.primary", { onclick: create }, "New connection")),
      h("p.lede", "The secrets that runs may use. Once a value is stored, nothing shows it again."),
      loaded(connections, list),
    ],
  };
}

const describe = ({ key, scope }) => `${scope === "org" ? "the team's" : "your"} connection ${key}`;
