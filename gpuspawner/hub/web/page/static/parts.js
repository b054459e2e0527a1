// Pieces that several views use.

import { h } from "./dom.js";
import { count, localTimes, number } from "./words.js";

export const STATES = {
  busy: "Busy",
  idle: "Idle",
  held: "Held, use unknown",
  tenant: "Other tenant",
  divided: "In shares",
  reserved: "Set aside",
  booked: "Kept for a reservation",
  maintenance: "Kept for maintenance",
  free: "Free",
  unknown: "Perhaps free",
  closed: "Closed",
  unhealthy: "Unhealthy",
};

export const cell = (state) => h(`i.gpu-cell.is-${state}`, { "aria-hidden": "true" });
export const stateOf = (row) => (row.state === "busy" || row.state === "idle" ? row.state : "held");
export const stateLabel = (state) =>
  h("span.gpu-state", cell(state), state === "held" ? "Use unknown" : STATES[state]);
export const pill = (text, tone) =>
  h("span.badge", { class: `bg-${tone}-subtle text-${tone}-emphasis` }, text);
export const empty = (text) => h("p.gpu-empty", text);
export const detail = (text) => text && h("span.gpu-detail", text);
export const quiet = (...text) => h("p.gpu-quiet", text);

/** For a job, or a row of the queue, whose GPUs may be taken back. */
export const markOf = (row) => (row?.preemptible ? "Preemptible" : row?.borrowed ? "Borrowed" : null);
export const mark = (row) => markOf(row) && [" ", pill(markOf(row), "info")];
export const terms = (row) => detail(localTimes(row?.terms));

/** `rows` are [name, text]. Those with no text are left out. */
export const facts = (rows) =>
  h(
    "dl.gpu-facts",
    rows.map(([name, text]) => text && [h("dt", name), h("dd", text)]),
  );

/** The top of a dialog. */
export const heading = (title, close) =>
  h(
    ".gpu-card-top",
    h("h2", title),
    h("button.btn-close", { type: "button", "aria-label": "Close", onclick: close }),
  );

export function section(title, aside, ...body) {
  return h(
    "section.gpu-section",
    { key: title, "aria-label": title },
    h(".gpu-heading", h("h2", title), aside && h(".gpu-aside", aside)),
    body,
  );
}

/** A bar that only illustrates: the figure beside it says the same. `share` may be a list of [share, tone]. */
export function bar(share, tone = "") {
  const part = ([share, tone]) =>
    h("span", { class: tone, style: `width:${Math.min(100, Math.max(0, 100 * (share || 0))).toFixed(1)}%` });
  return h("span.gpu-bar", { "aria-hidden": "true" }, (Array.isArray(share) ? share : [[share, tone]]).map(part));
}

export const gauge = (label, text, share, tone) =>
  h(".gpu-gauge", h("span.gpu-quiet", label), h("span.gpu-figure", text), bar(share, tone));

export const figure = (value, label, note) =>
  h(".gpu-stat", h("span.gpu-stat-value", value), h("span", label), note && h("span.gpu-quiet", note));

export function button(text, label, onclick, tone = "gpu-plain") {
  return h(
    "button.btn.btn-sm",
    { type: "button", class: tone, "aria-label": label, onclick, key: text },
    text,
  );
}

/** `columns` are [heading, row => content, class]. On a narrow screen each row becomes a small card.
 *  What `below(row)` returns, if anything, gets the whole width under that row. */
export function table(columns, rows, keyOf, below) {
  const shown = columns.filter(Boolean);
  const heading = ([text, , kind]) =>
    h("th", { scope: "col", class: kind }, text || h("span.visually-hidden", "Actions"));
  const line = (row) =>
    shown.map(([text, content, kind]) => h("td", { class: kind, "data-label": text }, content(row)));
  const under = (row, content) =>
    content && h("tr.gpu-below", { key: `below ${keyOf(row)}` }, h("td", { colspan: shown.length }, content));
  return h(
    "table.table.gpu-table",
    h("thead", h("tr", shown.map(heading))),
    h(
      "tbody",
      rows.map((row) => [h("tr", { key: keyOf?.(row) }, line(row)), under(row, below?.(row))]),
    ),
  );
}

/** Shows a long list a part at a time. */
export function pager(step, changed) {
  let most = step;
  const more = () => ((most += 4 * step), changed());
  return {
    of: (rows) => rows.slice(0, most),
    rest: (rows, noun) =>
      rows.length > most &&
      h(
        "p.gpu-more.gpu-quiet",
        `${number(most)} of ${count(rows.length, noun)}`,
        button("Show more", `Show more ${noun}s`, more),
      ),
  };
}

export function choice(label, options, current, onchange) {
  const option = ([value, text]) => h("option", { value, key: value, selected: value === current }, text);
  const attrs = { "aria-label": label, onchange: (event) => onchange(event.target.value) };
  return h("select.form-select.form-select-sm", attrs, options.map(option));
}
