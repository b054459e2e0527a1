// Pause, Resume, Change GPU and Start Fresh, in the File menu, the palette and the top bar.
import { element, update } from "./dom.js";

export class Commands {
  constructor({ commands }, { menu, palette }, presence, actions) {
    const running = () => !presence.away && Boolean(presence.entry?.can_pause);
    const paused = () => presence.away && Boolean(presence.entry.paused) && !presence.wanted && !presence.entry.switch;
    const table = {
      pause: ["Pause Server", "Save your variables, and give up this server until you need it", running, actions.pause],
      resume: ["Resume Server", "Start this server again, with your variables", paused, () => presence.resume()],
      "change-gpu": ["Change GPU…", "Move to other GPUs, or to none, with your variables", running, actions.changeGpu],
      "start-fresh": ["Start Server Fresh…", "Start this server again, without your variables", paused, actions.startFresh],
    };
    const items = Object.entries(table).map(([name, [label, caption, available, run]]) => {
      const command = `gpuspawner:${name}`;
      const execute = () => available() && run();
      commands.addCommand(command, { label, caption, execute, isEnabled: available, isVisible: available });
      palette?.addItem({ command, category: "Hub" });
      return { command };
    });
    menu?.fileMenu.addGroup(items, 90);

    const labels = { pause: "Pause", resume: "Resume", "change-gpu": "Change GPU" };
    this.buttons = Object.entries(labels).map(([name, textContent]) => {
      const [, title, available] = table[name];
      const onclick = () => commands.execute(`gpuspawner:${name}`);
      const properties = { type: "button", className: "gpuspawner-item", hidden: true, textContent, title, onclick };
      return [element("button", properties), available];
    });
    this.node = element("div", { className: "gpuspawner-bar" }, ...this.buttons.map(([node]) => node));
  }

  draw() {
    for (const [node, available] of this.buttons) update(node, { hidden: !available() });
  }
}
