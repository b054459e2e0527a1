// What the list of jobs, a sweep's runs and a job's dialog have in common.

import { attempt, cancelButton, confirm } from "./acting.js";
import { h } from "./dom.js";
import { send } from "./hub.js";
import { capital, commandText, isBlocked, isSweep, labelOf, sizeText, usageText } from "./jobwords.js";
import { button, facts, pill } from "./parts.js";
import { count, exactDuration } from "./words.js";

const TONES = {
  waiting: "warning",
  starting: "secondary",
  running: "primary",
  succeeded: "good",
  failed: "danger",
  cancelled: "secondary",
};

export const commandOf = (job) => h("code.gpu-command", commandText(job));
export const statePill = (job) =>
  pill(isBlocked(job) ? "Blocked" : capital(job.cause ?? job.state), TONES[job.state]);

export const usageOf = ({ usage }) =>
  usage &&
  h(
    "span.gpu-detail",
    { title: usage.text },
    usageText(usage),
    usage.smaller_profile && h("span.d-block.gpu-warned", `Would fit ${usage.smaller_profile}`),
  );

/** What a row has no room for. `more` are further [name, text]. */
export function factsOf(job, ...more) {
  const limits = [
    job.time_limit && `${exactDuration(job.time_limit)}${isSweep(job) ? " for each run" : ""}`,
    job.signal_before && `SIGTERM ${exactDuration(job.signal_before)} before its end`,
    job.retries > 0 && count(job.retries, "retry", "retries"),
    job.max_running && `${count(job.max_running, "run")} at a time`,
  ];
  const after = [...job.after.map((id) => `${id} succeeds`), ...job.after_any.map((id) => `${id} ends`)];
  return facts([
    ...more,
    ["Folder", job.cwd],
    ["Code", job.source?.message],
    ["Size", sizeText(job)],
    ["Limits", limits.filter(Boolean).join(", ")],
    ["After", after.join(", ")],
    ["Use", job.usage?.text],
  ]);
}

function cancelSweepButton(sweep) {
  async function cancel() {
    const { waiting, starting, running } = sweep.counts;
    const effect = `This ends the ${count(waiting + starting + running, "run")} that it has left. Output and files stay.`;
    if ((await confirm(`Cancel your ${labelOf(sweep)}?`, effect, "Cancel the sweep")) === null) return;
    await attempt(() => send("DELETE", `jobs/${sweep.id}`), `Cancelled your ${labelOf(sweep)}.`);
  }
  return button("Cancel", `Cancel your ${labelOf(sweep)}`, cancel, "gpu-danger");
}

function retryButton(job, unsuccessful) {
  async function retry() {
    const what = isSweep(job) ? `The ${count(unsuccessful, "run")} that did not succeed` : "It";
    const code = job.source?.snapshot ? "the code as it was first submitted" : "the files as they then are";
    const effect = `${what} will wait again, and run from the start with ${code}.`;
    if ((await confirm(`Retry your ${labelOf(job)}?`, effect, "Run it again")) === null) return;
    await attempt(() => send("POST", `jobs/${job.id}/retry`), `Your ${labelOf(job)} waits again.`);
  }
  return button("Retry", `Retry your ${labelOf(job)}`, retry);
}

export function actionsFor(job) {
  const unsuccessful = isSweep(job)
    ? job.counts.failed + job.counts.cancelled
    : Number(["failed", "cancelled"].includes(job.state));
  return [
    unsuccessful > 0 && !job.interactive && retryButton(job, unsuccessful),
    !job.cause && (isSweep(job) ? cancelSweepButton(job) : cancelButton({ user: job.user, job: job.id })),
  ];
}
