// Pausing, resuming and switching one's own server. An `entry` is one of the queue's `servers`, with its `id` if it runs.

import { attempt, confirm, nameOf, say } from "./acting.js";
import { h } from "./dom.js";
import { send } from "./hub.js";
import { button, detail } from "./parts.js";
import { count, gpus, localTimes, size } from "./words.js";

const SAVE_SECONDS = 900; // the hub answers a pause only when the kernels are saved

const ask = (method, route, { server, id }, body) =>
  send(method, route, { server, ...(id && { id }) }, body, SAVE_SECONDS);

function losses(list) {
  const where = (loss) => loss.notebook && loss.notebook !== loss.name && `in ${loss.notebook}`;
  const item = (loss) => h("li", h("code", loss.name), `: ${loss.why}`, detail(where(loss)));
  // It can scroll, so the keyboard has to reach it.
  return list.length > 0 && h("ul.gpu-losses", { tabindex: 0, "aria-label": "Not saved" }, list.map(item));
}

export function pauseButton(entry) {
  const name = nameOf(entry);
  async function pause(force) {
    say(`Saving the variables of ${name}…`, "info");
    try {
      const { status } = await ask("POST", "pause", entry, { force });
      say(status === 202 ? `Pausing ${name}, which takes a little longer.` : `Paused ${name}.`);
    } catch (error) {
      if (force || error.answer?.code !== "pause_would_lose") throw error;
      say(null);
      const effect = [h("p", "This cannot be saved, and would be lost. The rest comes back."), losses(error.answer.losses)];
      if ((await confirm(`Pause ${name}?`, effect, "Pause all the same")) !== null) await pause(true);
    }
  }
  return button("Pause", `Pause ${name}`, () => attempt(() => pause(false)));
}

export function resumeButton(entry) {
  const resume = () => attempt(() => ask("POST", "resume", entry, {}), `Resuming ${nameOf(entry)}.`);
  return button("Resume", `Resume ${nameOf(entry)}`, resume, "btn-primary");
}

export function freshButton(entry) {
  const name = nameOf(entry);
  async function start() {
    const effect = "It starts without its saved variables. Your notebooks and other files stay.";
    if ((await confirm(`Start ${name} fresh?`, effect, "Start fresh")) === null) return;
    await attempt(() => ask("POST", "resume", entry, { fresh: true }), `Starting ${name}.`);
  }
  return button("Start fresh", `Start fresh: ${name}`, start, "gpu-danger");
}

export const savedText = ({ kernels, bytes }) =>
  kernels ? `${count(kernels, "kernel")} saved, ${size(bytes)}` : "No kernel was running";

export function switchNote(entry) {
  if (!entry?.switch) return null;
  const { switch: move, waiting } = entry;
  const name = nameOf(entry);
  const cancel = () => attempt(() => ask("DELETE", "switch", entry), `Cancelled the switch of ${name}.`);
  const force = () => attempt(() => ask("POST", "switch", entry, { ...move.options, force: true }));
  return h(
    ".alert.alert-info",
    { key: "switch" },
    h("p", h("strong", `Switching to ${waiting ? gpus(waiting) : (move.options.profile ?? "another profile")}`)),
    h("p", localTimes(move.message)),
    waiting?.place && h("p", `Number ${waiting.place} in line. Estimated wait: ${waiting.estimate.text}.`),
    losses(move.losses),
    move.phase !== "moving" &&
      h(
        ".gpu-buttons",
        move.losses.length > 0 && button("Switch all the same", `Switch all the same: ${name}`, force, "gpu-danger"),
        button("Cancel the switch", `Cancel the switch of ${name}`, cancel),
      ),
  );
}

export const problemNote = (entry) =>
  entry?.problem &&
  h("p.alert.alert-warning", { key: "problem" }, localTimes(entry.problem.message));
