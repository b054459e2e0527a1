// The view of admins and group leaders: the map, who holds and who waits, problems and the policy.

import { dialog, moveButtons, removeButton, stopButton } from "./acting.js";
import { h, redraw } from "./dom.js";
import { follow, read, viewer } from "./hub.js";
import { blocksOf, cells, map, nameOf, tally } from "./map.js";
import { STATES, bar, cell, figure, pager, quiet, section, stateLabel, stateOf, table } from "./parts.js";
import { count, gpus, memory, moment, number, since, sum, until, whose } from "./words.js";

const who = (row) => [h("strong", row.user), row.server && h("span.gpu-quiet", ` / ${row.server}`)];
const keyOf = (row) => row.id ?? JSON.stringify([row.user, row.server]);
const detail = (text) => text && h("span.gpu-detail", text);
const use = (row) => (row.utilisation == null ? "unknown" : h("span.gpu-inline", bar(row.utilisation / 100), `${number(row.utilisation, 0)}%`));

function summary(data) {
  const counts = Object.fromEntries(tally(data.nodes));
  const of = (...states) => sum(states, (state) => counts[state]);
  const oldest = data.waiting.map((row) => row.since).sort()[0];
  const idle = data.running.filter((row) => row.state === "idle");
  const measured = data.running.some((row) => stateOf(row) !== "held") || !data.running.length;
  return h(
    ".gpu-stats",
    figure(of("unknown") ? "?" : number(of("free")), "free", `of ${number(of(...Object.keys(STATES)))} on ${count(data.nodes.length, "node")}`),
    figure(number(sum(data.running, (row) => row.units)), "held", `by ${count(new Set(data.running.map((row) => row.user)).size, "user")}`),
    figure(measured ? number(sum(idle, (row) => row.units)) : "?", "held but idle", measured ? `on ${count(idle.length, "server")}` : "use is not measured"),
    figure(number(data.waiting.length), "waiting", oldest ? `the longest for ${since(oldest)}` : "nobody is in line"),
  );
}

function problems(data, pages) {
  const all = [
    ...(data.problems ?? []).map((text) => ({ text })),
    ...data.nodes.flatMap((node) => node.problems.map((text) => ({ node: node.name, text }))),
  ];
  const item = ({ node, text }) => h("li", node && h("strong", `${node}: `), text);
  return all.length > 0 && section("Problems", null, h(".alert.alert-warning.gpu-problems", h("ul", pages.of(all).map(item)), pages.rest(all, "problem")));
}

function queue(data, rows, pages) {
  const order = new Map(data.waiting.map((row, index) => [row, index + 1]));
  const columns = [
    viewer.seesAll && ["Order", (row) => (row.place ? order.get(row) : "kept")],
    ["User", who],
    ["Wants", (row) => [gpus(row), detail([row.reason, row.hold].filter(Boolean).join(" "))], "gpu-wide"],
    ["Place for that type", (row) => row.place ?? "none"],
    ["Waited", (row) => since(row.since)],
    ["Estimate", (row) => row.estimate.text],
    ["", (row) => h(".gpu-buttons", viewer.manages && row.place && moveButtons(row), row.can_stop && removeButton(row))],
  ];
  const others = data.length - data.waiting.filter((row) => row.place).length;
  return section(
    "Queue",
    others > 0 && h("span.gpu-quiet", `and ${count(others, "request")} of other users`),
    rows.length ? [table(columns, pages.of(rows), keyOf), pages.rest(rows, "request")] : h("p.gpu-empty", data.waiting.length ? "No request matches." : "Nobody is waiting."),
  );
}

function holders(data, rows, pages) {
  const rank = (row) => ["idle", "held", "busy"].indexOf(stateOf(row));
  const sorted = [...rows].sort((a, b) => rank(a) - rank(b) || b.units - a.units || (a.since + a.id < b.since + b.id ? -1 : 1));
  const columns = [
    ["User", who],
    ["GPUs", (row) => [gpus(row), detail(row.node)]],
    ["State", (row) => [stateLabel(stateOf(row)), row.idle_since && detail(`for ${since(row.idle_since)}`)]],
    ["Utilisation", use],
    ["Memory", memory],
    ["Held for", (row) => since(row.since)],
    ["Stops in", (row) => (row.stops_at ? [until(row.stops_at), row.warning && h("span.gpu-detail", { title: row.warning }, "warned")] : ["no limit", row.would_stop_at && detail("would be reclaimed")])],
    ["", (row) => h(".gpu-buttons", row.can_stop && stopButton(row))],
  ];
  return section(
    "Holders",
    rows.length > 1 && h("span.gpu-quiet", "Idle ones first"),
    rows.length ? [table(columns, pages.of(sorted), keyOf), pages.rest(sorted, "holder")] : h("p.gpu-empty", data.running.length ? "No holder matches." : "Nobody holds a GPU."),
  );
}

function policy({ policy }) {
  if (!policy) return null;
  const state = !policy.loaded_at
    ? "None is in force, because it has mistakes; see Problems."
    : `In force since ${moment(policy.loaded_at)}${policy.is_current ? "." : ", because a newer one has mistakes; see Problems."}`;
  const facts = [["From", policy.origin], ...policy.facts].map(([name, text]) => [h("dt", name), h("dd", text)]);
  return section("Policy", null, h(".gpu-panel", h("p", { class: !policy.is_current && "text-danger-emphasis" }, state), h("dl.gpu-facts", facts)));
}

function actions(data, pages) {
  const verbs = { stop: ["stopped", ""], remove: ["took", " out of line"], front: ["moved", " to the front"], back: ["moved", " to the back"] };
  const item = (entry) =>
    h("li", h("strong", entry.by), ` ${verbs[entry.action][0]} ${whose(entry)}${verbs[entry.action][1]}`, entry.reason && `: “${entry.reason}”`, detail(moment(entry.at)));
  const body = data.actions?.length ? [h("ul.gpu-panel.gpu-journal", pages.of(data.actions).map(item)), pages.rest(data.actions, "action")] : h("p.gpu-empty", "None since the hub started.");
  return data.actions && section("Recent actions", null, body);
}

function nodeDetails(name, node, held, close) {
  const line = (block) => {
    const row = held.get(block.holder);
    const facts = row && [STATES[block.state], row.utilisation != null && `${number(row.utilisation, 0)}%`, row.memory_used_mib != null && memory(row), `held for ${since(row.since)}`];
    const text = h("span", nameOf(block, held), detail(facts ? facts.filter(Boolean).join(" · ") : block.pod && STATES.tenant));
    return h("li.gpu-block", { key: block.holder }, h("span.gpu-cells", cells(block)), text, row?.can_stop && stopButton(row));
  };
  return [
    h(".gpu-card-top", h("h2", name), h("button.btn-close", { type: "button", "aria-label": "Close", onclick: close })),
    node ? node.gpus.map((row) => [h("h3", row.type), h("ul", row.blocks.map(line))]) : quiet("This node has left the cluster."),
    node && [...node.problems, ...node.notes].map((text) => h("p.alert.alert-warning", text)),
  ];
}

export function start(root) {
  let data, held, opened;
  let search = "";
  let only = null;
  const pages = { problems: pager(4, show), queue: pager(10, show), holders: pager(15, show), actions: pager(5, show) };

  function open(name) {
    opened = { name, box: dialog(`Node ${name}`, () => (opened = null)) };
    showNode();
    opened.box.showModal();
  }
  function showNode() {
    const { name, box } = opened;
    redraw(box, nodeDetails(name, data.nodes.find((node) => node.name === name), held, () => box.close()));
  }

  function show() {
    const has = (...texts) => texts.some((text) => text?.toLowerCase().includes(search));
    const matches = (row) => has(row.user, row.server, row.node, row.gpu_type);
    const fits = (node) =>
      (!only || blocksOf(node).some((block) => block.state === only)) &&
      (has(node.name, node.group) || blocksOf(node).some((block) => has(block.pod) || (block.holder && matches(held.get(block.holder)))));
    const nodes = data.nodes.filter(fits);
    const states = new Map(tally(data.nodes));
    if (only && !states.has(only)) states.set(only, 0);
    const chip = ([state, n]) => {
      const attrs = { key: state, type: "button", "aria-pressed": String(state === only), onclick: () => ((only = state === only ? null : state), show()) };
      return h("button.gpu-chip", attrs, cell(state), `${STATES[state]} `, h("strong", number(n)));
    };
    const oninput = (event) => ((search = event.target.value.trim().toLowerCase()), show());
    const finder = h("input.form-control.form-control-sm", { type: "search", placeholder: "Find a user, node or GPU type", "aria-label": "Find a user, node or GPU type", oninput });
    const nothing = data.nodes.length ? "No node matches." : data.knows_nodes ? "The cluster has no GPU node just now." : "The hub may not list nodes, so there is no map.";
    redraw(
      root,
      data.doubt && h("p.alert.alert-warning", data.doubt),
      !viewer.seesAll && quiet("You see the people whom your role covers. Other people’s GPUs show only as held."),
      summary(data),
      problems(data, pages.problems),
      section(
        "Map",
        finder,
        h(".gpu-chips", { role: "group", "aria-label": "Show only" }, [...states].map(chip), h("span.gpu-quiet", "A square is a GPU, or a slice or share of one.")),
        nodes.length ? map(nodes, held, open) : h("p.gpu-empty", nothing),
      ),
      queue(data, data.waiting.filter(matches), pages.queue),
      holders(data, data.running.filter((row) => matches(row) && (!only || stateOf(row) === only)), pages.holders),
      h(".gpu-columns", policy(data), actions(data, pages.actions)),
    );
    if (opened) showNode();
  }

  follow(
    () => read("cluster"),
    (fresh) => {
      data = fresh;
      held = new Map(data.running.map((row) => [row.id, row]));
      show();
    },
  );
}
