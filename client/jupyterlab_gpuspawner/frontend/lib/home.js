// The card that says that the home is filling up.
import { Card } from "./card.js";

export class HomeWarning {
  #card = new Card("Home");
  #dismissed = null; // the heading that was dismissed, so that a home which then fills up is told of again

  node = this.#card.node;

  draw(home) {
    const heading = !home?.warning ? null : home.is_full ? "Your home is full" : "Your home is nearly full";
    if (!heading) this.#dismissed = null;
    const dismiss = () => ((this.#dismissed = heading), this.draw(home));
    const view = { heading, tone: "warn", lines: [home?.warning], actions: [["Dismiss", "reject", dismiss]] };
    this.#card.draw(heading && heading !== this.#dismissed ? view : null);
  }
}
