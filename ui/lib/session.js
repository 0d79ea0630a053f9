// Signs in and out.
//
// A session is a cookie that no script can read, and a token that is worthless without it. Only
// the token is kept here. The key is sent once, and forgotten.

const TOKEN_STORAGE_KEY = "zeroshot.token";
const REQUEST_TIMEOUT_MS = 15_000;

/**
 * @typedef {object} Session
 * @property {"target" | "local" | "file"} place
 * @property {string | null} name
 * @property {boolean} signedIn
 * @property {"key" | "code" | null} signIn what signing in takes, if anything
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

/** Ends the session, even if the server is unavailable. Its cookie needs the token to work. */
export async function signOut() {
  localStorage.removeItem(TOKEN_STORAGE_KEY);
  await request("session", { method: "DELETE" }).catch(() => {});
}

/** @param {() => void} listener called when another tab signs in or out */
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
