// Formats numbers, times and names for display.

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const TOKEN_KINDS = [
  "inputTokens",
  "outputTokens",
  "cacheReadInputTokens",
  "cacheCreationInputTokens",
];

const numberFormat = new Intl.NumberFormat("en");
const compactFormat = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumFractionDigits: 1,
});
const dollarFormat = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const alternativesFormat = new Intl.ListFormat("en", { type: "disjunction" });
const dateFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const clockFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** The name of the time zone in which times are shown. */
export const { timeZone } = dateFormat.resolvedOptions();

/** @type {(value: number) => string} */
export const number = (value) => numberFormat.format(value);

/** @type {(value: number) => string} */
export const compactNumber = (value) => compactFormat.format(value);

/** @type {(count: number, noun: string) => string} */
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(names: string[]) => string} */
export const alternatives = (names) => alternativesFormat.format(names);

/** @type {(time: number) => string} */
export const date = (time) => dateFormat.format(time);

/** @type {(time: number) => string} */
export const clock = (time) => clockFormat.format(time);

/** @type {(time: number) => string} */
export const dateTime = (time) => `${date(time)}, ${clock(time)}`;

/** @type {(milliseconds: number) => string} */
export function duration(milliseconds) {
  const span = Math.max(0, milliseconds);
  const twoUnits = (large, largeName, small, smallName) => {
    const rest = Math.floor((span % large) / small);
    return `${Math.floor(span / large)}${largeName}${rest > 0 ? ` ${rest}${smallName}` : ""}`;
  };
  if (span < SECOND) return `${Math.round(span)}ms`;
  if (span < 10 * SECOND) return `${Math.floor(span / 100) / 10}s`;
  if (span < MINUTE) return `${Math.floor(span / SECOND)}s`;
  if (span < HOUR) return twoUnits(MINUTE, "m", SECOND, "s");
  return span < DAY ? twoUnits(HOUR, "h", MINUTE, "m") : twoUnits(DAY, "d", HOUR, "h");
}

/** @type {(time: number) => string} */
export function ago(time) {
  const span = Date.now() - time;
  if (span < MINUTE) return "just now";
  if (span < HOUR) return `${Math.floor(span / MINUTE)} min ago`;
  return span < DAY ? `${Math.floor(span / HOUR)} h ago` : date(time);
}

/** @type {(time: number) => string} */
export function until(time) {
  const span = time - Date.now();
  if (span < SECOND) return "now";
  const unit = span < MINUTE ? SECOND : MINUTE;
  return `in ${duration(Math.floor(span / unit) * unit)}`;
}

/** @type {(amount: number) => string} */
export const dollars = (amount) =>
  amount > 0 && amount < 0.005 ? "<$0.01" : dollarFormat.format(amount);

/**
 * Formats a cost. An unknown cost is never shown as a number, and one that may grow ends with "+".
 * @param {{costUsd?: number | null, complete: boolean} | null | undefined} usage
 * @returns {string}
 */
export function cost(usage) {
  if (!usage) return "–";
  if (typeof usage.costUsd !== "number") return "unknown";
  return dollars(usage.costUsd) + (usage.complete ? "" : "+");
}

/** @type {(usage: Record<string, number>) => number} */
export const tokens = (usage) => TOKEN_KINDS.reduce((sum, kind) => sum + (usage[kind] ?? 0), 0);

/**
 * Returns the last two parts of a repository's URL, such as `acme/app`.
 * @type {(address: string) => string}
 */
export const repository = (url) =>
  url.replace(/(\.git)?\/*$/, "").split(/[/:]/).slice(-2).join("/");

/**
 * Turns an API message, which is lower case and has no full stop, into a sentence.
 * @type {(message: string) => string}
 */
export const sentence = (message) =>
  message.replace(/^[a-z]+\b(?![_.-])/, (word) => word[0].toUpperCase() + word.slice(1))
    .replace(/[\w`)]$/, "$&.");

/**
 * Escapes control and bidirectional characters, which could hide or reorder code.
 * @type {(text: string) => string}
 */
export const escapeControls = (text) =>
  text.replace(/[\0-\x08\x0a-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g, (character) => {
    return `‹U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}›`;
  });

/**
 * Names a visit to a node, such as "item [3], round 2". Items count from 0, as in the log.
 * @param {{rounds: number[], item: number[], attempt?: number}} visit
 * @returns {string}
 */
export function visitName({ rounds, item, attempt }) {
  const parts = [
    item.length > 0 && `item [${item.join(", ")}]`,
    rounds.length > 0 && `round ${rounds.join(".")}`,
    attempt > 1 && `attempt ${attempt}`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** @type {(base64: string) => Uint8Array} */
export function decodeBase64(base64) {
  const binary = atob(base64);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

/** @type {(policy: {mode: string, allowed: string[]}) => string} */
export function networkPolicy({ mode, allowed }) {
  if (mode === "open") return "Nodes may reach any public host.";
  if (allowed.length === 0) return "Nodes may reach no host, apart from their models.";
  return `Nodes may reach their models, and ${allowed.join(", ")}.`;
}
