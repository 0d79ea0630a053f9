// Profiles and connections belong to the team or to one user. Local runs have only the user.

export const OWNER_NAMES = { org: "The team", user: "You" };

/** @type {(page: import("../app.js").Page) => ("org" | "user")[]} */
export const ownersOf = (page) => (page.mode === "target" ? ["org", "user"] : ["user"]);

/**
 * Calls a list method for every owner, and joins the results.
 * @param {import("../app.js").Page} page
 * @param {string} method
 * @param {string} listField the name of the list in its result
 * @returns {Promise<any[]>}
 */
export async function listOwned(page, method, listField) {
  const lists = ownersOf(page).map((scope) => page.api.read(method, { scope }));
  return (await Promise.all(lists)).flatMap((result) => result[listField]);
}
