// The stop warning. JupyterLab's own notifications are cut at 140 characters, and can be silenced.
import { button, element, update } from "./dom.js";
import { isUrgent, reasonText, stopText } from "./text.js";

const LAST_CALL = 120; // seconds before the stop at which a dismissed warning comes back
const MARK = "⚠ ";
const SAVING = "Your variables will be saved first, and come back when you resume. A running cell is interrupted.";
const EARLY = "early";

// An early warning stays dismissed across reloads and tabs. A browser may refuse storage.
const remembered = {
  key: `jupyterlab-gpuspawner:dismissed:${new URL(import.meta.url).pathname}`,
  get() {
    try {
      return localStorage.getItem(this.key);
    } catch {
      return null;
    }
  },
  set(stage) {
    try {
      localStorage.setItem(this.key, stage);
    } catch {
      // It is then dismissed until the next reload.
    }
  },
};

export class Warning {
  #stage = null; // which warning stands, and how near its stop is
  #dismissed = null;

  constructor({ keep, save, pause }) {
    this.heading = element("h2", {});
    this.text = element("p", {});
    this.saving = element("p", {});
    this.note = element("p", { className: "gpuspawner-note" });
    // The countdown is left out of the live region, which would read it out every second.
    this.spoken = element("p", { className: "gpuspawner-spoken" });
    this.refusal = element("p", { className: "gpuspawner-refusal" });
    this.keep = button("Keep it", "accept", async () => {
      this.keep.disabled = true;
      this.refusal.textContent = "";
      this.refusal.textContent = await keep();
      this.keep.disabled = false;
    });
    this.pause = button("Pause now", "reject", pause);
    const buttons = [button("Dismiss", "reject", () => this.#dismiss()), button("Save all", "reject", save)];
    this.card = element(
      "section",
      { className: "gpuspawner-card", hidden: true },
      ...[this.heading, this.text, this.saving, this.note, this.refusal],
      element("div", { className: "gpuspawner-buttons" }, ...buttons, this.pause, this.keep),
    );
    this.card.setAttribute("aria-label", "Stop warning");
    this.spoken.setAttribute("role", "alert");
    this.refusal.setAttribute("role", "alert");
    this.node = element("div", {}, this.spoken, this.card);
  }

  draw(server, seconds, stale, canPause) {
    const urgent = isUrgent(server, seconds);
    const nearness = !urgent ? EARLY : seconds <= LAST_CALL ? "last call" : "near";
    const stage = server?.warning ? `${server.stops_at} ${nearness}` : null;
    if (stage !== this.#stage) {
      this.#stage = stage;
      this.#dismissed = remembered.get();
      this.refusal.textContent = "";
      this.spoken.textContent = stage === this.#dismissed ? "" : (server?.warning ?? "");
    }
    update(this.card, { hidden: stage === null || stage === this.#dismissed });
    // JupyterLab rewrites the title whenever another document comes to the front.
    if (urgent && !document.title.startsWith(MARK)) document.title = MARK + document.title;
    if (!urgent && document.title.startsWith(MARK)) document.title = document.title.slice(MARK.length);
    if (!stage) return;

    const keeps = server.keeps_left === 1 ? "once more" : `${server.keeps_left} more times`;
    const note = server.can_keep && server.keeps_left ? `You can keep it ${keeps}.` : "";
    update(this.heading, { textContent: `This server ${stopText(seconds)}` });
    update(this.text, { textContent: reasonText(server.warning) });
    update(this.note, { textContent: stale ? "This is the last that was heard from the hub." : note });
    update(this.saving, { textContent: canPause ? SAVING : "" });
    update(this.pause, { hidden: !canPause });
    update(this.keep, { hidden: !server.can_keep });
  }

  // False if there is no warning to show.
  reopen() {
    if (this.#stage === null) return false;
    this.#dismissed = null;
    this.card.hidden = false;
    // Not "Keep it", which a second press of Enter would spend.
    this.card.querySelector("button").focus();
    return true;
  }

  #dismiss() {
    this.#dismissed = this.#stage;
    if (this.#stage?.endsWith(EARLY)) remembered.set(this.#stage);
    this.card.hidden = true;
  }
}
