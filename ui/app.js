// The UI's entry point. It signs in, connects, and shows the view that the URL names.

import { Api, sleep } from "./lib/api.js";
import { closeDialogs, openDialog } from "./lib/dialog.js";
import { h, render } from "./lib/dom.js";
import { statusIcon } from "./lib/icons.js";
import { emptyState, errorNotice, loading } from "./lib/parts.js";
import { currentRoute, link } from "./lib/route.js";
import {
  currentSession, finishProviderSignIn, hasProviderAnswer, onSessionChange, signIn, signOut,
  switchTeam,
} from "./lib/session.js";
import { phoneWidth, topBar } from "./lib/top-bar.js";
import { auditView } from "./views/audit.js";
import { connectionsView } from "./views/connections.js";
import { deviceView } from "./views/device.js";
import { groupsView } from "./views/groups.js";
import { keysView } from "./views/keys.js";
import { notificationsView } from "./views/notifications.js";
import { planView } from "./views/plan.js";
import { plansView } from "./views/plans.js";
import { profileView } from "./views/profile.js";
import { profilesView } from "./views/profiles.js";
import { queueView } from "./views/queue.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";
import { serversView } from "./views/servers.js";
import { showSignIn } from "./views/sign-in.js";
import { spendView } from "./views/spend.js";
import { teamsView } from "./views/teams.js";
import { triggerView } from "./views/trigger.js";
import { triggersView } from "./views/triggers.js";
import { trustView } from "./views/trust.js";
import { usersView } from "./views/users.js";

/**
 * @typedef {object} Identity the result of `user/current`
 * @property {string} name
 * @property {string} team
 * @property {string[]} scopes
 * @property {boolean} isOperator whether the user manages every team
 * @property {"api" | "browser" | "device" | "ci" | null} kind null if the target uses no keys
 * @property {string[]} teams the teams that the user can sign in to
 *
 * @typedef {object} Page what a view is given
 * @property {Api} api
 * @property {"target" | "local" | "file"} mode what is being served
 * @property {(scope: string) => boolean} may whether the user has a scope
 * @property {Identity} [identity] who the user is, on a target
 * @property {string} [user] the user's name, if the target uses keys
 * @property {string | null} [provider] the host name of the identity provider, if there is one
 * @property {string[]} path the parts of the URL after the section's name
 * @property {AbortSignal} signal aborts when the view is left
 * @property {() => void} redraw asks for `draw` to be called before the next frame
 *
 * @typedef {object} View
 * @property {() => import("./lib/dom.js").Content} draw
 * @property {() => string | undefined} [title]
 * @property {() => void} [onQuery] called when only the URL's query has changed
 */

const RETRY_DELAY_MS = 2000;
const ALL_MODES = ["target", "local", "file"];
const WRITABLE_MODES = ["target", "local"];
const TARGET_MODE = ["target"];
const ADMIN = { modes: TARGET_MODE, scope: "admin", isAdmin: true };
const SECTIONS = [
  { name: "Runs", modes: ALL_MODES, scope: "runs:read", list: runsView, detail: runView },
  { name: "Queue", modes: TARGET_MODE, scope: "runs:read", list: queueView },
  { name: "Plans", modes: TARGET_MODE, scope: "runs:read", list: plansView, detail: planView },
  {
    name: "Triggers",
    modes: TARGET_MODE,
    scope: "runs:read",
    list: triggersView,
    detail: triggerView,
  },
  { name: "Notifications", modes: TARGET_MODE, scope: "runs:read", list: notificationsView },
  { name: "Profiles", modes: WRITABLE_MODES, list: profilesView, detail: profileView },
  { name: "Connections", modes: WRITABLE_MODES, list: connectionsView },
  { name: "Spend", modes: TARGET_MODE, scope: "runs:read", list: spendView },
  { name: "Users", ...ADMIN, list: usersView },
  { name: "Groups", ...ADMIN, list: groupsView },
  { name: "Trust rules", id: "trust", ...ADMIN, list: trustView },
  { name: "Keys", ...ADMIN, list: keysView },
  { name: "Teams", ...ADMIN, list: teamsView },
  { name: "Servers", ...ADMIN, needsOperator: true, list: serversView },
  { name: "Audit", ...ADMIN, list: auditView },
  { name: "Device", modes: TARGET_MODE, isUnlisted: true, list: deviceView },
].map((section) => ({ id: section.name.toLowerCase(), ...section }));

const root = document.getElementById("app");
const hasCode = () => location.hash.startsWith("#code=");
/** Aborts when the current session is over. */
let sessionAbort;

/** Reloads the page. The socket is closed first, because an unsaved profile can block a reload. */
function reload() {
  sessionAbort?.abort();
  location.reload();
}

/** Signs in with the provider's answer, or with the code in the link that `zeroshot ui` prints. */
async function signInFromUrl() {
  if (hasProviderAnswer()) return finishProviderSignIn();
  if (!hasCode()) return;
  const code = location.hash.slice("#code=".length);
  history.replaceState(null, "", location.pathname);
  return signIn(code);
}

function showConnectionError(error) {
  render(root, h("main.entrance", errorNotice(error), h("p.quiet", "Trying again…")));
}

/** Repeats a request until it succeeds, and shows each error meanwhile. */
async function retryForever(request) {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      showConnectionError(error);
      await sleep(RETRY_DELAY_MS);
    }
  }
}

async function main() {
  addEventListener("hashchange", () => hasCode() && location.reload());
  onSessionChange(reload);
  render(root, loading());
  let lastError = await signInFromUrl().catch((error) => error);
  for (;;) {
    const session = await retryForever(currentSession);
    if (session.signedIn) {
      await runSession(session);
      lastError = new Error("your session has ended: it has expired, or its access was revoked");
    } else {
      await showSignIn(root, session, lastError);
      lastError = new Error("the key was accepted, but this browser did not keep the cookie");
    }
  }
}

/** Waits for the connection, and returns who the user is. Only a target has users. */
async function readIdentity(api, session) {
  if (session.place === "target") return api.read("user/current");
  await api.read("key/current");
}

/** Shows the views until the session ends. */
async function runSession(session) {
  const api = new Api();
  sessionAbort = new AbortController();
  let shell;
  const connected = api.stayConnected(sessionAbort.signal, () => {
    if (shell) {
      shell.onConnectionChange();
    } else if (api.isLost) {
      showConnectionError(new Error("cannot open a WebSocket; check that any proxy forwards them"));
    }
  });
  retryForever(() => readIdentity(api, session)).then((identity) => {
    shell = new Shell(api, session, identity, sessionAbort.signal);
  });
  await connected;
  sessionAbort.abort();
  closeDialogs();
}

/** The bar at the top, and the current view under it. */
class Shell {
  #api;
  #session;
  #identity;
  #signal;
  #current;
  #frame = null;

  constructor(api, session, identity, signal) {
    this.#api = api;
    this.#session = session;
    this.#identity = identity;
    this.#signal = signal;
    addEventListener("hashchange", () => this.#navigate(), { signal });
    phoneWidth.addEventListener("change", this.redraw, { signal });
    signal.addEventListener("abort", () => this.#current.viewAbort.abort());
    this.#navigate();
  }

  redraw = () => {
    this.#frame ??= requestAnimationFrame(() => this.#draw());
  };

  /** The server closes the socket when the user's rights change, so they are read again. */
  async onConnectionChange() {
    this.redraw();
    if (this.#api.isLost || !this.#identity) return;
    const identity = await this.#api.read("user/current").catch(() => this.#identity);
    const rights = ({ name, team, scopes, teams }) => JSON.stringify([name, team, scopes, teams]);
    const hasChanged = rights(identity) !== rights(this.#identity);
    this.#identity = identity;
    if (hasChanged && !this.#signal.aborted) this.#navigate({ isForced: true });
  }

  /** Returns true if the user has a scope. This only hides controls; the server enforces it. */
  #may = (scope) => {
    if (this.#session.place === "file") return scope === "runs:read";
    return !this.#identity || [scope, "admin"].some((held) => this.#identity.scopes.includes(held));
  };

  get #sections() {
    return SECTIONS.filter(({ modes, scope, needsOperator }) =>
      modes.includes(this.#session.place) && (!scope || this.#may(scope)) &&
      (!needsOperator || this.#identity.isOperator));
  }

  /** Shows the view that the URL names. `isForced` creates even the current one anew. */
  #navigate({ isForced } = {}) {
    const [id = this.#sections[0].id, ...path] = currentRoute().path;
    const route = link([id, ...path]);
    if (route === this.#current?.route && !isForced) {
      this.#current.view.onQuery?.();
      this.#draw();
      return;
    }
    const isFirst = !this.#current;
    this.#current?.viewAbort.abort();
    closeDialogs();
    const viewAbort = new AbortController();
    const section = this.#sections.find((section) => section.id === id);
    const createView = (path.length > 0 ? section?.detail : section?.list) ?? notFoundView;
    const view = createView({
      api: this.#api,
      mode: this.#session.place,
      may: this.#may,
      identity: this.#identity,
      user: this.#identity?.kind ? this.#identity.name : undefined,
      provider: this.#session.provider,
      path,
      signal: viewAbort.signal,
      redraw: this.redraw,
    });
    this.#current = { route, section, view, viewAbort };
    this.#draw();
    scrollTo(0, 0);
    if (!isFirst) focusMain();
  }

  #draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = null;
    if (this.#signal.aborted) return;
    const { route, section, view } = this.#current;
    document.title = [view.title?.() ?? section?.name, "Zeroshot"].filter(Boolean).join(" · ");
    render(root, [
      h("button.skip", { onclick: focusMain }, "Skip to the content"),
      topBar({
        session: this.#session,
        identity: this.#identity,
        sections: this.#sections.filter(({ isUnlisted }) => !isUnlisted),
        current: section,
        onSwitchTeam: moveToTeam,
        onSignOut: () => signOut().then(reload),
      }),
      h("div.connection", { role: "status" }, this.#api.isLost &&
        h("p", statusIcon("waiting", null), "Reconnecting… This may be out of date.")),
      h("main", { key: route, tabindex: -1 }, view.draw()),
    ]);
  }
}

async function moveToTeam(team) {
  try {
    await switchTeam(team);
  } catch (error) {
    openDialog({ title: `Cannot switch to ${team}`, body: errorNotice(error), action: "Close" });
    return;
  }
  // The rest of the URL names things of the old team.
  history.replaceState(null, "", link(currentRoute().path.slice(0, 1)));
  reload();
}

function focusMain() {
  root.querySelector("main").focus({ preventScroll: true });
}

function notFoundView() {
  const advice = "The address is wrong, or the page is not open to you here.";
  return { title: () => "No such page", draw: () => emptyState("No such page", advice) };
}

main();
