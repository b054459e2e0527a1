// A job, a sweep or one of its runs, in words.

import { count, duration, exactDuration, localTimes, number, profileName, since } from "./words.js";

export const RUN_STATES = ["running", "starting", "waiting", "succeeded", "failed", "cancelled"];
const SHELL = ["bash", "-o", "pipefail", "-c"];

export const capital = (text) => text.replace(/^./, (letter) => letter.toUpperCase());
export const isSweep = (job) => Boolean(job.each);
export const isBlocked = (job) => ["waits_for_jobs", "cpu_jobs_limit"].includes(job.code) && !job.cause;
export const labelOf = (job) =>
  `${isSweep(job) ? "sweep" : "job"} ${job.name && !job.sweep ? `${job.name} (${job.id})` : job.id}`;

const quoted = (word) => (/^[\w@%+=:,./{}-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

/** As it was typed, without the shell that the hub put around it. */
export function commandText({ command }) {
  const [text, , ...values] = command.slice(SHELL.length);
  if (!text || SHELL.some((word, index) => command[index] !== word)) return command.map(quoted).join(" ");
  return text.replace(/"\$\{(\d+)\}"|\$\{(\d+)\}/g, (all, one, other) => values[(one ?? other) - 1] ?? all);
}

export function gpusText(job, profiles) {
  if (job.units === 0) return "No GPU";
  const profile = profiles.find(({ slug }) => slug === job.profile);
  const each = `${job.units / job.nodes} × ${job.gpu_type ?? (profile ? profileName(profile) : job.profile)}`;
  return job.nodes > 1 ? `${each} on each of ${job.nodes} nodes` : each;
}

export const sizeText = ({ cpus, memory }) =>
  [cpus && count(cpus, "CPU"), memory && `${number(memory / 2 ** 30)} GB of memory`].filter(Boolean).join(", ");

export const nodesText = (job) => (job.node_names.length ? job.node_names.join(", ") : job.node);

export function timeText(job) {
  if (!job.started) return job.ended ? "did not start" : `waited ${since(job.submitted)}`;
  const seconds = ((job.ended ? Date.parse(job.ended) : Date.now()) - Date.parse(job.started)) / 1000;
  return duration(seconds) + (job.time_limit && !isSweep(job) ? ` of ${exactDuration(job.time_limit)}` : "");
}

/** Its place in line, and why it waits or how it ended. */
export function standingText(job) {
  const estimate = job.estimate === "unknown" ? "" : `; estimated wait: ${job.estimate}`;
  return localTimes(
    [job.place && `Number ${job.place} in line${estimate}.`, job.message].filter(Boolean).join(" "),
  );
}

export const countsText = ({ counts }) =>
  RUN_STATES.filter((state) => counts[state])
    .map((state) => `${number(counts[state])} ${state}`)
    .join(", ");

export const valuesText = (run, keys = Object.keys(run.values)) =>
  keys.map((key) => `${key}=${run.values[key]}`).join(" ");

export function sourceText({ snapshot, commit, dirty }) {
  if (!snapshot) return "No snapshot: live files";
  const changes = dirty === false ? "" : `${dirty ? "" : ", perhaps"} with uncommitted changes`;
  return commit ? `Commit ${commit.slice(0, 7)}${changes}` : "Snapshot, with no commit";
}

export function usageText({ mean_utilisation: mean, peak_memory_mib: peak }) {
  if (mean == null) return "Use unknown";
  return `${number(mean, 0)}% mean` + (peak == null ? "" : `, ${number(peak / 1024, 1)} GB peak`);
}

/** As a terminal would leave it: no colour codes, and only the last state of a progress bar. */
export function plainOutput(text) {
  const lines = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}
