// The Groups page, whose rules give the identity provider's groups their rights in teams.

import { rulesView } from "../access/rules-view.js";
import { emptyState } from "../lib/parts.js";

/** @type {(page: import("../app.js").Page) => import("../app.js").View} */
export function groupsView(page) {
  return rulesView(page, {
    prefix: "group",
    title: "Groups",
    lede: "What the members of the identity provider's groups may do. " +
      "A person in none of these groups cannot sign in.",
    empty: emptyState("No group rules", "Make one for each group that should have access."),
    nameLabel: "Group",
    nameHint: "Exactly as the provider writes it in an id token.",
    editEffect: "The change also applies to those who are signed in.",
    removeEffect: "Its members lose these rights at once. " +
      "Those who have no other rule in the team are signed out of it.",
  });
}
