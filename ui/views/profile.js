// The profile editor, which shows a profile's text beside its graph and the checker's messages.

import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { graph } from "../lib/graph.js";
import { statusIcon } from "../lib/icons.js";
import { OWNER_NAMES, ownersOf } from "../lib/owners.js";
import { checkbox, emptyState, errorNotice, field, heading, loaded, select } from "../lib/parts.js";
import { Resource } from "../lib/resource.js";
import { link } from "../lib/route.js";
import { openStartDialog } from "../run/start.js";

const CHECK_DELAY_MS = 250;
const AGENT = "agent: claude\nmodel: claude-sonnet-4-6\n";
const FIRST_STEPS = `steps:
  - loop: change
    rounds: 5
    steps:
      - step: worker
        prompt: Make the change that the task asks for, with tests.
      - review: code
        prompt: Read the change. Reject what a careful maintainer would not merge.
`;

/**
 * Unsaved drafts by route, which survive a visit to another page. Each has the revision of the
 * profile that it is based on.
 * @type {Map<string, {text: string, revision?: string}>}
 */
const drafts = new Map();
addEventListener("beforeunload", (event) => {
  if (drafts.size > 0) event.preventDefault();
});

/**
 * The view's path is `SCOPE/NAME`, `new`, or `new/TEMPLATE`.
 * @type {(page: import("../app.js").Page) => import("../app.js").View}
 */
export function profileView(page) {
  const [scope, name] = page.path;
  const editor = new Resource(page, async () => {
    if (scope === "new") return new Editor(page, await startingText(page.api, name), null);
    const stored = await page.api.read("profile/show", { scope, name });
    return new Editor(page, textOf(stored), stored);
  });
  return {
    title: () => (scope === "new" ? "New profile" : name),
    draw: () => loaded(editor, (ready) => ready.draw()),
  };
}

function textOf({ text, graph: root, runtime }) {
  return text ?? JSON.stringify({ graph: root, runtime }, null, 2);
}

async function startingText(api, template) {
  if (!template) return AGENT + FIRST_STEPS;
  const { templates } = await api.read("template/list");
  if (!Object.hasOwn(templates, template)) throw new Error(`there is no template \`${template}\``);
  return AGENT + templates[template];
}

class Editor {
  #page;
  #route;
  #savedText;
  #stored;
  #checked;
  #lastProcess;
  #timer;
  #lastError;

  constructor(page, text, stored) {
    this.#page = page;
    this.#route = page.path.join("/");
    this.#savedText = text;
    this.#stored = stored;
    this.#checked = new Resource(page, async () => {
      const checked = await page.api.read("profile/check", { text: this.#text });
      // The last valid process is kept, so that a typo does not blank the drawing.
      this.#lastProcess = checked.process ?? this.#lastProcess;
      return checked;
    });
  }

  get #text() {
    return drafts.get(this.#route)?.text ?? this.#savedText;
  }

  /** The revision that the text in the editor started from. */
  get #baseRevision() {
    return (drafts.get(this.#route) ?? this.#stored)?.revision;
  }

  /** Whether someone else has saved the profile since this edit began. */
  get #isOutdated() {
    return this.#stored !== null && this.#baseRevision !== this.#stored.revision;
  }

  #edit(text, revision = this.#baseRevision) {
    if (text === this.#savedText) drafts.delete(this.#route);
    else drafts.set(this.#route, { text, revision });
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#checked.refresh(), CHECK_DELAY_MS);
    this.#page.redraw();
  }

  /** Checks and saves the text. `options` are more params of `profile/set`, like `createOnly`. */
  async #store({ scope, name }, options) {
    const { api } = this.#page;
    const text = this.#text;
    const { process } = await api.call("profile/check", { text });
    if (!process) throw new Error("the profile was not saved, because it has an error");
    const { graph: root, runtime } = process;
    const environment = process.environment ?? (await this.#environmentBesideText());
    const params = { scope, name, text, graph: root, runtime, environment, ...options };
    const { profile } = await api.call("profile/set", params);
    // The user may have typed more meanwhile.
    const typed = this.#text;
    this.#stored = { ...profile, environment };
    this.#savedText = text;
    this.#edit(typed, profile.revision);
  }

  /** Returns the stored environment, unless it came from the text, which has now dropped it. */
  async #environmentBesideText() {
    if (!this.#stored?.environment) return undefined;
    const { process } = await this.#page.api.call("profile/check", { text: this.#savedText });
    return process?.environment ? undefined : this.#stored.environment;
  }

  /** Saves if the stored revision is as expected. Otherwise, loads the newer one to compare. */
  async #update(expectedRevision) {
    try {
      await this.#store(this.#stored, { expectedRevision });
    } catch (error) {
      if (error.code !== "profile.conflict") throw error;
      await this.#loadNewer();
    }
  }

  async #loadNewer() {
    const { scope, name } = this.#stored;
    const newer = await this.#page.api.read("profile/show", { scope, name }).catch((error) => {
      if (error.code === "profile.not_found") return null;
      throw error;
    });
    const typed = this.#text;
    const revision = this.#baseRevision;
    this.#stored = newer;
    if (newer) this.#savedText = textOf(newer);
    this.#edit(typed, revision);
    if (!newer) {
      throw new Error("someone has deleted this profile. Your text is kept; save it as a new one");
    }
  }

  /** Runs an action that has no dialog to show its error in. */
  async #runAction(action) {
    this.#lastError = await action().then(() => undefined, (error) => error);
    this.#page.redraw();
  }

  #save() {
    if (this.#stored) this.#runAction(() => this.#update(this.#baseRevision));
    else this.#openSaveDialog();
  }

  #openSaveDialog() {
    const owners = ownersOf(this.#page).map((owner) => [owner, OWNER_NAMES[owner]]);
    const pattern = "[A-Za-z0-9][A-Za-z0-9._\\-]{0,63}";
    const title = "Letters, digits, dots, dashes and underscores";
    openDialog({
      title: "Save the profile",
      body: [
        h("div.fields",
          field("Name", h("input", { name: "name", required: true, pattern, title })),
          field("Owner", select({ name: "scope" }, owners))),
        checkbox("Use it for runs that name no profile", { name: "default" }),
      ],
      action: "Save",
      submit: async (values) => {
        const { scope, name } = Object.fromEntries(values);
        await this.#store({ scope, name }, { setDefault: values.has("default"), createOnly: true });
        location.replace(link(["profiles", scope, name]));
      },
    });
  }

  #makeDefault() {
    const { scope, name } = this.#stored;
    this.#runAction(async () => {
      await this.#page.api.call("profile/default", { scope, name });
      this.#stored.isDefault = true;
    });
  }

  #openRevertDialog() {
    openDialog({
      title: "Drop the unsaved changes?",
      body: h("p", "This cannot be undone."),
      action: "Revert",
      isDangerous: true,
      submit: async () => this.#edit(this.#savedText),
    });
  }

  #openDeleteDialog() {
    const { scope, name } = this.#stored;
    openDialog({
      title: `Delete the profile ${name}?`,
      body: h("p", "Its runs go on. This cannot be undone."),
      action: "Delete",
      isDangerous: true,
      submit: async () => {
        await this.#page.api.call("profile/delete", { scope, name });
        drafts.delete(this.#route);
        location.replace(link(["profiles"]));
      },
    });
  }

  draw() {
    return [
      heading(this.#stored?.name ?? "New profile", this.#actions()),
      h("p.lede", { role: "status" }, this.#statusText()),
      this.#lastError && errorNotice(this.#lastError),
      this.#isOutdated && this.#conflict(),
      h("div.workbench",
        h("div.card.source", this.#textArea(), loaded(this.#checked, messages)),
        h("section.card.drawing", { "aria-label": "Drawing" }, this.#drawing())),
    ];
  }

  #conflict() {
    const { author, revision } = this.#stored;
    const overwrite = () => this.#runAction(() => this.#update(revision));
    return h("section.stack.conflict", { "aria-label": "Newer version" },
      errorNotice(new Error(
        `${author ?? "an admin"} saved this profile while you were editing it, so your text is ` +
          "not saved. Copy their changes into your text and replace their version, or revert")),
      h("details", h("summary", "Their version"), h("pre", this.#savedText)),
      h("div", h("button", { onclick: overwrite }, "Replace their version")));
  }

  #statusText() {
    const stored = this.#stored;
    if (!stored) return "Not saved yet.";
    return [
      stored.scope === "org" ? "The team's" : "Your",
      stored.isDefault ? " default profile. " : " profile. ",
      stored.environment && "It keeps its environment, unless the text has another. ",
      drafts.has(this.#route) ? h("b", "Unsaved changes.") : "Saved.",
    ];
  }

  #actions() {
    const stored = this.#stored;
    const isEdited = drafts.has(this.#route);
    const mayWrite = this.#page.may("profiles:write");
    const run = {
      onclick: () => openStartDialog(this.#page, stored),
      disabled: isEdited,
      title: isEdited && "Save it first",
    };
    return [
      isEdited && h("button", { onclick: () => this.#openRevertDialog() }, "Revert…"),
      mayWrite && stored && [
        h("button", { onclick: () => this.#openDeleteDialog() }, "Delete…"),
        !stored.isDefault && h("button", { onclick: () => this.#makeDefault() }, "Make default"),
      ],
      stored && this.#page.may("runs:submit") && h("button", run, "Run…"),
      mayWrite && h("button.primary", { onclick: () => this.#save() }, "Save"),
    ];
  }

  #textArea() {
    const mayWrite = this.#page.may("profiles:write");
    const lines = this.#text.split("\n");
    const onkeydown = (event) => {
      if (mayWrite && event.key === "s" && (event.ctrlKey || event.metaKey)) {
        event.preventDefault();
        this.#save();
      }
    };
    return h("div.editor",
      h("pre", { "aria-hidden": true }, lines.map((_, index) => index + 1).join("\n")),
      h("textarea", {
        "aria-label": "Profile text",
        readonly: !mayWrite,
        wrap: "off",
        spellcheck: "false",
        autocapitalize: "off",
        ".value": this.#text,
        oninput: ({ target }) => this.#edit(target.value),
        onscroll: ({ target }) => (target.previousSibling.scrollTop = target.scrollTop),
        onkeydown,
      }));
  }

  #drawing() {
    const process = this.#lastProcess;
    if (!process) return emptyState("Nothing to draw yet", "It shows here once it has no error.");
    const isStale = !this.#checked.value?.process;
    const calls = format.plural(process.mostAgentCalls, "agent call");
    return [
      h("p.quiet", isStale ? "As it was before the error." : `At most ${calls}.`),
      h("div", { "data-stale": isStale }, graph(process.sketch)),
    ];
  }
}

function messages(checked) {
  const line = ({ isError, message, place: position, code }) =>
    h("li", { title: code },
      isError ? statusIcon("errored", "error") : statusIcon("rejected", "warning"),
      position &&
        h("button.plain", { onclick: () => goTo(position) }, `Line ${position.join(":")}`),
      h("span", message));
  return h("ul.messages", { "aria-label": "The checker's messages", "aria-live": "polite" },
    checked.messages.length > 0
      ? checked.messages.map(line)
      : h("li", statusIcon("accepted", null), h("span", "The checker finds nothing wrong.")));
}

function goTo([line, column]) {
  const area = document.querySelector(".editor textarea");
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  area.focus();
  area.setSelectionRange(start + column - 1, start + (lines[line - 1]?.length ?? 0));
  area.scrollTop = (area.scrollHeight * line) / lines.length - area.clientHeight / 2;
}
