// The researcher's view: own servers, what is free, limits and history.

import { removeButton, stopButton } from "./acting.js";
import { h, redraw } from "./dom.js";
import { base, follow, read, viewer } from "./hub.js";
import {
  bar,
  empty,
  gauge,
  mark,
  pager,
  pill,
  quiet,
  section,
  stateLabel,
  stateOf,
  table,
  terms,
} from "./parts.js";
import { freshButton, pauseButton, problemNote, resumeButton, savedText, switchNote } from "./pausing.js";
import {
  count,
  diskSize,
  duration,
  gpus,
  hours,
  localTimes,
  memory,
  moment,
  number,
  profileName,
  serverName,
  since,
  until,
  usedShare,
} from "./words.js";

const HISTORY_DAYS = 30;
const link = (text, href, tone = "gpu-plain") => h("a.btn.btn-sm", { href, class: tone }, text);
const pathOf = (server) => [viewer.name, server.name].filter(Boolean).map(encodeURIComponent).join("/");

function card(server, state, subtitle, body, buttons) {
  return h(
    "article.gpu-card",
    { key: server.name, "aria-label": serverName(server.name) },
    h(".gpu-card-top", h("h3", serverName(server.name)), state),
    quiet(subtitle),
    body,
    problemNote(server.pausing),
    h(".gpu-buttons", buttons),
  );
}

function waitingCard(server, row) {
  const body = [
    row.place && h("p.gpu-place", h("strong", `Number ${row.place}`), " in line"),
    h("p", localTimes([row.reason, row.hold].filter(Boolean).join(" "))),
    row.place &&
      h("p", `Estimated wait: ${row.estimate.text}. It starts by itself, even if you close this tab.`),
    server.pausing?.paused && quiet("Its variables are saved, and come back when it starts."),
  ];
  return card(
    server,
    pill("Waiting", "warning"),
    `${gpus(row)}, for ${since(row.since)}`,
    body,
    removeButton(row),
  );
}

function activeCard(server, row) {
  const ready = server.state === "ready";
  const saving = server.pausing?.state === "saving";
  const phase =
    (saving || !ready) && pill(saving ? "Saving" : server.state === "stop" ? "Stopping" : "Starting", "secondary");
  const entry = server.pausing && { ...server.pausing, id: server.id };
  const switching = switchNote(entry);
  const buttons = server.state !== "stop" && [
    ready
      ? link("Open", server.url, "btn-primary")
      : link("Follow", `${base}spawn-pending/${pathOf(server)}`),
    ready && !saving && entry?.can_pause && pauseButton(entry),
    server.id && stopButton({ id: server.id, user: viewer.name, server: server.name }),
  ];
  if (!row) return card(server, phase || pill("Running", "secondary"), ready ? "No GPU" : "", switching, buttons);
  const left =
    row.stops_at &&
    (Date.parse(row.stops_at) - Date.now()) / (Date.parse(row.stops_at) - Date.parse(row.since));
  const body = [
    gauge(
      "Utilisation",
      row.utilisation == null ? "unknown" : `${number(row.utilisation, 0)}%`,
      row.utilisation / 100,
    ),
    gauge("GPU memory", memory(row), row.memory_total_mib && row.memory_used_mib / row.memory_total_mib),
    row.stops_at && gauge("Time left", until(row.stops_at), left, row.warning && "is-low"),
    row.terms && h("p", mark(row), terms(row)),
    switching,
  ];
  return card(
    server,
    phase || stateLabel(stateOf(row)),
    `${gpus(row)} on ${row.node}, for ${since(row.since)}`,
    body,
    buttons,
  );
}

function pausedCard(server) {
  const entry = server.pausing;
  const buttons = [
    resumeButton(entry),
    link("Other GPUs", `${base}spawn/${pathOf(server)}`),
    entry.paused.kernels > 0 && freshButton(entry),
  ];
  const why = h("p", localTimes(entry.paused.message));
  return card(server, pill("Paused", "info"), savedText(entry.paused), why, buttons);
}

function serverCard(server, own) {
  const [waiting, running] = [own.waiting, own.running].map((rows) =>
    rows.find((row) => !row.job && row.server === server.name),
  );
  if (waiting && !waiting.switch) return waitingCard(server, waiting);
  if (server.state !== "stopped") return activeCard(server, running);
  if (server.pausing?.paused) return pausedCard(server);
  const again = link("Start again", `${base}spawn/${pathOf(server)}`);
  const why = server.last_stop && h("p", localTimes(server.last_stop));
  return (why || server.pausing?.problem) && card(server, pill("Stopped", "secondary"), "", why, again);
}

function servers(own) {
  const cards = own.servers.map((server) => serverCard(server, own)).filter(Boolean);
  const inUse = own.servers.some((server) => !server.name && (server.state !== "stopped" || server.pausing?.paused));
  return section(
    "Your servers",
    inUse
      ? h("a", { href: `${base}home` }, "All your servers")
      : link("Start a server", `${base}spawn`, "btn-primary"),
    cards.length ? h(".gpu-cards", cards) : empty("You have no server running."),
  );
}

function jobs(own) {
  const [running, waiting] = [own.running, own.waiting].map((rows) => rows.filter((row) => row.job).length);
  const parts = [running && `${count(running, "job")} running`, waiting && `${count(waiting, "job")} waiting`];
  const text = `You have ${parts.filter(Boolean).join(" and ")}. `;
  return (
    running + waiting > 0 && h("p.gpu-section", text, h("a", { href: `${base}gpu/jobs` }, "See your jobs"))
  );
}

function freeText(profile) {
  if (profile.state === "unknown") return "Availability unknown";
  if (profile.state === "new node") return "Starts a new node";
  if (profile.state === "none") return profile.total ? "None usable" : "None in this cluster";
  return profile.total ? `${number(profile.free)} of ${number(profile.total)} free` : "None free";
}

function free(menu) {
  const row = (profile) => {
    const line = profile.line ? `${count(profile.line, "request")} in line.` : "You would be first in line.";
    const note = profile.waits
      ? line
      : profile.borrowed
        ? "You would borrow it, so it may be taken back."
        : (profile.new_node ?? (!profile.available && profile.brief && `For you: ${profile.brief}.`));
    return h(
      "li.gpu-gauge",
      { key: profile.slug, title: localTimes(profile.reason ?? profile.terms) },
      h("span", profileName(profile)),
      h("span.gpu-figure", freeText(profile)),
      bar(profile.total && profile.free / profile.total, "is-room"),
      note && h("span.gpu-quiet.gpu-note", note),
    );
  };
  const profiles = menu?.profiles.filter((profile) => profile.state);
  const body = !menu
    ? quiet("Loading…")
    : profiles.length
      ? h("ul.gpu-panel.gpu-free", profiles.map(row))
      : empty("No profile has a GPU.");
  return section("Free now", null, body);
}

function allowance(own) {
  const counted = (cap) =>
    cap.group ? `, all of ${cap.group}` : cap.text.includes(" or wait for ") ? ", held or in line" : "";
  const limit = (cap) =>
    gauge(
      `${cap.model ?? "GPU"}s at once${counted(cap)}`,
      `${number(cap.used)} of ${number(cap.limit)}`,
      cap.limit ? cap.used / cap.limit : 1,
    );
  const budget = (item) => [
    gauge(
      `Budget${item.group ? ` of ${item.group}` : ""}`,
      `${number(item.left, 1)} of ${number(item.gpu_hours, 1)} GPU-hours left`,
      item.gpu_hours && item.left / item.gpu_hours,
      item.left < item.gpu_hours / 10 ? "is-low" : "is-room",
    ),
    quiet(item.text),
  ];
  const none = !own.budgets.length && quiet("No budget limits your hours.");
  const grant =
    own.grant && quiet(`Your grant of ${count(own.grant.gpus, "GPU")} ends on ${moment(own.grant.until)}.`);
  const body = h(".gpu-panel", own.limits.map(limit), grant, own.budgets.map(budget), none);
  return section("Your limits", null, body);
}

function files({ homes, gifts }) {
  const figure = (home) =>
    home.used == null
      ? `${home.size ? `${diskSize(home.size)}, ` : ""}not measured yet`
      : diskSize(home.used) + (home.size ? ` of ${diskSize(home.size)}` : "");
  const name = (home) => (home.server ? `Home of server ${home.server}` : "Home");
  const line = (home) => [
    gauge(name(home), figure(home), home.percent / 100, home.warning && "is-low"),
    home.warning && h("p.gpu-warned", home.warning),
  ];
  const body = [...homes.map(line), ...gifts.map((gift) => quiet(gift.text))];
  return body.length > 0 && section("Your files", null, h(".gpu-panel", body));
}

function history(rows, pages) {
  const length = (row) =>
    duration(((row.end ? Date.parse(row.end) : Date.now()) - Date.parse(row.start)) / 1000);
  const columns = [
    ["Started", (row) => moment(row.start)],
    ["For", (row) => (row.job ? `Job ${row.job}` : serverName(row.server))],
    ["GPUs", gpus],
    ["Length", length],
    ["GPU-hours", (row) => hours(row.gpu_hours), "gpu-number"],
    ["Share used", (row) => usedShare(row) || "unknown", "gpu-number"],
    ["Ended", (row) => (row.end ? row.reason : "still running")],
  ];
  const body = !rows
    ? quiet("Loading…")
    : rows.length
      ? [table(columns, pages.of(rows)), pages.rest(rows, "lease")]
      : empty("You have held no GPU in this time.");
  return section("History", h("span.gpu-quiet", `The last ${HISTORY_DAYS} days`), body);
}

export function start(root) {
  let own, menu, leases;
  const pages = pager(10, show);
  function show() {
    if (!own) return;
    redraw(
      root,
      own.doubt && h("p.alert.alert-warning", own.doubt),
      servers(own),
      jobs(own),
      h(".gpu-columns", h("div", free(menu), files(own)), allowance(own)),
      history(leases, pages),
    );
  }
  const from = () => new Date(Date.now() - HISTORY_DAYS * 86400e3).toISOString();
  follow(
    () => read("profiles"),
    (data) => ((menu = data), show()),
  );
  follow(
    () => read("usage", { by: "lease", since: from(), ...(viewer.oversees && { user: viewer.name }) }),
    (data) => ((leases = data.rows.reverse()), show()),
    20,
  );
  return (data) => ((own = data), show());
}
