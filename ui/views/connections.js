// The Connections page, which lists stored connections without their values.

import { h } from "../lib/dom.js";
import { listOwned, OWNER_NAMES } from "../lib/owners.js";
import { emptyState, heading, loaded, table } from "../lib/parts.js";
import { Resource } from "../lib/resource.js";

const COLUMNS = [
  { name: "Name", cell: ({ key }) => h("b", key), kind: "lead" },
  { name: "Fields", cell: ({ fields }) => fields.map((name) => h("code.tag", name)), kind: "main" },
  { name: "Owner", cell: ({ scope }) => OWNER_NAMES[scope] },
];

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function connectionsView(page) {
  const connections = new Resource(page, () => listOwned(page, "connection/list", "connections"));
  const list = (all) => all.length > 0
    ? table("Connections", all, ({ scope, key }) => `${scope}/${key}`, COLUMNS)
    : emptyState("No connections are stored",
      "A run then brings its secrets from where it is started.");
  return {
    draw: () => [
      heading("Connections"),
      h("p.lede", "The secrets that runs may use. Nothing shows their values. Store one with ",
        h("code", "zeroshot connection set"), "."),
      loaded(connections, list),
    ],
  };
}
