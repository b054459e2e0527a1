// The map: a card for each node while there are few, and a small tile for each when there are many.

import { h } from "./dom.js";
import { STATES, cell, markOf } from "./parts.js";
import { count, moment, number, period, sum, workOf } from "./words.js";

const MOST_CARDS = 36;
const MOST_CELLS = 16; // on a tile; a node with more shares than this is drawn to scale

export const blocksOf = (node) => node.gpus.flatMap((row) => row.blocks);
export const cells = (block) => Array(block.units).fill(cell(block.state));

export function tally(nodes) {
  const counts = {};
  for (const node of nodes)
    for (const { state, units } of blocksOf(node)) counts[state] = (counts[state] ?? 0) + units;
  return Object.keys(STATES)
    .filter((state) => counts[state])
    .map((state) => [state, counts[state]]);
}

const tallyText = (nodes) =>
  tally(nodes)
    .map(([state, n]) => `${number(n)} ${STATES[state].toLowerCase()}`)
    .join(" · ");
export const maintenanceText = (entry) =>
  Date.parse(entry.start) > Date.now() ? period(entry) : `Under way, until ${moment(entry.end)}`;
const nextMaintenance = ({ maintenance: [next] }) => next && `Maintenance: ${maintenanceText(next)}`;
const labelOf = (node) =>
  [
    `${node.name}: ${tallyText([node]) || "no GPU"}`,
    node.problems.length > 0 && "with a problem",
    nextMaintenance(node),
  ]
    .filter(Boolean)
    .join(", ");
const flag = (node) => node.problems.length > 0 && h("span.gpu-flag", { "aria-hidden": "true" }, "!");

export function nameOf(block, holders) {
  const row = holders.get(block.holder);
  if (row) return [row.user, workOf(row)].filter(Boolean).join(" / ");
  return block.state === "held" ? "Someone else" : (block.pod ?? STATES[block.state]);
}

function tagOf(block, holders) {
  const row = holders.get(block.holder);
  return row?.stop_reason === "preempted" ? "being taken back" : markOf(row)?.toLowerCase();
}

/** The heading above the node names the card, and the holder's name needs the room. */
const shortType = (type) => type.replace(/.* slice /, "").replace(/ share of .*/, " share");

function nodeCard(node, holders, attrs) {
  const line = (type, block) =>
    h(
      "span.gpu-block",
      node.gpus.length > 1 && h("span.gpu-type", shortType(type)),
      h("span.gpu-holder", { class: !block.holder && "gpu-quiet" }, nameOf(block, holders)),
      h("span.gpu-cells", cells(block)),
    );
  const tag = (block) => {
    const text = tagOf(block, holders);
    return text && h("span.gpu-tag", { class: text.endsWith("back") ? "gpu-warned" : "" }, text);
  };
  const row = (item) => item.blocks.map((block) => [line(item.type, block), tag(block)]);
  const users = blocksOf(node)
    .filter((block) => block.holder)
    .map((block) => [nameOf(block, holders), tagOf(block, holders)].filter(Boolean).join(" "));
  return h(
    "button.gpu-node",
    { ...attrs, "aria-label": [labelOf(node), ...users].join(", ") },
    h("span.gpu-node-name", node.name, flag(node)),
    node.gpus.map(row),
    (node.gpus.length ? node.notes : node.problems).map((text) => h("span.gpu-type", text)),
    nextMaintenance(node) && h("span.gpu-planned", nextMaintenance(node)),
  );
}

function nodeTile(node, attrs) {
  const blocks = blocksOf(node);
  const scale = Math.min(1, MOST_CELLS / sum(blocks, (block) => block.units));
  const drawn = blocks.map((block) =>
    cells({ ...block, units: Math.max(1, Math.round(block.units * scale)) }),
  );
  const label = labelOf(node);
  const kind = node.maintenance.length > 0 && "has-maintenance";
  return h("button.gpu-tile", { ...attrs, class: kind || "", "aria-label": label, title: label }, drawn, flag(node));
}

/** One stop of the Tab key for each group; the arrow keys move within it. */
function onArrow(event) {
  const all = [...event.currentTarget.children];
  const here = event.target.getBoundingClientRect();
  const inNextRow = (down) => {
    const boxes = all.map((node) => [node, node.getBoundingClientRect()]);
    const beyond = boxes.filter(([, box]) => (down ? box.top >= here.bottom : box.bottom <= here.top));
    const distance = ([, box]) => 1000 * Math.abs(box.top - here.top) + Math.abs(box.left - here.left);
    return beyond.sort((a, b) => distance(a) - distance(b))[0]?.[0];
  };
  const move = {
    ArrowLeft: () => event.target.previousElementSibling,
    ArrowRight: () => event.target.nextElementSibling,
    ArrowUp: () => inNextRow(false),
    ArrowDown: () => inNextRow(true),
    Home: () => all[0],
    End: () => all.at(-1),
  }[event.key];
  if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  move()?.focus();
}

/** Many tiles read best with like beside like: problems, idle GPUs, the hub's other ones, then the fullest. */
function byLook(nodes) {
  const keyOf = (node) => {
    const of = (...states) =>
      sum(blocksOf(node), (block) => (states.includes(block.state) ? block.units : 0));
    return [-node.problems.length, -of("idle"), -of("busy", "held"), -of(...Object.keys(STATES)), of("free")];
  };
  const compare = (a, b) => a.map((value, index) => value - b[index]).find(Boolean) ?? 0;
  return nodes
    .map((node) => [keyOf(node), node])
    .sort(([a], [b]) => compare(a, b))
    .map(([, node]) => node);
}

const entries = new Map(); // by group, the node that had the focus last
const tiles = new Map(); // by node, its tile and what that was made from: most do not change in a refresh

export function map(nodes, holders, open) {
  const groups = new Map();
  const roomy = nodes.length <= MOST_CARDS;
  for (const node of roomy ? nodes : byLook(nodes)) {
    if (!groups.has(node.group)) groups.set(node.group, []);
    groups.get(node.group).push(node);
  }
  const group = ([name, members]) => {
    const entry = members.find((node) => node.name === entries.get(name)) ?? members[0];
    const item = (node) => {
      const onfocus = (event) => {
        entries.set(name, node.name);
        for (const other of event.target.parentNode.querySelectorAll("[tabindex='0']")) other.tabIndex = -1;
        event.target.tabIndex = 0;
      };
      const attrs = {
        key: node.name,
        type: "button",
        tabindex: node === entry ? 0 : -1,
        onfocus,
        onclick: () => open(node.name),
      };
      if (roomy) return nodeCard(node, holders, attrs);
      const source = JSON.stringify([node, nextMaintenance(node), attrs.tabindex]);
      if (tiles.get(node.name)?.source !== source)
        tiles.set(node.name, { source, tile: nodeTile(node, attrs) });
      return tiles.get(node.name).tile;
    };
    return h(
      ".gpu-group",
      { key: name, style: roomy ? `--nodes:${members.length}` : null },
      h(
        "h3",
        name,
        " ",
        h(
          "span.gpu-quiet",
          [count(members.length, "node"), !roomy && tallyText(members)].filter(Boolean).join(" · "),
        ),
      ),
      h(
        roomy ? ".gpu-nodes" : ".gpu-tiles",
        { role: "toolbar", "aria-label": `Nodes: ${name}`, onkeydown: onArrow },
        members.map(item),
      ),
    );
  };
  return h(
    ".gpu-map",
    { class: roomy ? "is-roomy" : "" },
    [...groups].sort(([a], [b]) => a.localeCompare(b)).map(group),
  );
}
