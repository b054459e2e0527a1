// A notice in the corner, which takes neither the focus nor the keyboard.
import { blocks, button, element, update } from "./dom.js";

export class Card {
  #drawn = {};
  #actions = [];
  #before = null; // where the focus came from

  constructor(label) {
    this.heading = element("h2", {});
    this.body = element("div", { className: "gpuspawner-body" });
    this.buttons = element("div", { className: "gpuspawner-buttons" });
    this.card = element("section", { className: "gpuspawner-card", hidden: true, tabIndex: -1 });
    this.card.append(this.heading, this.body, this.buttons);
    this.card.setAttribute("aria-label", label);
    this.card.addEventListener("focusin", ({ relatedTarget }) => {
      if (relatedTarget && !this.card.contains(relatedTarget)) this.#before = relatedTarget;
    });
    this.spoken = element("p", { className: "gpuspawner-spoken" });
    this.spoken.setAttribute("role", "status");
    this.node = element("div", {}, this.spoken, this.card);
  }

  get inUse() {
    return this.card.matches(":hover, :focus-within");
  }

  // `view` is null, or { heading, tone, lines, actions: [[label, style, handler], ...] }.
  draw(view) {
    const focused = this.card.contains(document.activeElement);
    update(this.card, { hidden: !view });
    if (!view) {
      update(this.spoken, { textContent: "" });
      if (focused) this.#before?.focus();
      return;
    }
    this.card.dataset.tone = view.tone ?? "info";
    update(this.heading, { textContent: view.heading });
    this.#actions = view.actions.filter(Boolean);
    if (this.#changed("lines", view.lines)) this.body.replaceChildren(...blocks(view.lines));
    if (this.#changed("actions", this.#actions)) {
      const buttons = this.#actions.map(([label, style], at) => button(label, style, () => this.#actions[at][2]()));
      this.buttons.replaceChildren(...buttons);
    }
    // Not on the button that has taken its place, which a second press of Enter would set off.
    if (focused && !this.card.contains(document.activeElement)) this.card.focus();
    // Without the later lines, whose estimates would be read out again and again.
    const alarms = view.lines.map((line) => line?.alarm);
    const first = view.lines.find((line) => line && typeof line === "string");
    update(this.spoken, { textContent: [`${view.heading}.`, first, ...alarms].filter(Boolean).join(" ") });
  }

  #changed(part, value) {
    const before = this.#drawn[part];
    this.#drawn[part] = JSON.stringify(value);
    return this.#drawn[part] !== before;
  }
}
