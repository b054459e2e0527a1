// The item in the status bar.
import { element, update } from "./dom.js";
import { details, isUrgent, summary } from "./text.js";

export class StatusItem {
  constructor(onclick) {
    this.button = element("button", { type: "button", className: "gpuspawner-item", hidden: true, onclick });
    this.node = element("div", { className: "gpuspawner-status" }, this.button);
  }

  // `absence` is what to say in place of the figures, while the server is away.
  draw(status, seconds, stale, absence) {
    const text = absence || (status ? summary(status, seconds, stale) : "");
    const title = status && text ? details(status, stale) : "";
    update(this.button, { hidden: !text, textContent: text, title });
    this.button.classList.toggle("gpuspawner-warned", isUrgent(status?.server, seconds));
    this.button.classList.toggle("gpuspawner-stale", stale);
  }
}
