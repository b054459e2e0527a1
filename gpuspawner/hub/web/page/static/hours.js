// A report's figures: its totals, and its rows as a table.

import { stack, used } from "./chart.js";
import { h } from "./dom.js";
import { viewer } from "./hub.js";
import { figure, table } from "./parts.js";
import { hours, money, number, percent, usedShare } from "./words.js";

const lends = (all) => all.borrowed_hours > 0 || all.taken_back > 0 || all.lent_hours > 0;
const hasCost = (report) => report.columns.includes("cost");

/** `rows` are those of `report` to show. With `most`, each gets a bar on that scale. */
export function hoursTable(name, label, rows, report, { most, withShares } = {}) {
  const numeric = (title, text) => [title, text, "gpu-number"];
  const columns = [
    [name, label],
    most && ["Held and used", (row) => stack(row, most, "width"), "gpu-lengths"],
    numeric("Held", (row) => hours(row.gpu_hours)),
    numeric("Used", used),
    numeric("Share used", usedShare),
    withShares && numeric("Of capacity", (row) => percent(row.capacity_share)),
    withShares && lends(report) && numeric("Lent", (row) => hours(row.lent_hours ?? 0)),
    lends(report) && numeric("Borrowed", (row) => hours(row.borrowed_hours)),
    lends(report) && numeric("Taken back", (row) => number(row.taken_back)),
    hasCost(report) && numeric("Cost", (row) => money(row.cost, row.currency)),
  ];
  const element = table(columns, rows);
  // With more columns it no longer fits a phone, where it is then laid out as other tables are.
  if (columns.filter(Boolean).length <= 5) element.attrs.class += " is-slim";
  return element;
}

function cost(all) {
  if (all.cost === null) return figure("?", "cost", "in several currencies; see the tables");
  return figure(money(all.cost), all.currency ?? "cost", "for the hours held");
}

export function totals(all) {
  const measured = all.measured_hours > 0;
  const share = viewer.oversees && all.capacity_share !== null && `, ${percent(all.capacity_share)} of capacity`;
  return h(
    ".gpu-stats.gpu-totals",
    hasCost(all) && cost(all),
    figure(hours(all.gpu_hours), "held", `GPU-hours${share || ""}`),
    figure(
      measured ? hours(all.used_hours) : "?",
      "used",
      measured ? `${usedShare(all)} of what was measured` : "nothing was measured",
    ),
    figure(
      measured ? hours(all.measured_hours - all.used_hours) : "?",
      "idle",
      `and ${hours(all.gpu_hours - all.measured_hours)} not measured`,
    ),
    viewer.oversees && figure(hours(all.reclaimable_hours), "reclaimable", "had idle servers been stopped"),
    lends(all) &&
      figure(hours(all.borrowed_hours), "borrowed", `${hours(all.preemptible_hours)} of them preemptible`),
    lends(all) && figure(number(all.taken_back), "taken back", "servers and jobs"),
  );
}
