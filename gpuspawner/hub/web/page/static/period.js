// The period of a report: the last days, a calendar month or a range, all on the hub's clock.

import { h } from "./dom.js";
import { viewer } from "./hub.js";
import { choice } from "./parts.js";
import { count } from "./words.js";

const DAY = 86400e3;
const LAST_DAYS = [7, 30, 90, 365];

// Days are ISO texts. They are reckoned with as if in UTC, where all are equally long.
const iso = (time) => new Date(time).toISOString().slice(0, 10);
const isDay = (text) => /^[12]\d{3}-\d\d-\d\d$/.test(text) && Date.parse(text) < Infinity && iso(text) === text;
const plus = (day, days) => iso(Date.parse(day) + days * DAY);
const nextMonth = (month) => plus(`${month}-01`, 31).slice(0, 7);
const format = (options) => new Intl.DateTimeFormat(undefined, { ...options, timeZone: "UTC" });
const dayFormat = format({ month: "short", day: "numeric" });
const monthFormat = format({ month: "long", year: "numeric" });
const today = () => new Date().toLocaleDateString("sv", { timeZone: viewer.timezone }); // which writes ISO

export const dayName = (day) => dayFormat.format(new Date(day));
export const monthName = (month) => monthFormat.format(new Date(`${month}-01`));

/** One of {days}, {month} and {since, until}, from the page's address. */
export function periodIn(address) {
  const { days, month, since, until } = Object.fromEntries(address);
  if (isDay(`${month}-01`)) return { month };
  if (isDay(since) && isDay(until) && since <= until) return { since, until };
  return { days: LAST_DAYS.includes(Number(days)) ? Number(days) : 30 };
}

/** Its first and last day. */
export function rangeOf({ days, month, since, until }) {
  if (month) return { since: `${month}-01`, until: plus(`${nextMonth(month)}-01`, -1) };
  return days ? { since: plus(today(), 1 - days), until: today() } : { since, until };
}

export function unitOf(period) {
  const { since, until } = rangeOf(period);
  const days = (Date.parse(until) - Date.parse(since)) / DAY;
  return days > 800 ? "month" : days > 100 ? "week" : "day";
}

/** Each day, week or month of the period up to today, as the hub names it. */
export function stepsOf(period, unit) {
  const { since, until } = rangeOf(period);
  const monday = plus(since, -((new Date(since).getUTCDay() + 6) % 7));
  const [first, next] = {
    day: [since, (day) => plus(day, 1)],
    week: [monday, (day) => plus(day, 7)],
    month: [since.slice(0, 7), nextMonth],
  }[unit];
  const [steps, last] = [[], [until, today()].sort()[0]];
  for (let step = first; step <= last; step = next(step)) steps.push(step);
  return steps;
}

/** Offers each month since `firstDay`, the ledger's first. */
export function periodPicker(period, firstDay, choose) {
  const range = rangeOf(period);
  const months = new Set([...stepsOf({ since: firstDay ?? today(), until: today() }, "month"), period.month]);
  const options = [
    ...LAST_DAYS.map((days) => [`days=${days}`, `Last ${count(days, "day")}`]),
    ["range", "From and to…"],
    ...[...months].filter(Boolean).sort().reverse().map((month) => [`month=${month}`, monthName(month)]),
  ];
  const picked = (value) => choose(value === "range" ? range : periodIn(new URLSearchParams(value)));
  const date = (name, label) => {
    const attrs = { type: "date", name, value: range[name], min: "1970-01-01", max: "2999-12-31", required: true };
    return h("label.gpu-inline", label, h("input.form-control.form-control-sm", attrs));
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const [since, until] = [...new FormData(event.target).values()].sort();
    choose({ since, until });
  };
  return [
    choice("Period", options, period.since ? "range" : String(new URLSearchParams(period)), picked),
    period.since &&
      h(
        "form.gpu-aside",
        { key: `${range.since}/${range.until}`, onsubmit },
        date("since", "From"),
        date("until", "To"),
        h("button.btn.btn-sm.gpu-plain", "Show"),
      ),
  ];
}
