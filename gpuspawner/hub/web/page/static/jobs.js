// The viewer's jobs: the form for a new one, those under way, and those that have ended.

import { h, redraw } from "./dom.js";
import { follow, read, viewer } from "./hub.js";
import { openJob, outputButton } from "./jobdialog.js";
import { jobForm } from "./jobform.js";
import { actionsFor, commandOf, statePill, usageOf } from "./jobparts.js";
import { countsText, gpusText, isSweep, nodesText, sourceText, standingText, timeText } from "./jobwords.js";
import { bar, detail, empty, mark, pager, section, table, terms } from "./parts.js";
import { openSweep } from "./sweep.js";
import { count, moment } from "./words.js";

function progress(sweep) {
  const { succeeded, failed, cancelled, running, starting } = sweep.counts;
  const parts = [
    [succeeded, "is-room"],
    [failed, "is-failed"],
    [cancelled, "is-cancelled"],
    [running + starting, ""],
  ];
  const hasNews = sweep.state === "waiting" || !["failed", "succeeded", null].includes(sweep.cause);
  return h(
    ".gpu-progress",
    bar(parts.map(([runs, tone]) => [runs / sweep.total, tone])),
    detail(`${count(sweep.total, "run")} over ${Object.keys(sweep.each).join(", ")}: ${countsText(sweep)}.`),
    hasNews && detail(standingText(sweep)),
  );
}

const sourceOf = ({ source }) =>
  source &&
  h("span.gpu-detail", { title: source.message, class: source.snapshot ? "" : "gpu-warned" }, sourceText(source));

export function start(root) {
  let answer, servers;
  let profiles = [];
  let held = [];
  const opened = new Map(); // by the sweep's id
  const pages = [pager(15, show), pager(10, show)];
  const form = jobForm(show);

  function toggle({ id }) {
    if (!opened.delete(id)) opened.set(id, openSweep(id, reload));
    show();
    reload();
  }

  function title(job) {
    const attrs = isSweep(job)
      ? { "aria-expanded": String(opened.has(job.id)), onclick: () => toggle(job) }
      : { "aria-haspopup": "dialog", onclick: () => openJob(job) };
    return [
      h("button.gpu-opener", { type: "button", ...attrs }, job.name ?? job.id),
      detail(job.name && job.id),
      detail(moment(job.submitted)),
    ];
  }

  const columns = [
    ["Job", title, "gpu-job"],
    [
      "Command",
      (job) => [
        commandOf(job),
        isSweep(job) ? progress(job) : detail(standingText(job)),
        !job.message && terms(held.find((row) => row.job === job.id)),
        sourceOf(job),
      ],
      "gpu-wide",
    ],
    [
      "State",
      (job) => [statePill(job), mark(job), job.attempt > 1 && detail(`attempt ${job.attempt}`)],
      "gpu-state-column",
    ],
    [
      "GPUs",
      (job) => [gpusText(job, profiles), usageOf(job) || detail(isSweep(job) ? "for each run" : nodesText(job))],
      "gpu-type-column",
    ],
    ["Time", timeText, "gpu-time"],
    ["", (job) => h(".gpu-buttons", !isSweep(job) && outputButton(job), actionsFor(job))],
  ];

  function list(heading, jobs, page) {
    const rows = table(
      columns,
      page.of(jobs),
      (job) => job.id,
      (job) => opened.get(job.id)?.view(job),
    );
    return section(
      heading,
      null,
      jobs.length ? [rows, page.rest(jobs, "job")] : empty("You have no job running or waiting."),
    );
  }

  function show() {
    if (!answer) return;
    const current = answer.jobs
      .filter((job) => !job.cause)
      .sort((a, b) => (a.state === "waiting") - (b.state === "waiting"));
    const ended = answer.jobs.filter((job) => job.cause).sort((a, b) => Date.parse(b.ended) - Date.parse(a.ended));
    redraw(
      root,
      section(
        "New job",
        h("span.gpu-quiet", "It runs in your home, and goes on when your server stops."),
        answer.enabled ? form(profiles, servers) : empty("Jobs are off on this hub."),
      ),
      list("Running and waiting", current, pages[0]),
      ended.length > 0 && list("Ended", ended, pages[1]),
    );
  }

  async function load() {
    const found = await read("jobs", { user: viewer.name });
    await Promise.all(found.jobs.map((job) => opened.get(job.id)?.load(job)));
    return found;
  }

  const reload = follow(load, (data) => ((answer = data), show()));
  follow(
    () => read("profiles"),
    (menu) => ((profiles = menu.profiles), show()),
  );
  return (own) => (([servers, held] = [own.servers, own.running]), show());
}
