// Changes: ask first where they cannot be undone, and say how they went.

import { draw, h } from "./dom.js";
import { refresh, send, viewer } from "./hub.js";
import { button } from "./parts.js";
import { localTimes, noun, whose } from "./words.js";

let fading;

/** Only good news fades by itself. With no text, it takes back what was said. */
export function say(text, tone = "success") {
  const region = document.getElementById("gpu-said");
  const close = () => draw(region);
  const dismiss = h("button.btn-close", { type: "button", "aria-label": "Dismiss", onclick: close });
  draw(region, text && h("p.alert", { class: `alert-${tone}` }, h("span", text), dismiss));
  clearTimeout(fading);
  if (tone === "success") fading = setTimeout(close, 8000);
}

export async function attempt(work, done) {
  try {
    await work();
    if (done) say(done);
    return true;
  } catch (error) {
    say(localTimes(error.message), "danger");
    return false;
  } finally {
    refresh();
  }
}

/** A modal dialog that is gone once closed. */
export function dialog(label, onclose) {
  const element = document.createElement("dialog");
  element.className = "gpu-dialog";
  element.setAttribute("aria-label", label);
  element.onclose = () => (element.remove(), onclose());
  document.querySelector(".gpu-page").append(element);
  return element;
}

/** Resolves to the reason given, which may be empty, or to null if the answer is no. `effect` is a sentence, or elements. */
export function confirm(question, effect, verb, reasonFor) {
  return new Promise((resolve) => {
    const box = dialog(question, () =>
      resolve(box.returnValue ? (box.querySelector("input")?.value ?? "") : null),
    );
    const reason = h("input.form-control", { maxlength: viewer.maxReason, autocomplete: "off" });
    const no = h("button.btn.gpu-plain", { type: "button", onclick: () => box.close() }, "Go back");
    draw(
      box,
      h(
        "form",
        { method: "dialog" },
        h("h2", question),
        typeof effect === "string" ? h("p", effect) : effect,
        reasonFor && h("label.d-block.mb-3", `Reason, which ${reasonFor} will see (optional)`, reason),
        h(".gpu-buttons", no, h("button.btn.btn-danger", { value: "yes" }, verb)),
      ),
    );
    box.showModal();
  });
}

const target = ({ user, server, job }) => (job ? { user, job } : { user, server });
const act = (action, row, reason = "") => send("POST", "actions", {}, { action, ...target(row), reason });
const isOwn = (row) => row.user === viewer.name;
export const nameOf = (row) => (isOwn(row) ? `your ${noun(row)}` : whose(row));
const requestOf = (row) => (row.switch ? `the switch of ${nameOf(row)}` : nameOf(row));

export function cancelButton(row) {
  async function cancel() {
    const effect = "It is not started again. Its output, and the files that it has written, stay.";
    const reason = await confirm(`Cancel ${nameOf(row)}?`, effect, "Cancel the job", !isOwn(row) && row.user);
    if (reason !== null) await attempt(() => act("cancel", row, reason), `Cancelled ${nameOf(row)}.`);
  }
  return button("Cancel", `Cancel ${nameOf(row)}`, cancel, "gpu-danger");
}

export function stopButton(row) {
  if (row.job) return cancelButton(row);
  async function stop() {
    const effect =
      viewer.pauses && !isOwn(row)
        ? "Its variables are saved first, where they can be, and come back at its next start. Whatever it is running ends. Files in the home stay."
        : "Whatever it is running ends, and unsaved work and variables are lost. Files in the home stay.";
    const reason = await confirm(`Stop ${nameOf(row)}?`, effect, "Stop the server", !isOwn(row) && row.user);
    if (reason === null) return;
    say(`Stopping ${nameOf(row)}…`);
    await attempt(async () => {
      const { status } = await act("stop", row, reason);
      say(
        status === 202 ? `Stopping ${nameOf(row)}, which takes a little longer.` : `Stopped ${nameOf(row)}.`,
      );
    });
  }
  return button("Stop", `Stop ${nameOf(row)}`, stop, "gpu-danger");
}

export function removeButton(row) {
  if (row.job) return cancelButton(row);
  const [verb, name] = [isOwn(row) ? "Leave the line" : "Remove", requestOf(row)];
  async function remove() {
    const effect = `${row.switch ? "The server runs on as it is. " : ""}The place is lost, and a new request starts from the back.`;
    const reason = await confirm(`Take ${name} out of line?`, effect, verb, !isOwn(row) && row.user);
    if (reason !== null) await attempt(() => act("remove", row, reason), `Took ${name} out of line.`);
  }
  return button(verb, `${verb}: ${name}`, remove, "gpu-danger");
}

export const moveButtons = (row) =>
  ["front", "back"].map((end) =>
    button(`To ${end}`, `To ${end}: ${requestOf(row)}`, () =>
      attempt(() => act(end, row), `Moved ${requestOf(row)} to the ${end}.`),
    ),
  );

export function keepButton(row) {
  const ask = async () => (await send("POST", "keep", { user: row.user, server: row.server })).json();
  const keep = () => attempt(async () => say((await ask()).message));
  return button("Keep it", `Keep it: ${nameOf(row)}`, keep, "btn-primary");
}
