// The periods and days of a spend report. Its days are those of UTC, whatever the user's time zone.

const DAY_MS = 86_400_000;
const dayFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone: "UTC" });

const lastDays = (count) => ({
  label: `Last ${count} days`,
  range: (now) => ({ since: now - (count - 1) * DAY_MS, until: now }),
});

function startOfMonth(time, monthsBack = 0) {
  const date = new Date(time);
  return Date.UTC(date.getUTCFullYear(), date.getUTCMonth() - monthsBack);
}

/** @type {Map<string, {label: string, range: (now: number) => {since: number, until: number}}>} */
export const PERIODS = new Map(Object.entries({
  "7d": lastDays(7),
  "30d": lastDays(30),
  "90d": lastDays(90),
  "365d": lastDays(365),
  month: { label: "This month", range: (now) => ({ since: startOfMonth(now), until: now }) },
  "last-month": {
    label: "Last month",
    range: (now) => ({ since: startOfMonth(now, 1), until: startOfMonth(now) - 1 }),
  },
}));

/**
 * Formats a day such as `2027-01-31` for people.
 * @type {(day: string) => string}
 */
export const dayName = (day) => dayFormat.format(Date.parse(day));

/**
 * Lists every day of a report.
 * @type {(report: {firstDay: string, lastDay: string}) => string[]}
 */
export function daysOf({ firstDay, lastDay }) {
  const start = Date.parse(firstDay);
  const length = (Date.parse(lastDay) - start) / DAY_MS + 1;
  return Array.from({ length }, (_, index) =>
    new Date(start + index * DAY_MS).toISOString().slice(0, 10));
}
