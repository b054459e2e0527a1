// The Usage tab: hours and costs over time, and by user, group and GPU type. The address keeps what is chosen.

import { attempt } from "./acting.js";
import { chart, legend } from "./chart.js";
import { demand } from "./demand.js";
import { h, redraw } from "./dom.js";
import { hoursTable, totals } from "./hours.js";
import { download, follow, read, viewer } from "./hub.js";
import { button, choice, empty, pager, pill, quiet, section } from "./parts.js";
import { dayName, monthName, periodIn, periodPicker, rangeOf, stepsOf, unitOf } from "./period.js";
import { sum } from "./words.js";

const BREAKDOWNS = [
  viewer.oversees && { by: "group", column: "group", title: "Group", withShares: true },
  viewer.oversees && { by: "user", column: "user", title: "User" },
  { by: "type", column: "gpu_type", title: "GPU type", withShares: viewer.oversees },
].filter(Boolean);
const DEMAND = { by: "week,type", report: "demand" };

function labelled(row, unit) {
  const tick = unit === "month" ? monthName(row.month) : dayName(row[unit]);
  return { ...row, tick, label: unit === "week" ? `Week of ${tick}` : tick };
}

function overTime(all, period) {
  const unit = unitOf(period);
  const rows = all.rows.map((row) => labelled(row, unit));
  const column = (step) => {
    const its = rows.filter((row) => row[unit] === step); // two, where the currency changed
    const total = (key) => [key, sum(its, (row) => row[key])];
    const figures = Object.fromEntries(["gpu_hours", "measured_hours", "used_hours"].map(total));
    return labelled({ ...figures, [unit]: step }, unit);
  };
  const title = unit[0].toUpperCase() + unit.slice(1);
  return [
    h(".gpu-legend", legend(), quiet(`GPU-hours a ${unit}`)),
    chart(stepsOf(period, unit).map(column)),
    h(
      "details",
      h("summary.gpu-quiet", "As a table"),
      hoursTable(title, (row) => row.label, [...rows].reverse(), all),
    ),
  ];
}

export function start(root) {
  const address = new URLSearchParams(location.search);
  // A leader starts with their group alone, so that its total is the one that the admin sees.
  let asked = { period: periodIn(address), group: address.get("group") ?? viewer.leads[0] ?? "" };
  let data;
  const pages = BREAKDOWNS.map(() => pager(10, show));
  const query = ({ period, group }, more) => ({ ...rangeOf(period), ...(group && { group }), ...more });
  const csv = (label, more) =>
    button("CSV", label, () => attempt(() => download("usage", { ...query(data, more), format: "csv" })));

  function choose(changes) {
    asked = { ...asked, ...changes };
    const group = (asked.group || viewer.leads.length > 0) && { group: asked.group };
    history.replaceState(null, "", `?${new URLSearchParams({ ...asked.period, ...group })}`);
    reload();
    show();
  }

  function groupPicker() {
    const charged = viewer.seesAll ? data.groups : viewer.leads;
    const names = [...new Set([...charged, asked.group])].filter(Boolean).sort();
    const all = ["", viewer.seesAll ? "All groups" : "All that you can see"];
    const options = [all, ...names.map((name) => [name, name])];
    return names.length > 0 && choice("Group", options, asked.group, (group) => choose({ group }));
  }

  function breakdown({ by, column, title, withShares }, index) {
    const report = data.parts[index];
    const label = (row) => [
      row[column] ?? h("span.gpu-quiet", "none"),
      row.deleted && [" ", pill("deleted", "secondary")],
    ];
    const most = Math.max(1e-9, report.rows[0]?.gpu_hours ?? 0);
    return section(
      `By ${title.replace(/^[A-Z][a-z]/, (start) => start.toLowerCase())}`,
      csv(`CSV by ${by}`, { by }),
      hoursTable(title, label, pages[index].of(report.rows), report, { most, withShares }),
      pages[index].rest(report.rows, by),
    );
  }

  function show() {
    const { all, period, group } = data;
    const whose = viewer.seesAll ? "Everyone’s" : viewer.oversees ? "Your people’s" : "Your";
    const [unit, any] = [unitOf(period), all.rows.length > 0];
    redraw(
      root,
      h(
        ".gpu-aside.gpu-filters",
        periodPicker(asked.period, all.first_day, (period) => choose({ period })),
        groupPicker(),
        quiet(`${all.period}, ${all.timezone.replaceAll("_", " ")} time`),
      ),
      section(
        group ? `GPU-hours charged to ${group}` : `${whose} GPU-hours`,
        csv(`CSV by ${unit}`, { by: unit }),
        any ? [totals(all), overTime(all, period)] : empty("No GPU was held in this time."),
      ),
      any && BREAKDOWNS.map(breakdown),
      data.demand && demand(data.demand, csv("CSV of demand", DEMAND)),
    );
  }

  async function load() {
    const [wanted, began, answers] = [asked, performance.now(), []];
    for (const by of [unitOf(wanted.period), ...BREAKDOWNS.map((each) => each.by)])
      answers.push(await read("usage", query(wanted, { by })));
    const [all, ...parts] = answers;
    const byGroup = viewer.seesAll && (await read("usage", query({ period: wanted.period }, { by: "group" })));
    return {
      ...wanted,
      all,
      parts,
      groups: byGroup ? byGroup.rows.map((row) => row.group) : [],
      demand: viewer.seesAll && !wanted.group && (await read("usage", query(wanted, DEMAND))),
      // A long period of a large ledger is slow to add up, so it is asked for less often.
      refresh_seconds: Math.max(15, (performance.now() - began) / 20),
    };
  }
  const reload = follow(load, (fresh) => ((data = fresh), show()), 15);
}
