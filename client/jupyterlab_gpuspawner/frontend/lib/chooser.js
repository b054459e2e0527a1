// The Change GPU dialog.
import { openDialog } from "./dialog.js";
import { button, element, update } from "./dom.js";
import { Profile } from "./profile.js";

const ABOUT = "Your variables move with you, once no cell is running. Until then you can go on working here.";
const TO_CPU = "This profile has no GPU, so any tensors and models that are on one will be moved to the CPU.";

// `submit` takes spawn options, and resolves to a refusal, to "" if it is done, or to null if nothing happened.
export function chooseProfile(api, present, submit) {
  const profiles = new Map();
  const usage = element("p", {}, "Asking the hub…");
  const list = element("div", { className: "gpuspawner-profiles" });
  const note = element("p", {});
  const refusal = element("p", { className: "gpuspawner-refusal" });
  list.setAttribute("role", "radiogroup");
  list.setAttribute("aria-label", "Profile");
  note.setAttribute("role", "status");
  refusal.setAttribute("role", "alert");
  const chosen = () => [...profiles.values()].find((profile) => profile.isChosen);
  let sending = false;

  const go = button("Change GPU", "accept", async () => {
    if (sending) return;
    [sending, refusal.textContent] = [true, ""];
    draw();
    const answer = await submit(chosen().options);
    [sending, refusal.textContent] = [false, answer ?? ""];
    if (answer === "") dialog.close();
    draw();
  });
  const buttons = [button("Cancel", "reject", () => dialog.close()), go];
  const dialog = openDialog("Change GPU", [element("p", {}, ABOUT), usage, list], buttons);
  go.parentNode.before(note, refusal); // in view, however long the list is

  function draw() {
    const profile = chosen();
    const textContent = sending ? "Checking…" : profile?.waits ? "Join the line" : "Change GPU";
    update(go, { disabled: !profile, textContent });
    update(note, { textContent: profile && !profile.hasGpu && profiles.get(present.profile) !== profile ? TO_CPU : "" });
  }

  function show(content) {
    const first = profiles.size === 0;
    const budgets = content.budgets.map((budget) => budget.text);
    update(usage, { textContent: ["Any GPUs that this server holds are counted as free.", ...budgets].join(" ") });
    for (const [slug, { node }] of profiles) {
      if (!content.profiles.some((one) => one.slug === slug) && profiles.delete(slug)) node.remove();
    }
    for (const one of content.profiles) {
      const isPresent = one.slug === present.profile;
      if (!profiles.has(one.slug)) {
        profiles.set(one.slug, new Profile(isPresent ? { ...present } : {}, draw));
        list.append(profiles.get(one.slug).node);
      }
      profiles.get(one.slug).draw(one, isPresent);
    }
    if (first) list.querySelector("input:enabled")?.focus();
  }

  (async () => {
    while (dialog.open) {
      const { ok, body } = document.hidden && profiles.size ? {} : await api.server("GET", "gpuspawner/profiles");
      if (ok && body.profiles) show(body);
      else if (body) update(usage, { textContent: body.message });
      draw();
      await new Promise((resolve) => setTimeout(resolve, 1000 * (body?.refresh_seconds ?? 5)));
    }
  })();
  draw();
}
