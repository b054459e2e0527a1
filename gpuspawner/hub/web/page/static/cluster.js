// The view of admins and group leaders: the map, who holds and who waits, problems and the policy.

import { dialog, stopButton } from "./acting.js";
import { callOffButton, planMaintenance } from "./booking.js";
import { chooser } from "./choosing.js";
import { h, redraw } from "./dom.js";
import { follow, read, viewer } from "./hub.js";
import { lostNodes, putBackButtons } from "./incidents.js";
import { blocksOf, cells, maintenanceText, map, nameOf, tally } from "./map.js";
import {
  STATES,
  button,
  cell,
  detail,
  empty,
  facts,
  figure,
  heading,
  mark,
  markOf,
  pager,
  quiet,
  section,
  stateOf,
  terms,
} from "./parts.js";
import { holders, othersWaiting, queue } from "./people.js";
import { grants, guarantees } from "./promises.js";
import { count, localTimes, memory, moment, number, since, sum, theirWarning, workOf } from "./words.js";

const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

function summary(data) {
  const counts = Object.fromEntries(tally(data.nodes));
  const of = (...states) => sum(states, (state) => counts[state]);
  const oldest = data.waiting.map((row) => row.since).sort()[0];
  const idle = data.running.filter((row) => row.state === "idle");
  const measured = data.running.some((row) => stateOf(row) !== "held") || !data.running.length;
  const users = (rows) => count(new Set(rows.map((row) => row.user)).size, "user");
  const unseen = data.nodes.flatMap(blocksOf).filter((block) => block.state === "held" && !block.holder);
  const [own, theirs] = [data.running, viewer.seesAll ? [] : unseen].map((all) => sum(all, (one) => one.units));
  const others = othersWaiting(data);
  const line = oldest ? `the longest for ${since(oldest)}` : "nobody is in line";
  return h(
    ".gpu-stats",
    figure(
      of("unknown") ? "?" : number(of("free")),
      "free",
      `of ${number(of(...Object.keys(STATES)) - of("divided"))} on ${count(data.nodes.length, "node")}`,
    ),
    figure(
      number(own + theirs),
      "held",
      theirs ? `${number(theirs)} by other users` : `by ${users(data.running)}`,
    ),
    figure(
      measured ? number(sum(idle, (row) => row.units)) : "?",
      "held but idle",
      measured ? `by ${users(idle)}${theirs ? " of yours" : ""}` : "use is not measured",
    ),
    figure(
      number(data.waiting.length + others),
      "waiting",
      others > 0 ? `${number(others)} from other users` : line,
    ),
  );
}

function problems(data, pages) {
  const all = [
    ...(data.problems ?? []).map((text) => ({ text })),
    ...data.nodes.flatMap((node) => node.problems.map((text) => ({ node, text }))),
  ];
  const item = ({ node, text }) =>
    h(
      "li",
      { key: `${node?.name} ${text}` },
      h("span", node && h("strong", `${node.name}: `), withCode(localTimes(text))),
      viewer.manages && text === node?.problems.at(-1) && putBackButtons(node),
    );
  return (
    all.length > 0 &&
    section(
      "Problems",
      null,
      h(".alert.alert-warning.gpu-problems", h("ul", pages.of(all).map(item)), pages.rest(all, "problem")),
    )
  );
}

function policy({ policy }) {
  if (!policy) return null;
  const state = !policy.loaded_at
    ? "None is in force, because it has mistakes; see Problems."
    : `In force since ${moment(policy.loaded_at)}${policy.is_current ? "." : ", because a newer one has mistakes; see Problems."}`;
  return section(
    "Policy",
    null,
    h(
      ".gpu-panel",
      h("p", { class: !policy.is_current && "text-danger-emphasis" }, state),
      facts([["From", policy.origin], ...policy.facts]),
    ),
  );
}

function actions(data, pages) {
  const item = (entry) => h("li", localTimes(entry.text), detail(moment(entry.at)));
  const body = data.actions?.length
    ? [h("ul.gpu-panel.gpu-journal", pages.of(data.actions).map(item)), pages.rest(data.actions, "action")]
    : empty("None yet.");
  return data.actions && section("Recent actions", null, body);
}

function maintenance(node) {
  const line = (entry) =>
    h(
      "li.gpu-block",
      { key: entry.id },
      h("span", maintenanceText(entry), detail(entry.name)),
      viewer.manages && callOffButton({ ...entry, node: node.name }, true),
    );
  return [
    node.maintenance.length > 0 && [h("h3", "Maintenance"), h("ul", node.maintenance.map(line))],
    viewer.manages &&
      h(".gpu-buttons", putBackButtons(node), button("Plan maintenance", null, () => planMaintenance(node.name))),
  ];
}

function nodeDetails(name, node, held, close) {
  const line = (block) => {
    const row = held.get(block.holder);
    const about = row && [
      STATES[block.state],
      row.utilisation != null && `${number(row.utilisation, 0)}%`,
      row.memory_used_mib != null && memory(row),
      `held for ${since(row.since)}`,
    ];
    const text = h(
      "span",
      nameOf(block, held),
      mark(row),
      detail(about ? about.filter(Boolean).join(" · ") : block.pod && STATES.tenant),
      row?.warning ? h("span.gpu-detail.gpu-warned", theirWarning(row)) : terms(row),
    );
    return h(
      "li.gpu-block",
      { key: block.holder },
      h("span.gpu-cells", cells(block)),
      text,
      row?.can_stop && stopButton(row),
    );
  };
  return [
    heading(name, close),
    node
      ? node.gpus.map((row) => [h("h3", row.type), h("ul", row.blocks.map(line))])
      : quiet("This node has left the cluster."),
    node && [...node.problems, ...node.notes].map((text) => h("p.alert.alert-warning", localTimes(text))),
    node && maintenance(node),
  ];
}

export function start(root) {
  let data, held, opened, granted;
  let search = "";
  let only = null;
  const pages = {
    losses: pager(3, show),
    problems: pager(4, show),
    queue: pager(10, show),
    holders: pager(15, show),
    grants: pager(5, show),
    actions: pager(5, show),
  };
  const choose = { queue: chooser(show), holders: chooser(show) };

  function open(name) {
    opened = { name, box: dialog(`Node ${name}`, () => (opened = null)) };
    showNode();
    opened.box.showModal();
  }
  function showNode() {
    const { name, box } = opened;
    redraw(
      box,
      nodeDetails(
        name,
        data.nodes.find((node) => node.name === name),
        held,
        () => box.close(),
      ),
    );
  }

  function show() {
    if (!data) return;
    const has = (...texts) => texts.some((text) => text?.toLowerCase().includes(search));
    const matches = (row) => has(row.user, workOf(row), row.node, row.gpu_type, markOf(row), ...row.groups);
    const groupsOf = (row) => row.groups.filter((group) => search && has(group));
    const fits = (node) =>
      (!only || blocksOf(node).some((block) => block.state === only)) &&
      (has(node.name, node.group) ||
        blocksOf(node).some((block) => has(block.pod) || (block.holder && matches(held.get(block.holder)))));
    const nodes = data.nodes.filter(fits);
    const states = new Map(tally(data.nodes));
    if (only && !states.has(only)) states.set(only, 0);
    const chip = ([state, n]) => {
      const attrs = {
        key: state,
        type: "button",
        "aria-pressed": String(state === only),
        onclick: () => ((only = state === only ? null : state), show()),
      };
      return h("button.gpu-chip", attrs, cell(state), `${STATES[state]} `, h("strong", number(n)));
    };
    const oninput = (event) => ((search = event.target.value.trim().toLowerCase()), show());
    const finder = h("input.form-control.form-control-sm", {
      type: "search",
      placeholder: "Find a user, group, node or GPU type",
      "aria-label": "Find a user, group, node or GPU type",
      oninput,
    });
    const nothing = data.nodes.length
      ? "No node matches."
      : data.knows_nodes
        ? "The cluster has no GPU node just now."
        : "The hub may not list nodes, so there is no map.";
    redraw(
      root,
      data.doubt && h("p.alert.alert-warning", withCode(data.doubt)),
      !viewer.seesAll &&
        quiet("You see the people whom your role covers. Other people’s GPUs show only as held."),
      summary(data),
      lostNodes(data.lost_nodes, pages.losses),
      problems(data, pages.problems),
      section(
        "Map",
        finder,
        h(
          ".gpu-chips",
          { role: "group", "aria-label": "Show only" },
          [...states].map(chip),
          h("span.gpu-quiet", "A square is a GPU, or a slice or share of one."),
        ),
        nodes.length ? map(nodes, held, open) : empty(nothing),
      ),
      queue(data, data.waiting.filter(matches), pages.queue, choose.queue, groupsOf),
      holders(
        data,
        data.running.filter((row) => matches(row) && (!only || stateOf(row) === only)),
        pages.holders,
        choose.holders,
        groupsOf,
      ),
      data.guarantees && h(".gpu-columns", guarantees(data.guarantees), grants(granted, pages.grants)),
      h(".gpu-columns", { key: "last" }, policy(data), actions(data, pages.actions)),
    );
    if (opened) showNode();
  }

  follow(
    (isRoutine) => read("cluster", isRoutine ? { shared: 1 } : {}),
    (fresh) => {
      data = fresh;
      held = new Map(data.running.map((row) => [row.id, row]));
      show();
    },
  );
  if (viewer.manages) {
    follow(
      () => read("grants"),
      (answer) => ((granted = answer.grants), show()),
      30,
    );
  }
}
