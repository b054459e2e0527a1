// Changes: ask first where they cannot be undone, and say how they went.

import { draw, focusKeeper, h, hold } from "./dom.js";
import { refresh, send, viewer } from "./hub.js";
import { button } from "./parts.js";
import { placeToast, say } from "./toast.js";
import { count, localTimes, noun, whose } from "./words.js";

export { say };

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
  const refocus = focusKeeper();
  element.onclose = () => {
    element.remove();
    placeToast();
    refocus();
    onclose();
  };
  document.querySelector(".gpu-page").append(element);
  queueMicrotask(placeToast); // by when the caller has opened it
  return element;
}

/** Resolves to the reason given, which may be empty, or to null if the answer is no. `effect` is a sentence, or elements. */
export function confirm(question, effect, verb, reasonFor) {
  return new Promise((resolve) => {
    const box = dialog(question, () =>
      resolve(box.returnValue ? (box.querySelector("input")?.value ?? "") : null),
    );
    const reason = h("input.form-control", { maxlength: viewer.maxReason, autocomplete: "off", autofocus: true });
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

/** An action names the lease, request or job that was shown, and so never hits a later one of the same name. */
export const idOf = (row) => row.job ?? row.id;
const isOwn = (row) => row.user === viewer.name;
export const nameOf = (row) => (isOwn(row) ? `your ${noun(row)}` : whose(row));
const requestOf = (row) => (row.switch ? `the switch of ${nameOf(row)}` : nameOf(row));
const namesOf = (rows, kind) => (rows.length === 1 ? requestOf(rows[0]) : count(rows.length, kind));
const labelOf = (chosen) => (Array.isArray(chosen) ? "the chosen" : requestOf(chosen));
const sentences = (...texts) => texts.filter(Boolean).join(" ");

/** `done(rows, answer)` says how it went for those that it reached. The others are named after that. */
function act(action, rows, more, done, undo) {
  return attempt(async () => {
    const response = await send("POST", "actions", {}, { action, ids: rows.map(idOf), ...more });
    const answer = { ...(await response.json()), isSlow: response.status === 202 };
    const why = new Map(answer.skipped.map(({ id, message }) => [id, message]));
    const [reached, missed] = [false, true].map((is) => rows.filter((row) => why.has(idOf(row)) === is));
    const notes = missed.slice(0, 3).map((row) => `Not ${requestOf(row)}: ${why.get(idOf(row))}`);
    const text = sentences(done(reached, answer), ...notes, missed.length > 3 && `Nor ${missed.length - 3} more.`);
    say(text, missed.length ? "warning" : "success", undo?.(reached, answer));
  });
}

/** As confirm(), for what ends these rows. Several are listed, and their users can be given a reason. */
function confirmFor(rows, question, effect, verb) {
  const others = [...new Set(rows.filter((row) => !isOwn(row)).map((row) => row.user))];
  const items = rows.map((row) => h("li", requestOf(row)));
  const list = rows.length > 1 && h("ul.gpu-losses", { tabindex: 0, "aria-label": "Chosen" }, items);
  return confirm(question, [h("p", effect), list], verb, others.length > 1 ? "their users" : others[0]);
}

export function cancelButton(row) {
  async function cancel() {
    const effect = "It is not started again. Its output, and the files that it has written, stay.";
    const reason = await confirmFor([row], `Cancel ${nameOf(row)}?`, effect, "Cancel the job");
    if (reason !== null) await act("cancel", [row], { reason }, () => `Cancelled ${nameOf(row)}.`);
  }
  return button("Cancel", `Cancel ${nameOf(row)}`, cancel, "gpu-danger");
}

function stopEffect(rows) {
  const [its, it] = rows.length > 1 ? ["Each server’s", "they are"] : ["Its", "it is"];
  return sentences(
    viewer.pauses && !rows.some(isOwn)
      ? `${its} variables are saved first, where they can be, and come back at its next start. Whatever ${it} running ends.`
      : `Whatever ${it} running ends, and unsaved work and variables are lost.`,
    rows.some((row) => row.job) && "Jobs are cancelled.",
    "Files in the home stay.",
  );
}

/** This and the next two take a row, or a list of them. */
export function stopButton(chosen) {
  if (chosen.job) return cancelButton(chosen);
  // A job on several nodes has a row for each.
  const rows = [...new Map([chosen].flat().map((row) => [idOf(row), row])).values()];
  const hasJobs = rows.some((row) => row.job);
  const named = (some) => namesOf(some, hasJobs ? "holder" : "server");
  async function stop() {
    const verb = rows.length > 1 ? "Stop them" : `Stop the ${hasJobs ? "job" : "server"}`;
    const reason = await confirmFor(rows, `Stop ${named(rows)}?`, stopEffect(rows), verb);
    if (reason === null) return;
    say(`Stopping ${named(rows)}…`, "info");
    await act("stop", rows, { reason }, (some, { isSlow }) =>
      isSlow ? `Stopping ${named(some)}, which takes a little longer.` : `Stopped ${named(some)}.`,
    );
  }
  return button("Stop", `Stop ${labelOf(chosen)}`, stop, "gpu-danger");
}

export function removeButton(chosen) {
  if (chosen.job) return cancelButton(chosen);
  const rows = [chosen].flat();
  const verb = rows.every(isOwn) ? "Leave the line" : "Remove";
  async function remove() {
    const effect = sentences(
      rows.some((row) => row.switch) && "A server that waits to switch runs on as it is.",
      rows.some((row) => row.job) && "Jobs are cancelled.",
      "The place is lost, and a new request starts from the back.",
    );
    const question = `Take ${namesOf(rows, "request")} out of line?`;
    const reason = await confirmFor(rows, question, effect, verb);
    if (reason === null) return;
    await act("remove", rows, { reason }, (some) => `Took ${namesOf(some, "request")} out of line.`);
  }
  return button(verb, `${verb}: ${labelOf(chosen)}`, remove, "gpu-danger");
}

/** A move asks no question, so its buttons ignore the pointer while the rows may be changing places. */
export function moveButtons(chosen) {
  const undo =
    (rows, { move }) =>
    () =>
      act("undo", rows, { move }, (some) => `Undid the move of ${namesOf(some, "request")}.`);
  const mover = (end) =>
    button(`To ${end}`, `To ${end}: ${labelOf(chosen)}`, (event) => {
      hold(event.currentTarget.parentNode);
      act(end, [chosen].flat(), {}, (some) => `Moved ${namesOf(some, "request")} to the ${end}.`, undo);
    });
  return h("span.gpu-buttons", { "data-steady": true }, mover("front"), mover("back"));
}

export function keepButton(row) {
  const ask = async () => (await send("POST", "keep", { user: row.user, server: row.server })).json();
  const keep = () => attempt(async () => say((await ask()).message));
  return button("Keep it", `Keep it: ${nameOf(row)}`, keep, "btn-primary");
}
