// The URL's fragment selects the view: `#/runs/ID?node=worker&at=1798774360842`.

/** @returns {{path: string[], query: Record<string, string>}} */
export function currentRoute() {
  const [, path, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash);
  // Ids and names need no escaping in a path.
  return {
    path: path.split("/").filter(Boolean),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

/**
 * @param {string[]} path
 * @param {Record<string, string | number | null | undefined>} [query] empty values are left out
 * @returns {string}
 */
export function link(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${path.join("/")}${search.size > 0 ? `?${search}` : ""}`;
}

/**
 * Puts the view's state into the URL, without adding an entry to the history.
 * @param {Record<string, string | number | null | undefined>} query
 */
export function rememberQuery(query) {
  history.replaceState(null, "", link(currentRoute().path, query));
}
