// Signs in and out.
//
// A session is a cookie that no script can read, and a token that is worthless without it. Only
// the token is kept here. The key is sent once, and forgotten.

const TOKEN_STORAGE_KEY = "zeroshot.token";
const TEAM_STORAGE_KEY = "zeroshot.team";
const ATTEMPT_STORAGE_KEY = "zeroshot.attempt";
const REQUEST_TIMEOUT_MS = 15_000;

/**
 * @typedef {object} Session
 * @property {"target" | "local" | "file"} place
 * @property {string | null} name
 * @property {boolean} signedIn
 * @property {"key" | "code" | null} signIn what signing in takes, if anything
 * @property {string | null} [provider] the host name of the identity provider, if there is one
 */

function urlWithToken(path) {
  const url = new URL(path, document.baseURI);
  url.searchParams.set("token", localStorage.getItem(TOKEN_STORAGE_KEY) ?? "");
  return url;
}

async function request(url, options) {
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const response = await fetch(url, { cache: "no-store", signal, ...options }).catch(() => {
    throw new Error("the server does not answer");
  });
  if (response.ok) return response;
  const error = await response.json().catch(() => ({}));
  throw new Error(error.message ?? `the server answered with status ${response.status}`);
}

async function post(url, body) {
  const headers = { "Content-Type": "application/json" };
  return (await request(url, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** @returns {Promise<Session>} */
export async function currentSession() {
  return (await request(urlWithToken("session"))).json();
}

/** @param {string} secret an API key, or the code of `zeroshot ui` */
export async function signIn(secret) {
  if (!/^[!-~]+$/.test(secret)) throw new Error("that is not a key; check what you pasted");
  const headers = { Authorization: `Bearer ${secret}` };
  const { token } = await (await request("session", { method: "POST", headers })).json();
  localStorage.setItem(TOKEN_STORAGE_KEY, token);
}

/** Leaves for the identity provider, which sends the browser back with its answer in the query. */
export async function beginProviderSignIn() {
  const { url, attempt } = await post("login", {});
  sessionStorage.setItem(ATTEMPT_STORAGE_KEY, JSON.stringify({ attempt, route: location.hash }));
  location.assign(url);
}

/** Returns true if the URL holds the identity provider's answer. */
export function hasProviderAnswer() {
  const query = new URLSearchParams(location.search);
  return query.has("code") || query.has("error");
}

/** Signs in with the identity provider's answer, and returns to the page that was asked for. */
export async function finishProviderSignIn() {
  const answer = Object.fromEntries(new URLSearchParams(location.search));
  const { attempt, route = "" } = JSON.parse(sessionStorage.getItem(ATTEMPT_STORAGE_KEY)) ?? {};
  sessionStorage.removeItem(ATTEMPT_STORAGE_KEY);
  history.replaceState(null, "", location.pathname + route);
  // Anyone can make a link that looks like an answer, so its text is neither used nor shown.
  if (!attempt) {
    throw new Error("that sign-in was begun in another tab or at another address; sign in again");
  }
  if (answer.error) {
    const reason = answer.error_description || answer.error;
    throw new Error(`the identity provider has not signed you in: ${reason}`);
  }
  const { state = "", code } = answer;
  const team = localStorage.getItem(TEAM_STORAGE_KEY) ?? undefined;
  const { token } = await post("login/finish", { attempt, state, code, team });
  localStorage.setItem(TOKEN_STORAGE_KEY, token);
}

/** @param {string} team the team to move the session to. Later sign-ins prefer it too. */
export async function switchTeam(team) {
  const { token } = await post(urlWithToken("login/team"), { team });
  localStorage.setItem(TEAM_STORAGE_KEY, team);
  localStorage.setItem(TOKEN_STORAGE_KEY, token);
}

/** Ends the session, even if the server is unavailable. Its cookie needs the token to work. */
export async function signOut() {
  const url = urlWithToken("session");
  localStorage.removeItem(TOKEN_STORAGE_KEY);
  await request(url, { method: "DELETE" }).catch(() => {});
}

/** @param {() => void} listener called when another tab signs in or out, or switches teams */
export function onSessionChange(listener) {
  addEventListener("storage", ({ key }) => {
    if (key === TOKEN_STORAGE_KEY || key === null) listener();
  });
}

/** @returns {WebSocket} */
export function openSocket() {
  const url = urlWithToken("socket");
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url);
}
