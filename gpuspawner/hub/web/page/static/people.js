// The admin's two tables: who waits, and who holds.

import { moveButtons, removeButton, stopButton } from "./acting.js";
import { h } from "./dom.js";
import { viewer } from "./hub.js";
import { bar, detail, empty, mark, pill, section, stateLabel, stateOf, table, terms } from "./parts.js";
import { count, gpus, localTimes, memory, number, since, theirWarning, until, workOf } from "./words.js";

const who = (row, box, groups) =>
  h("label.gpu-check", box, h("span", h("strong", row.user), detail(workOf(row)), detail(groups.join(", "))));
const keyOf = (row) => row.id;
const use = (row) =>
  row.utilisation == null
    ? "unknown"
    : h("span.gpu-inline", bar(row.utilisation / 100), `${number(row.utilisation, 0)}%`);
const idleFor = (row) => `${row.state === "idle" ? "" : "nothing has run "}for ${since(row.idle_since)}`;
const cause = (row) => theirWarning(row).replace(/^.*?, because/, "Warned, because");

/** How many of the requests in line the viewer may not see. */
export const othersWaiting = (data) =>
  data.length - data.waiting.filter((row) => row.code !== "restoring_queue" || row.place).length;

/** Here and below, `groupsOf(row)` gives the groups for which a search has found the row. */
export function queue(data, rows, pages, choose, groupsOf) {
  const { box, toolbar } = choose(rows.filter((row) => row.can_stop));
  const order = new Map(data.waiting.map((row, index) => [row, index + 1]));
  const columns = [
    viewer.seesAll && ["Order", (row) => (row.place ? order.get(row) : "kept")],
    ["User", (row) => who(row, box(row), groupsOf(row))],
    [
      "Wants",
      (row) => [
        gpus(row),
        row.switch && [" ", pill("Switch", "info"), detail("Its server runs on until then.")],
        detail(localTimes([row.reason, row.hold?.replace("for you", "for it")].filter(Boolean).join(" "))),
      ],
      "gpu-wide",
    ],
    ["Waited", (row) => since(row.since)],
    ["Estimate", (row) => [row.estimate.text, row.place && detail(`number ${row.place} for its GPUs`)]],
    [
      "",
      (row) =>
        h(".gpu-buttons", viewer.manages && row.place && moveButtons(row), row.can_stop && removeButton(row)),
    ],
  ];
  const others = othersWaiting(data);
  const nobody = others > 0 ? "Nobody whom your role covers is waiting." : "Nobody is waiting.";
  return section(
    "Queue",
    others > 0 && h("span.gpu-quiet", `${count(others, "request")} from other users`),
    rows.length
      ? [
          toolbar((chosen) => [viewer.manages && moveButtons(chosen), removeButton(chosen)]),
          table(columns, pages.of(rows), keyOf),
          pages.rest(rows, "request"),
        ]
      : empty(data.waiting.length ? "No request matches." : nobody),
  );
}

export function holders(data, rows, pages, choose, groupsOf) {
  const rank = (row) => ["idle", "held", "busy"].indexOf(stateOf(row));
  const sorted = [...rows].sort(
    (a, b) => rank(a) - rank(b) || b.units - a.units || (a.since + a.id < b.since + b.id ? -1 : 1),
  );
  const { box, toolbar } = choose(sorted.filter((row) => row.can_stop));
  const nobody = viewer.seesAll ? "Nobody holds a GPU." : "Nobody whom your role covers holds a GPU.";
  const columns = [
    ["User", (row) => who(row, box(row), groupsOf(row))],
    ["GPUs", (row) => [gpus(row), mark(row), detail(row.node), !row.warning && terms(row)]],
    ["State", (row) => [stateLabel(stateOf(row)), row.idle_since && detail(idleFor(row))]],
    ["Utilisation", use],
    ["Memory", memory],
    ["Held for", (row) => since(row.since)],
    [
      "Stops in",
      (row) =>
        row.stops_at
          ? [until(row.stops_at), row.warning && h("span.gpu-detail.gpu-warned", cause(row))]
          : ["no limit", row.would_stop_at && detail("would be reclaimed")],
    ],
    ["", (row) => h(".gpu-buttons", row.can_stop && stopButton(row))],
  ];
  return section(
    "Holders",
    rows.length > 1 && h("span.gpu-quiet", "Idle ones first"),
    rows.length
      ? [toolbar(stopButton), table(columns, pages.of(sorted), keyOf), pages.rest(sorted, "holder")]
      : empty(data.running.length ? "No holder matches." : nobody),
  );
}
