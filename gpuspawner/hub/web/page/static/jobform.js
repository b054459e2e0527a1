// The form for a new job. What most jobs do not need is folded away.

import { say } from "./acting.js";
import { h } from "./dom.js";
import { checkbox, field, select, text } from "./forms.js";
import { refresh, send, viewer } from "./hub.js";
import { eachOf, orderOf } from "./joborder.js";
import { isSweep, labelOf } from "./jobwords.js";
import { quiet } from "./parts.js";
import { count, localTimes, profileName, serverName } from "./words.js";

const DOUBLE_CLICK_MS = 2000;
const FOLDED = {
  each: "Values",
  max_running: "Runs at a time",
  after: "After these succeed",
  after_any: "After these end",
  retries: "Retries",
  signal_before: "Signal before the limit",
  nodes: "Nodes",
  cpus: "CPUs",
  memory: "Memory",
  env: "Variables",
  live: "Live files",
};
const LABELS = { ...FOLDED, time: "Time limit", preemptible: "Preemptible" };

const option = (name, placeholder, more) => field(LABELS[name], text(name, placeholder, more));
// A browser cannot point at a wrong number that is folded away, and would then do nothing at all.
const oninvalid = (event) => (event.target.closest("details").open = true);
const amount = (name, placeholder, min = 1, step = 1) =>
  option(name, placeholder, { type: "number", min, step, oninvalid });
const lines = (name, placeholder) =>
  field(
    LABELS[name],
    h("textarea.form-control.font-monospace", {
      name,
      placeholder,
      rows: 2,
      spellcheck: "false",
      autocomplete: "off",
    }),
  );
const group = (title, hint, ...fields) => h("fieldset", h("legend", title), fields, quiet(hint));

/** The hub's sentences name the command's options. */
const inFormsWords = (sentence) =>
  localTimes(sentence).replace(/(?<= )--([a-z-]+)/g, (flag, name) => {
    const label = LABELS[name.replaceAll("-", "_")];
    return label ? `“${label}”` : flag;
  });

function sweepHint(values) {
  try {
    const lists = Object.values(eachOf(values ?? ""));
    if (lists.length)
      return `This makes ${count(
        lists.reduce((runs, list) => runs * list.length, 1),
        "run",
      )}.`;
  } catch {
    // It is still being typed.
  }
  return "The command runs for each combination, with a value in place of each key, such as {lr}.";
}

function foldedOptions(typed) {
  const given = Object.keys(FOLDED).filter((name) => typed[name]?.trim());
  return h(
    "details.gpu-options.is-whole",
    { key: "folded" },
    h(
      "summary",
      "More options",
      given.length > 0 && `, with ${given.map((name) => `“${FOLDED[name]}”`).join(", ")} set`,
    ),
    h(
      "div",
      group(
        "Sweep",
        sweepHint(typed.each),
        lines("each", "lr=0.1,0.01\nseed=1,2,3"),
        amount("max_running", "no limit"),
      ),
      group(
        "Code and environment",
        "Each line sets one variable. The values are kept in your home.",
        lines("env", "WANDB_PROJECT=thesis"),
        h(".gpu-checks", checkbox("live", "Live files: take no snapshot")),
      ),
      group(
        "Pipeline",
        "Give names or ids of your jobs, with commas between them.",
        option("after", "such as lr"),
        option("after_any"),
      ),
      group(
        "Long run",
        "It is retried if its node is lost or, with a signal, at its time limit.",
        amount("retries", "0", 0),
        option("signal_before", "such as 5m"),
      ),
      group(
        "Size",
        "GPUs, CPUs and memory are for each node, up to what the profile gives.",
        amount("nodes", "1"),
        amount("cpus", "the profile's", 0.01, "any"),
        option("memory", "such as 32G"),
      ),
    ),
  );
}

/** A box that takes any allowed image, and suggests the listed ones. */
const typedImage = ({ images, typed_image: { patterns } }) => [
  text("image", patterns.join(" or "), { list: "gpu-images" }),
  h(
    "datalist",
    { id: "gpu-images" },
    images.map((image) => h("option", { value: image.name }, image.display_name)),
  ),
];

/** `changed()` is to draw the form again. Returns the function that describes it. */
export function jobForm(changed) {
  let refusal, sending;
  let typed = {};
  let last = {};

  /** The same id for a double click, and for a second try after no answer, so the hub makes one job. */
  function requestId(order) {
    const body = JSON.stringify(order);
    if (last.body !== body || Date.now() > last.until) {
      last = { body, id: crypto.getRandomValues(new Uint32Array(4)).join("-") };
    }
    return last.id;
  }

  async function submit(event) {
    event.preventDefault();
    if (sending) return;
    [sending, refusal] = [true, null];
    changed();
    try {
      const order = orderOf(event.target);
      const job = await (await send("POST", "jobs", {}, { ...order, request_id: requestId(order) })).json();
      last.until = Date.now() + DOUBLE_CLICK_MS;
      const runs = isSweep(job) ? `, with ${count(job.total, "run")}` : "";
      say([`Submitted ${labelOf(job)}${runs}.`, job.choice, job.source?.message].filter(Boolean).join(" "));
    } catch (error) {
      refusal = inFormsWords(error.message);
    }
    sending = false;
    changed();
    refresh();
  }

  const oninput = (event) => ((typed = Object.fromEntries(new FormData(event.currentTarget))), changed());

  return function form(profiles, servers) {
    const chosen = profiles.find((profile) => profile.slug === typed.profile);
    const possible = chosen ? [chosen] : profiles;
    const offered = possible.flatMap((profile) => profile.counts.map(({ gpus }) => gpus));
    const payers = new Set(possible.flatMap((profile) => profile.accounts.map(({ name }) => name)));
    const accounts = [...payers].sort().map((name) => [name, name]);
    const amounts = chosen ? offered : [...new Set(offered)].sort((a, b) => a - b);
    const counts = amounts.map((gpus) => [gpus, count(gpus, "GPU")]);
    const images = (chosen?.images ?? []).map((image) => [image.name, image.display_name]);
    const sizes = (chosen?.sizes ?? []).map((size) => [size.name, size.display_name]);
    const named = profiles.map((profile) => [
      profile.slug,
      profileName(profile) + (profile.free == null ? "" : ` (${profile.free} free)`),
    ]);
    const names = servers?.map(({ name }) => name).filter(Boolean) ?? [];
    const hasNoServer =
      servers && !servers.some(({ name, state }) => name === (typed.server ?? "") && state === "ready");
    return h(
      "form.gpu-panel.gpu-submit",
      { onsubmit: submit, oninput },
      field(
        "Command or notebook",
        text("command", "python train.py --epochs 10", { required: true, class: "font-monospace" }),
        "is-whole",
      ),
      field("Profile", select("profile", [["", "A whole card, soonest"], ...named])),
      counts.length > 1 && field("How many", select("gpus", counts)),
      sizes.length > 0 && field("Size", select("size", [["", "Automatic"], ...sizes])),
      chosen?.typed_image
        ? field("Image", typedImage(chosen))
        : images.length > 1 && field("Image", select("image", [["", "Automatic"], ...images])),
      accounts.length > 1 && field("Account", select("account", [["", "Automatic"], ...accounts])),
      field("Folder", text("cwd", "your home")),
      option("time", "such as 4h"),
      field("Name", text("name", "optional", { maxlength: 64 })),
      names.length > 0 &&
        field(
          "Home and image of",
          select(
            "server",
            ["", ...names].map((name) => [name, serverName(name)]),
          ),
        ),
      foldedOptions(typed),
      h(
        ".gpu-checks",
        { key: "options" },
        checkbox("requeue", "Run it again if its GPUs are taken back", true),
        viewer.hasPreemptible &&
          checkbox("preemptible", "Preemptible: it may pass your limit on spare GPUs, and is the first to go"),
      ),
      h("button.btn.btn-primary", { "aria-disabled": sending && "true" }, sending ? "Submitting…" : "Submit"),
      hasNoServer &&
        h(
          "p.gpu-quiet.is-whole",
          { key: "no server" },
          "Your server is not running, so no snapshot can be taken, and the folder is checked only when the job starts.",
        ),
      refusal && h("p.alert.alert-danger.is-whole", { key: "refusal", role: "alert" }, refusal),
    );
  };
}
