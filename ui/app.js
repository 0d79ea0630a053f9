// The UI's entry point. It signs in, connects, and shows the view that the URL names.

import { Api, sleep } from "./lib/api.js";
import { closeDialogs } from "./lib/dialog.js";
import { h, render } from "./lib/dom.js";
import { icon, statusIcon } from "./lib/icons.js";
import { emptyState, errorNotice, loading } from "./lib/parts.js";
import { currentRoute, link } from "./lib/route.js";
import { currentSession, onSessionChange, signIn, signOut } from "./lib/session.js";
import { auditView } from "./views/audit.js";
import { connectionsView } from "./views/connections.js";
import { keysView } from "./views/keys.js";
import { notificationsView } from "./views/notifications.js";
import { planView } from "./views/plan.js";
import { plansView } from "./views/plans.js";
import { profileView } from "./views/profile.js";
import { profilesView } from "./views/profiles.js";
import { queueView } from "./views/queue.js";
import { runView } from "./views/run.js";
import { runsView } from "./views/runs.js";
import { showSignIn } from "./views/sign-in.js";
import { triggerView } from "./views/trigger.js";
import { triggersView } from "./views/triggers.js";

/**
 * @typedef {object} Page what a view is given
 * @property {Api} api
 * @property {"target" | "local" | "file"} mode what is being served
 * @property {(scope: string) => boolean} may whether the user has a scope
 * @property {string} [user] the name of the user's key, if there is one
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
/** The number of tabs that fit a phone's width. With more sections, the last tab is a menu. */
const MAX_PHONE_TABS = 5;
const ALL_MODES = ["target", "local", "file"];
const WRITABLE_MODES = ["target", "local"];
const TARGET_MODE = ["target"];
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
  { name: "Keys", modes: TARGET_MODE, scope: "admin", list: keysView },
  { name: "Audit", modes: TARGET_MODE, scope: "admin", list: auditView },
];

const root = document.getElementById("app");
const idOf = (section) => section.name.toLowerCase();
const hasCode = () => location.hash.startsWith("#code=");
/** Aborts when the current session is over. */
let sessionAbort;

/** Reloads the page. The socket is closed first, because an unsaved profile can block a reload. */
function reload() {
  sessionAbort?.abort();
  location.reload();
}

/** Signs in with the code in the link that `zeroshot ui` prints, and returns any error. */
async function signInWithCode() {
  const code = location.hash.slice("#code=".length);
  history.replaceState(null, "", location.pathname);
  return signIn(code).catch((error) => error);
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
  let lastError = hasCode() ? await signInWithCode() : undefined;
  render(root, loading());
  for (;;) {
    const session = await retryForever(currentSession);
    if (session.signedIn) {
      await runSession(session);
      lastError = new Error("your session has ended, or its key was revoked or has expired");
    } else {
      await showSignIn(root, session, lastError);
      lastError = new Error("the key was accepted, but this browser did not keep the cookie");
    }
  }
}

/** Shows the views until the session ends. */
async function runSession(session) {
  const api = new Api();
  sessionAbort = new AbortController();
  let shell;
  const connected = api.stayConnected(sessionAbort.signal, () => {
    if (shell) {
      shell.redraw();
    } else if (api.isLost) {
      showConnectionError(new Error("cannot open a WebSocket; check that any proxy forwards them"));
    }
  });
  retryForever(() => api.read("key/current")).then((key) => {
    shell = new Shell(api, session, key, sessionAbort.signal);
  });
  await connected;
  sessionAbort.abort();
  closeDialogs();
}

/** The bar at the top, and the current view under it. */
class Shell {
  #api;
  #session;
  #key;
  #signal;
  #sections;
  #current;
  #frame = null;

  constructor(api, session, key, signal) {
    this.#api = api;
    this.#session = session;
    this.#key = key;
    this.#signal = signal;
    this.#sections = SECTIONS.filter(({ modes, scope }) =>
      modes.includes(session.place) && (!scope || this.#may(scope)));
    addEventListener("hashchange", () => this.#navigate(), { signal });
    signal.addEventListener("abort", () => this.#current.viewAbort.abort());
    this.#navigate();
  }

  redraw = () => {
    this.#frame ??= requestAnimationFrame(() => this.#draw());
  };

  /** Returns true if the user has a scope. This only hides controls; the server enforces it. */
  #may = (scope) => {
    if (this.#session.place === "file") return scope === "runs:read";
    return !this.#key || [scope, "admin"].some((held) => this.#key.scopes.includes(held));
  };

  #navigate() {
    const [id = idOf(this.#sections[0]), ...path] = currentRoute().path;
    const route = link([id, ...path]);
    if (route === this.#current?.route) {
      this.#current.view.onQuery?.();
      this.#draw();
      return;
    }
    const isFirst = !this.#current;
    this.#current?.viewAbort.abort();
    closeDialogs();
    const viewAbort = new AbortController();
    const section = this.#sections.find((section) => idOf(section) === id);
    const createView = (path.length > 0 ? section?.detail : section?.list) ?? notFoundView;
    const view = createView({
      api: this.#api,
      mode: this.#session.place,
      may: this.#may,
      user: this.#key?.name,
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
      this.#bar(),
      h("div.connection", { role: "status" }, this.#api.isLost &&
        h("p", statusIcon("waiting", null), "Reconnecting… This may be out of date.")),
      h("main", { key: route, tabindex: -1 }, view.draw()),
    ]);
  }

  /** Draws the sections' links. On a wide screen, the style sheet shows the menu's as tabs too. */
  #tabs() {
    const current = this.#current.section;
    const tab = (section) =>
      h("a", { href: link([idOf(section)]), "aria-current": section === current && "page" },
        section.name);
    if (this.#sections.length <= MAX_PHONE_TABS) return this.#sections.map(tab);
    const inMenu = this.#sections.slice(MAX_PHONE_TABS - 1);
    const isInMenu = inMenu.includes(current);
    const close = ({ currentTarget: menu }) => {
      menu.togglePopover(false);
    };
    return [
      this.#sections.slice(0, MAX_PHONE_TABS - 1).map(tab),
      h("button.menu-button", { popovertarget: "menu", "aria-current": isInMenu },
        isInMenu ? current.name : "More", icon("down")),
      h("div.menu", { id: "menu", popover: true, onclick: close }, inMenu.map(tab)),
    ];
  }

  #bar() {
    const { name, signIn: needsSignIn } = this.#session;
    const onSignOut = () => signOut().then(reload);
    return h("header.top",
      h("a.brand", { href: link([]) }, h("img", { src: "icon.svg", alt: "" }), "Zeroshot"),
      h("nav.tabs", { "aria-label": "Sections" }, this.#tabs()),
      h("div.identity",
        h("span.place", { title: name }, name),
        this.#key && h("b", { title: `Of the team ${this.#key.team}` }, this.#key.name),
        needsSignIn && h("button.plain", { onclick: onSignOut }, "Sign out")));
  }
}

function focusMain() {
  root.querySelector("main").focus({ preventScroll: true });
}

function notFoundView() {
  const advice = "The address is wrong, or the page is not open to you here.";
  return { title: () => "No such page", draw: () => emptyState("No such page", advice) };
}

main();
