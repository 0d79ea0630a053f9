// Small components that several views share.

import { h } from "./dom.js";
import * as format from "./format.js";
import { icon, statusIcon } from "./icons.js";

/** @typedef {import("./dom.js").Content} Content */

/** @type {(title: string, ...actions: Content[]) => Content} */
export const heading = (title, ...actions) =>
  h("header.heading", h("h1", title), h("div.actions", actions));

/** @type {(title: string, ...content: Content[]) => Content} */
export const section = (title, ...content) =>
  h("section.section", { key: title, "aria-label": title }, h("h2", title), content);

/** @type {(title: string, ...advice: Content[]) => Content} */
export const emptyState = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));

/** @type {() => Content} */
export const loading = () => h("div.empty.loading", { role: "status" }, "Loading…");

/** @type {(error: Error, retry?: () => void) => Content} */
export const errorNotice = (error, retry) =>
  h("div.notice", { role: "alert", "data-standing": "errored" },
    statusIcon("errored", null),
    h("p", format.sentence(error.message)),
    retry && h("button", { type: "button", onclick: retry }, "Try again"));

/** @type {(...content: Content[]) => Content} */
export const warningNotice = (...content) =>
  h("div.notice", { role: "note", "data-standing": "rejected" },
    statusIcon("errored", null),
    h("div", h("p", content)));

/**
 * Draws a resource's value, error or loading state. A stale value is shown with the error.
 * @template T
 * @param {import("./resource.js").Resource<T>} resource
 * @param {(value: T) => Content} draw
 * @returns {Content}
 */
export function loaded(resource, draw) {
  const { value, error } = resource;
  return [
    error && errorNotice(error, () => resource.refresh()),
    value === undefined ? !error && loading() : draw(value),
  ];
}

/** @type {(standing: string, label: string) => Content} */
export const badge = (standing, label) =>
  h("span.badge", { "data-standing": standing }, statusIcon(standing, null), label);

const timeElement = (time, text) =>
  h("time", { datetime: new Date(time).toISOString(), title: format.dateTime(time) }, text);

/** @type {(time: number) => Content} */
export const relativeTime = (time) => timeElement(time, format.ago(time));

/** @type {(time: number) => Content} */
export const upcomingTime = (time) => timeElement(time, format.until(time));

const isWebUrl = (url) => /^https?:\/\//i.test(url);

/**
 * Links to a page on a forge. The URL comes from the forge, so only HTTP and HTTPS become links.
 * @type {(url: string | undefined, label: string) => Content}
 */
export function externalLink(url, label) {
  if (!isWebUrl(url)) return h("span", label);
  return h("a.outward", { href: url, target: "_blank", rel: "noopener noreferrer" },
    label, icon("outward"));
}

/**
 * Links to a pull request, or shows its URL as text if that is not a web page's.
 * @type {(address: string) => Content}
 */
export function pullRequest(url) {
  if (!isWebUrl(url)) return url;
  const number = /\/(\d+)$/.exec(url)?.[1];
  return externalLink(url, number ? `PR #${number}` : "Pull request");
}

/**
 * Draws names and their values, leaving out those with no value.
 * @type {(pairs: Record<string, Content>, kind?: "facts" | "details" | "totals") => Content}
 */
export function definitionList(values, kind = "details") {
  const present = Object.entries(values).filter(([, value]) => value);
  return h(`dl.${kind}`,
    present.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))));
}

/** @type {(text: string) => Content} */
export const verbatim = (text) => h("pre.verbatim", text);

/**
 * Draws any JSON value. An object's strings are shown without quotes and escapes.
 * @type {(value: unknown) => Content}
 */
export function jsonView(value) {
  const text = (part) => (typeof part === "string" ? part : JSON.stringify(part, null, 2));
  if (value?.constructor !== Object) return verbatim(text(value));
  return h("dl.data", Object.entries(value).map(([name, part]) =>
    h("div", { key: name },
      h("dt", name),
      h("dd", part === "" ? h("span.quiet", "empty") : verbatim(text(part))))));
}

/**
 * Draws a table, whose rows become cards on a narrow screen.
 * @template T
 * @param {string} label
 * @param {T[]} rows
 * @param {(row: T) => string} keyOf
 * @param {{name: string, cell: (row: T) => Content, kind?: string}[]} columns
 *   of the kind `lead`, `name`, `main`, `prose`, `number` or `action`
 * @returns {Content}
 */
export function table(label, rows, keyOf, columns) {
  const head = ({ name, kind }) => h("th", { scope: "col", "data-kind": kind }, name);
  const cells = (row) => columns.map(({ name, cell, kind }) =>
    h("td", { "data-name": name, "data-kind": kind }, cell(row)));
  return h("table.table", { "aria-label": label },
    h("thead", h("tr", columns.map(head))),
    h("tbody", rows.map((row) => h("tr", { key: keyOf(row) }, cells(row)))));
}

/** @type {(label: string, control: Content, hint?: Content) => Content} */
export const field = (label, control, hint) =>
  h("div.field", h("label", h("span", label), control), hint && h("small", hint));

/** @type {(label: Content, props: object) => Content} */
export const checkbox = (label, props) =>
  h("label.check", h("input", { type: "checkbox", ...props }), h("span", label));

/** @type {(label: Content, props: object) => Content} */
export const radio = (label, props) => checkbox(label, { type: "radio", ...props });

/** @type {(props: object, options: [value: string, label: string][]) => Content} */
export const select = (props, options) =>
  h("select", props, options.map(([value, label]) => h("option", { value }, label)));

/** @type {(label: string, value: string, onChange: (text: string) => void) => Content} */
export const searchBox = (label, value, onChange) =>
  h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    ".value": value ?? "",
    oninput: ({ target }) => onChange(target.value),
  });

/**
 * Draws a copy button, if there is a clipboard. Browsers offer one only over HTTPS and on loopback.
 * @type {(label: string, text: () => string) => Content}
 */
export function copyButton(label, text) {
  async function copy({ currentTarget: button }) {
    const written = navigator.clipboard.writeText(text());
    button.dataset.said = await written.then(() => "Copied", () => "Not allowed");
    setTimeout(() => delete button.dataset.said, 1500);
  }
  return navigator.clipboard && h("button.copy", { type: "button", onclick: copy }, label);
}
