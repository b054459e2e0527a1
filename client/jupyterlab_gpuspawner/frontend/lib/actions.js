// What the buttons and commands for pausing do, with the questions that they ask first.
import { chooseProfile } from "./chooser.js";
import { ask, tell } from "./dialog.js";
import { listing, lossList } from "./text.js";

const WOULD_LOSE = "pause_would_lose";

export class Actions {
  pausing = false;

  // `lab` has what needs JupyterLab: saveAll, restart, notify, refresh and the form's URL.
  constructor(api, presence, lab) {
    Object.assign(this, { api, presence, lab });
  }

  pause = async () => {
    if (this.pausing) return;
    this.pausing = true;
    try {
      if (!(await this.#saveAll("The server was not paused"))) return;
      let answer = await this.#send("POST", "pause", {});
      if (answer.body.code === WOULD_LOSE) {
        this.pausing = false;
        const { losses } = answer.body;
        const cells = losses.filter((loss) => loss.kind === "cell");
        const rest = cells.length
          ? "All else that can be saved comes back when you resume, and a notice names the rest."
          : "Everything else is saved, and comes back when you resume.";
        const how = await ask(
          "Pause, and lose these?",
          [rest, lossList(losses)],
          [
            cells.length > 0 && ["Wait for the cell", "accept", { wait: true, force: losses.length > cells.length }],
            ["Pause anyway", "warn", { force: true }],
          ],
        );
        if (!how) return;
        answer = await this.#send("POST", "pause", how);
        if (how.wait && answer.ok) this.lab.notify(answer.body.message);
      }
      // A proxy may give up on a long save, which goes on all the same.
      if (!answer.ok && !this.presence.away) tell("The server was not paused", answer.body.message);
    } finally {
      this.pausing = false;
      this.lab.refresh();
    }
  };

  changeGpu = () => {
    chooseProfile(this.api, this.presence.entry.options, async (options) => {
      if (!(await this.#saveAll("The GPU was not changed"))) return null;
      let answer = await this.#send("POST", "switch", options);
      if (answer.body.code === WOULD_LOSE) {
        const lines = ["Everything else moves with you.", lossList(answer.body.losses)];
        if (!(await ask("Change GPU, and lose these?", lines, [["Change anyway", "warn", true]])))
          return null;
        answer = await this.#send("POST", "switch", { ...options, force: true });
      }
      return answer.ok ? "" : answer.body.message;
    });
  };

  forceSwitch = (options) => this.#must("The GPU was not changed", "POST", { ...options, force: true });

  cancelSwitch = () => this.#must("The change was not cancelled", "DELETE");

  openForm = () => window.open(this.lab.form, "_blank", "noopener");

  startFresh = async () => {
    const lines = ["The server starts with empty kernels. Your files, and the edits in this tab, are kept."];
    if (await ask("Start without your variables?", lines, [["Start fresh", "warn", true]])) {
      this.presence.resume(true);
    }
  };

  restartKernels = async (kernels) => {
    const names = listing(kernels.map((kernel) => kernel.notebook ?? "a kernel with no notebook"));
    const lines = [`This restarts ${names}, with no variables. Your files and edits are kept.`];
    if (!(await ask("Start without your variables?", lines, [["Start fresh", "warn", true]]))) return;
    try {
      await Promise.all(kernels.map((kernel) => this.lab.restart(kernel.kernel_id)));
      await this.dismissNotice();
    } catch (error) {
      tell("A kernel was not restarted", error.message);
    }
  };

  restore = async (notebook) => {
    const lines = [
      `This restarts the kernel of ${notebook}, and replaces its variables with the saved ones.`,
    ];
    if (!(await ask("Restore the saved variables?", lines, [["Restore", "warn", true]]))) return;
    const { ok, body } = await this.api.server("POST", "gpuspawner/restore", { notebook }, 3600);
    if (!ok) tell("The variables were not restored", body.message);
    await this.lab.refresh();
  };

  dismissNotice = async () => {
    await this.api.server("DELETE", "gpuspawner/resumed");
    await this.lab.refresh();
  };

  async #saveAll(failure) {
    try {
      await this.lab.saveAll();
      return true;
    } catch (error) {
      await tell(failure, `A document could not be saved: ${error.message}`);
      return false;
    }
  }

  async #must(failure, method, body) {
    const answer = await this.#send(method, "switch", body);
    if (!answer.ok) tell(failure, answer.body.message);
  }

  // The hub bounds a save by its policy, which the tab does not know.
  #send(method, name, body) {
    return this.presence.during(this.api.hub(method, name, body, 3600));
  }
}
