// "Do we need more GPUs?" For each type and week: what there was, what was held and used, and who waited.

import { legend, stack, used } from "./chart.js";
import { h } from "./dom.js";
import { empty, quiet, section, table } from "./parts.js";
import { dayName } from "./period.js";
import { hours, percent, sum, usedShare } from "./words.js";

const SUMS = ["gpu_hours", "measured_hours", "used_hours", "waited_hours", "waited_gpu_hours"];

/** Waiting is set against idle time, since GPUs that are held but idle can be had without buying any. */
function finding(rows) {
  const all = Object.fromEntries(SUMS.map((key) => [key, sum(rows, (row) => row[key])]));
  if (!all.waited_hours) return "Nobody waited for these.";
  const waited = `Requests waited ${hours(all.waited_hours)} hours for these (${hours(all.waited_gpu_hours)} GPU-hours)`;
  if (!all.measured_hours) return `${waited}. Their use was not measured.`;
  const idle = all.measured_hours - all.used_hours;
  return `${waited}, ${idle >= all.waited_gpu_hours ? "but" : "and"} ${hours(idle)} GPU-hours were held idle.`;
}

function weeks(type, rows) {
  const most = Math.max(1e-9, ...rows.flatMap((row) => [row.capacity_hours, row.gpu_hours]));
  const columns = [
    ["Week of", (row) => dayName(row.week)],
    ["Held and used", (row) => stack(row, most, "width"), "gpu-lengths"],
    ["Capacity", (row) => (row.capacity_hours ? hours(row.capacity_hours) : "unknown"), "gpu-number"],
    ["Held", (row) => hours(row.gpu_hours), "gpu-number"],
    ["Of capacity", (row) => percent(row.capacity_share), "gpu-number"],
    ["Used", used, "gpu-number"],
    ["Share used", usedShare, "gpu-number"],
    ["Hours waited", (row) => hours(row.waited_hours), "gpu-number"],
  ];
  return h(
    ".gpu-demand",
    { key: type, role: "group", "aria-label": type },
    h("h3", type),
    quiet(finding(rows)),
    table(columns, [...rows].reverse()),
  );
}

/** `report` is by week and type. The types that were waited for longest come first. */
export function demand(report, aside) {
  const rowsOf = (type) => report.rows.filter((row) => row.gpu_type === type);
  const waited = (type) => sum(rowsOf(type), (row) => row.waited_hours);
  const types = [...new Set(report.rows.map((row) => row.gpu_type))].sort().sort((a, b) => waited(b) - waited(a));
  return section(
    "Do we need more GPUs?",
    aside,
    types.length
      ? [
          h(".gpu-legend", legend(), quiet("In GPU-hours. Waiting for one’s own limit does not count.")),
          types.map((type) => weeks(type, rowsOf(type))),
        ]
      : empty("Nothing is known of this time."),
  );
}
