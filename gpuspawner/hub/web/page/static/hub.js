// Asking the hub, once or again and again.

import { draw, h } from "./dom.js";

export const base = window.jhdata.base_url;
export const viewer = JSON.parse(document.getElementById("gpu-view").dataset.viewer);

const SILENT = "The hub is not answering, so this page may be out of date.";

export async function send(method, path, query = {}, body = undefined, seconds = 30) {
  const headers = { "X-XSRFToken": window.jhdata.xsrf_token, "Content-Type": "application/json" };
  const options = { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(seconds * 1000) };
  const response = await fetch(`${base}api/gpu/${path}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error(
      method === "GET" ? SILENT : "The hub did not answer; see whether it worked, then try again.",
    );
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  const { message } = answer;
  if (response.status === 403 && /xsrf|log in/i.test(message)) {
    throw new Error("Your login has ended; reload this page to log in again.");
  }
  throw Object.assign(new Error(message ?? SILENT), { status: response.status, answer });
}

/** `live` keeps the request out of the hub's log. */
export const read = async (path, query = {}) => (await send("GET", path, { ...query, live: 1 })).json();

/** With no `name`, the file gets the one that the hub gives it. */
export async function download(path, query, name) {
  const response = await send("GET", path, query);
  name ??= response.headers.get("Content-Disposition").split('"')[1];
  const url = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60000);
}

const troubles = new Map();
const followed = new Set();

/**
 * Loads now and every few seconds while the tab is in view. Returns a function that loads again at once.
 * `load` is told whether it is only the time that has come, as opposed to something having happened.
 */
export function follow(load, show, seconds = 3) {
  let timer;
  let latest = 0;
  async function run(isRoutine) {
    clearTimeout(timer);
    const mine = ++latest;
    let pause = seconds;
    try {
      const data = await load(isRoutine === true);
      if (mine !== latest) return;
      troubles.delete(run);
      pause = data?.refresh_seconds ?? seconds;
      show(data);
    } catch (error) {
      if (mine !== latest) return;
      troubles.set(run, error.message);
    }
    const texts = [...new Set(troubles.values())];
    draw(
      document.getElementById("gpu-trouble"),
      texts.map((text) => h("p.alert.alert-danger", text)),
    );
    timer = setTimeout(() => document.hidden || run(true), pause * 1000);
  }
  followed.add(run);
  run();
  return run;
}

export const refresh = () => followed.forEach((run) => run());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
