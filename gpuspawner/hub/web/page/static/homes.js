// Whose each home is, how full it is, and what becomes of those that have lost their owner.

import { attempt, confirm } from "./acting.js";
import { h, redraw } from "./dom.js";
import { ask, field, text } from "./forms.js";
import { follow, read, send, viewer } from "./hub.js";
import { bar, button, choice, detail, empty, figure, pager, pill, quiet, section, table } from "./parts.js";
import { count, day, diskSize, number, since, sum } from "./words.js";

const byName = (a, b) => a.user.localeCompare(b.user) || a.home.localeCompare(b.home);
const time = (iso) => (iso ? Date.parse(iso) : 0);
const lastUse = (row) => (row.in_use ? Number.MAX_SAFE_INTEGER : time(row.last_used));
const ORDERS = {
  "Fullest first": (a, b) => b.warning - a.warning || (b.percent ?? -1) - (a.percent ?? -1),
  "Largest first": (a, b) => (b.size ?? b.used ?? 0) - (a.size ?? a.used ?? 0),
  "Longest unused first": (a, b) => lastUse(a) - lastUse(b),
  "By name": byName,
};
const LOST = { kept: "Deleted", replaced: "Replaced", ownerless: "No such account" };

const whose = (row) => `${row.user}’s home ${row.home}`;
const who = (row) => [h("strong", row.user), detail(row.server && `server ${row.server}`)];
const warned = (words) => h("span.gpu-detail.gpu-warned", words);

function size(row) {
  const growth = row.growth && (row.growth.stuck ? warned : detail)(row.growth.text);
  return [row.size ? diskSize(row.size) : "none", growth];
}

function fullness(row) {
  if (row.used == null) return row.is_full ? pill("Full", "danger") : h("span.gpu-quiet", "not measured");
  const state = row.is_full ? pill("Full", "danger") : row.warning && pill("Low on room", "warning");
  const share = row.percent != null && [bar(row.percent / 100, row.warning ? "is-low" : ""), `${row.percent}%`];
  return [
    h("span.gpu-inline", share),
    state && [" ", state],
    detail(`${diskSize(row.used)}${row.shares_disk ? " on a shared disk" : ""}`),
  ];
}

const used = (row) => (row.in_use ? "in use" : row.last_used ? `${since(row.last_used)} ago` : "unknown");

function fate({ gift, adopted_for: heir, expires }) {
  if (gift) return [gift.user && `Given to ${gift.user}`, detail(gift.path), gift.problem && warned(gift.problem)];
  if (heir) return `Adopted for ${heir}`;
  return expires ? `Will be deleted on ${day(expires)}` : "Kept until you delete it";
}

function giveButton(row) {
  const give = () =>
    ask({
      title: `Give ${whose(row)} to someone`,
      intro:
        "They can read, change and delete all of it, including any keys and passwords that are in it. " +
        "It appears beside their own files at their next start, and is not deleted while they have it.",
      fields: [
        field("User", text("user", null, { required: true })),
        field("Folder in their home", text("path", null, { value: row.default_path, required: true })),
      ],
      verb: "Give the files",
      async submit({ user, path }) {
        const gift = await (await send("POST", "homes/gifts", {}, { id: row.id, user: user.trim(), path })).json();
        return { done: `Gave ${whose(row)} to ${gift.user}, who finds it in ${gift.path} at their next start.` };
      },
    });
  return button("Give", `Give ${whose(row)}`, give);
}

function takeBackButton(row) {
  async function takeBack() {
    const effect =
      "A server that has it keeps it until it stops. No file is changed, and the time for which the home is kept begins again.";
    if ((await confirm(`Take back ${whose(row)}?`, effect, "Take it back")) === null) return;
    await attempt(() => send("DELETE", "homes/gifts", { id: row.id }), `Took back ${whose(row)}.`);
  }
  return button("Take back", `Take back ${whose(row)}`, takeBack, "gpu-danger");
}

function totals(owned, lost) {
  const all = [...owned, ...lost];
  const measured = all.filter((row) => row.used != null);
  const claimed = (rows) => sum(rows, (row) => row.size) > 0 && `${diskSize(sum(rows, (row) => row.size))} claimed`;
  return h(
    ".gpu-stats",
    figure(number(owned.length), owned.length === 1 ? "home" : "homes", claimed(owned)),
    figure(diskSize(sum(measured, (row) => row.used)), "used", `in ${count(measured.length, "measured home")}`),
    figure(number(owned.filter((row) => row.warning).length), "low on room"),
    viewer.seesAll && figure(number(lost.length), "without an owner", claimed(lost)),
  );
}

export function start(root) {
  let data;
  let [search, order] = ["", Object.keys(ORDERS)[0]];
  const pages = { owned: pager(25, show), lost: pager(25, show) };
  const matches = (row) => [row.user, row.home, row.gift?.user].join("\n").toLowerCase().includes(search);

  function list(rows, columns, page, none) {
    const shown = rows.filter(matches).sort((a, b) => ORDERS[order](a, b) || byName(a, b));
    if (!shown.length) return empty(rows.length ? "No home matches." : none);
    return [table(columns, page.of(shown), (row) => row.id), page.rest(shown, "home")];
  }

  function show() {
    const owned = data.homes.filter((row) => row.state === "owned");
    const lost = data.homes.filter((row) => row.state !== "owned");
    const controls = [
      h("input.form-control.form-control-sm", {
        type: "search",
        placeholder: "Find a user or a home",
        "aria-label": "Find a user or a home",
        oninput: (event) => ((search = event.target.value.trim().toLowerCase()), show()),
      }),
      choice(
        "Order",
        Object.keys(ORDERS).map((name) => [name, name]),
        order,
        (name) => ((order = name), show()),
      ),
    ];
    const facts = [
      ["Home", (row) => row.home],
      ["Size", size],
      ["Fullness", fullness],
      ["Last used", used],
    ];
    const action = (row) => (row.gift ? takeBackButton(row) : !row.adopted_for && giveButton(row));
    const lostColumns = [
      ["Last owner", (row) => [who(row), detail(LOST[row.state] + (row.kept_since ? ` on ${day(row.kept_since)}` : ""))]],
      ...facts,
      ["What happens to it", fate],
      data.can_give && ["", (row) => h(".gpu-buttons", action(row))],
    ];
    redraw(
      root,
      !viewer.seesAll && quiet("You see the homes of the people whom your role covers."),
      totals(owned, lost),
      section("Homes", controls, list(owned, [["Owner", who], ...facts], pages.owned, "Nobody has a home yet.")),
      viewer.seesAll &&
        section("Kept homes", null, list(lost, lostColumns, pages.lost, "No home has lost its owner.")),
    );
  }

  follow(
    () => read("homes"),
    (fresh) => ((data = fresh), show()),
  );
}
