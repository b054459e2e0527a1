// The viewer's jobs: submit one, follow its output, cancel it.

import { cancelButton, dialog, say } from "./acting.js";
import { h, redraw } from "./dom.js";
import { checkbox, field, select, text } from "./forms.js";
import { follow, read, refresh, send, viewer } from "./hub.js";
import { button, detail, empty, heading, mark, pager, pill, quiet, section, table, terms } from "./parts.js";
import { count, duration, exactDuration, gpus, localTimes, moment, profileName, serverName, since } from "./words.js";

const TONES = {
  waiting: "warning",
  starting: "secondary",
  running: "primary",
  succeeded: "success",
  failed: "danger",
  cancelled: "secondary",
};
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);
const commandOf = (job) => h("code.gpu-command", job.command.map(quoted).join(" "));
const stateOf = (job) =>
  pill(
    (job.cause ?? job.state).replace(/^./, (letter) => letter.toUpperCase()),
    TONES[job.state],
  );

function timeOf(job) {
  const limit = job.time_limit ? ` of ${exactDuration(job.time_limit)}` : "";
  if (!job.started) return job.ended ? "did not start" : `waited ${since(job.submitted)}`;
  return (
    duration(((job.ended ? Date.parse(job.ended) : Date.now()) - Date.parse(job.started)) / 1000) + limit
  );
}

/** As a terminal would leave it: no colour codes, and only the last state of a progress bar. */
function plain(text) {
  const lines = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

function followLog(id, jobOf) {
  let timer, output, trouble;
  const box = dialog(`Output of job ${id}`, () => clearTimeout(timer));
  function show() {
    const [job, log] = [jobOf(id), box.querySelector("pre")];
    const atEnd = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    const nothing = output === undefined ? "Loading…" : job?.ended ? "It wrote nothing." : "Nothing yet.";
    redraw(
      box,
      heading([`Job ${id} `, job && stateOf(job)], () => box.close()),
      job && commandOf(job),
      h("pre.gpu-log", { tabindex: 0, "aria-label": "Output" }, output || nothing),
      quiet(
        trouble ??
          [localTimes(job?.message), job?.started && `This is the end of its output; all of it is in ${job.log}.`]
            .filter(Boolean)
            .join(" "),
      ),
    );
    if (atEnd) box.querySelector("pre").scrollTop = 1e9;
  }
  async function load() {
    const wasOver = jobOf(id)?.ended;
    try {
      if (!document.hidden) output = plain(await (await send("GET", `jobs/${id}/log`, { live: 1 })).text());
      trouble = null;
    } catch (error) {
      trouble = error.message;
    }
    if (!box.open) return;
    show();
    if (!wasOver || trouble || document.hidden) timer = setTimeout(load, 2000);
  }
  show();
  box.showModal();
  load();
}

function list(title, jobs, pages, { jobOf, profiles, held }, nothing) {
  const wanted = (job) => {
    const profile = profiles.find(({ slug }) => slug === job.profile);
    return `${job.units} × ${profile ? profileName(profile) : job.profile}`;
  };
  const line = (job) => job.place && `Number ${job.place} in line; estimated wait: ${job.estimate}.`;
  const output = (job) => button("Output", `Output of job ${job.id}`, () => followLog(job.id, jobOf));
  const columns = [
    ["Job", (job) => [h("strong", job.id), detail(moment(job.submitted))], "gpu-job"],
    [
      "Command",
      (job) => [
        commandOf(job),
        detail(localTimes([line(job), job.message].filter(Boolean).join(" "))),
        !job.message && terms(held.find((row) => row.job === job.id)),
      ],
      "gpu-wide",
    ],
    [
      "State",
      (job) => [stateOf(job), mark(job), job.attempt > 1 && detail(`attempt ${job.attempt}`)],
      "gpu-state-column",
    ],
    ["GPUs", (job) => [job.gpu_type ? gpus(job) : wanted(job), detail(job.node)], "gpu-type-column"],
    ["Time", timeOf, "gpu-time"],
    [
      "",
      (job) =>
        h(
          ".gpu-buttons",
          job.state !== "waiting" && output(job),
          !job.cause && cancelButton({ user: job.user, job: job.id }),
        ),
    ],
  ];
  return section(
    title,
    null,
    jobs.length ? [table(columns, pages.of(jobs), (job) => job.id), pages.rest(jobs, "job")] : empty(nothing),
  );
}

export function start(root) {
  let answer, refusal, sending;
  let profiles = [];
  let servers = [];
  let held = [];
  let slug = "";
  const pages = [pager(15, show), pager(10, show)];

  async function submit(event) {
    event.preventDefault();
    if (sending) return;
    const order = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value.trim()));
    [sending, refusal] = [true, null];
    show();
    try {
      const typed = {
        gpus: order.gpus && Number(order.gpus),
        preemptible: "preemptible" in order,
        requeue: "requeue" in order,
      };
      const job = await (await send("POST", "jobs", {}, { ...order, ...typed })).json();
      say(`Submitted job ${job.id}.`);
    } catch (error) {
      refusal = localTimes(error.message);
    }
    sending = false;
    show();
    refresh();
  }

  function form() {
    const chosen = profiles.find((profile) => profile.slug === slug);
    const counts = (chosen?.counts ?? []).map(({ gpus }) => [gpus, count(gpus, "GPU")]);
    const images = (chosen?.images ?? []).map((image) => [image.name, image.display_name]);
    const named = profiles.map((profile) => [
      profile.slug,
      profileName(profile) + (profile.free == null ? "" : ` (${profile.free} free)`),
    ]);
    return h(
      "form.gpu-panel.gpu-submit",
      { onsubmit: submit },
      field(
        "Command or notebook",
        text("command", "python train.py --epochs 10", { required: true, class: "font-monospace" }),
        "is-whole",
      ),
      field(
        "Profile",
        select(
          "profile",
          [["", "Soonest to start"], ...named],
          (event) => ((slug = event.target.value), show()),
        ),
      ),
      counts.length > 1 && field("How many", select("gpus", counts)),
      images.length > 1 && field("Image", select("image", [["", "Automatic"], ...images])),
      field("Folder", text("cwd", "your home")),
      field("Time limit", text("time", "such as 4h")),
      servers.some(({ name }) => name) &&
        field(
          "Home and image of",
          select(
            "server",
            ["", ...servers.map(({ name }) => name).filter(Boolean)].map((name) => [name, serverName(name)]),
          ),
        ),
      h(
        ".gpu-checks",
        { key: "options" },
        checkbox("requeue", "Run it again if its GPUs are taken back", true),
        viewer.hasPreemptible &&
          checkbox("preemptible", "Preemptible: it may pass your limit on spare GPUs, and is the first to go"),
      ),
      h("button.btn.btn-primary", { "aria-disabled": sending && "true" }, sending ? "Submitting…" : "Submit"),
      refusal && h("p.alert.alert-danger.is-whole", { role: "alert" }, refusal),
    );
  }

  function show() {
    if (!answer) return;
    const jobOf = (id) => answer.jobs.find((job) => job.id === id);
    const known = { jobOf, profiles, held };
    const current = answer.jobs
      .filter((job) => !job.cause)
      .sort((a, b) => (a.state === "waiting") - (b.state === "waiting"));
    const ended = answer.jobs
      .filter((job) => job.cause)
      .sort((a, b) => Date.parse(b.ended) - Date.parse(a.ended));
    redraw(
      root,
      section(
        "New job",
        h("span.gpu-quiet", "It runs in your home, and needs no server."),
        answer.enabled ? form() : empty("Jobs are off on this hub."),
      ),
      list("Running and waiting", current, pages[0], known, "You have no job running or waiting."),
      ended.length > 0 && list("Ended", ended, pages[1], known),
    );
  }

  follow(
    () => read("jobs", { user: viewer.name }),
    (data) => ((answer = data), show()),
  );
  follow(
    () => read("profiles"),
    (menu) => ((profiles = menu.profiles.filter((profile) => profile.state)), show()),
  );
  return (own) => (([servers, held] = [own.servers, own.running]), show());
}
