// Starts a run of a stored profile, with a form made from the input that its graph declares.

import { budgetFields, readBudget } from "../lib/budget.js";
import { openDialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { field } from "../lib/parts.js";
import { link } from "../lib/route.js";

const MAX_TITLE_CHARACTERS = 100;

/**
 * @param {import("../app.js").Page} page
 * @param {{scope: string, name: string, graph: any}} profile
 */
export function openStartDialog({ api, mode, may }, { scope, name, graph }) {
  const isRecord = graph.initialInput.kind === "record";
  const declared = isRecord
    ? Object.entries(graph.initialInput.fields).sort(([, a], [, b]) => b.required - a.required)
    : [["input", { type: graph.initialInput, required: graph.initialInput.kind !== "null" }]];
  // The form has one key, so submitting it again after a lost connection starts no second run.
  const submissionKey = `ui-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;

  async function submit(values) {
    const input = Object.fromEntries(declared.flatMap((entry) => readField(entry, values)));
    const { runId } = await api.call("profile/run", {
      profile: { scope, name },
      title: values.get("title").trim() || titleOf(input.task) || name,
      initialInput: isRecord ? input : input.input ?? null,
      source: await resolveSource(api, values),
      budget: readBudget(values),
      submissionKey,
    });
    if (may("runs:read")) location.hash = link(["runs", runId]);
    else openDialog({ title: "The run is queued", body: h("code", runId), action: "Done" });
  }

  openDialog({
    title: `Run ${name}`,
    body: [
      declared.map(inputField),
      field("Title", h("input", { name: "title", placeholder: "The task's first line" })),
      mode === "target"
        ? sourceFields()
        : h("p.quiet", "It works, as you, in the directory where this UI was started."),
      h("details", h("summary", "Limits"), budgetFields()),
    ],
    action: "Start the run",
    submit,
  });
}

function inputField([name, { type, required }]) {
  const isText = type.kind === "string";
  const control = h("textarea", { name: `input.${name}`, required, rows: required ? 4 : 1 });
  const label = required ? name : `${name} (optional)`;
  return field(label, control, !isText && `In JSON: ${describeType(type)}`);
}

function describeType(type) {
  if (type.kind === "array") return `[${describeType(type.items)}]`;
  if (type.kind === "enum") return type.values.map((value) => `"${value}"`).join(" or ");
  if (type.kind !== "record") return type.kind;
  const describeField = ([name, { type: inner, required }]) =>
    `"${name}"${required ? "" : "?"}: ${describeType(inner)}`;
  return `{${Object.entries(type.fields).map(describeField).join(", ")}}`;
}

/** Returns a list with the field's `[name, value]`, or an empty list if the field is empty. */
function readField([name, { type }], values) {
  const text = values.get(`input.${name}`);
  if (text === "") return [];
  try {
    return [[name, type.kind === "string" ? text : JSON.parse(text)]];
  } catch (error) {
    throw new Error(`\`${name}\` is not JSON: ${error.message}`);
  }
}

function titleOf(task) {
  if (typeof task !== "string") return undefined;
  const firstLine = task.trim().split("\n")[0].replace(/\p{Cc}/gu, " ");
  return [...firstLine].slice(0, MAX_TITLE_CHARACTERS).join("").trim();
}

function sourceFields() {
  return h("div.fields",
    field("Repository", h("input", { name: "repository", placeholder: "acme/app" }),
      "Or a Git URL. With none, it starts in an empty directory."),
    field("Branch", h("input", { name: "branch", placeholder: "Its default" })));
}

async function resolveSource(api, values) {
  const repository = values.get("repository")?.trim();
  const branch = values.get("branch")?.trim();
  if (!repository) return undefined;
  return api.call("source/resolve", { repository, branch: branch || undefined });
}
