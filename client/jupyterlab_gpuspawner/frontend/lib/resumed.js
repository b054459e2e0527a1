// The notice after a resume, which says what came back and what did not.
import { Card } from "./card.js";
import { cameBack, counted, listing, lossList } from "./text.js";

const BRIEF = 15; // seconds in view

function isWhole({ kernels, losses }) {
  const whole = (kernel) => kernel.outcome === "restored" && !kernel.moved_to_cpu.length && !kernel.notes.length;
  return !losses.length && kernels.every(whole);
}

function kernelLines(kernel) {
  const { notebook, names, losses, moved_to_cpu: moved, notes, message } = kernel;
  if (!cameBack(kernel)) return [{ alarm: notebook ? `${notebook}: ${message}` : message }];
  const name = notebook ?? "A kernel";
  const back = names.length ? `${listing(names)} came back.` : "it had no variables.";
  return [
    `${name}: ${back}${losses.length ? " These did not:" : ""}`,
    lossList(losses.map((loss) => ({ ...loss, notebook: null }))),
    kernel.can_restore && message,
    moved.length > 0 && `The tensors in ${listing(moved)} are now on the CPU.`,
    ...notes,
  ];
}

export class ResumeNotice {
  #card = new Card("After the resume");
  #actions;
  #dismissed = null;
  #inView = 0;

  node = this.#card.node;
  resumed = null;

  constructor(actions) {
    this.#actions = actions;
  }

  // Called once a second. A notice that nobody could see has not had its time.
  tick() {
    const showing = !this.#card.card.hidden && !document.hidden && !this.#card.inUse;
    this.#inView = showing && !this.resumed.restoring ? this.#inView + 1 : 0;
    if (this.#inView > BRIEF && isWhole(this.resumed)) this.dismiss();
  }

  dismiss() {
    this.#dismissed = this.resumed?.id;
    this.#actions.dismissNotice();
    this.draw(this.resumed);
  }

  draw(resumed) {
    this.resumed = resumed;
    this.#card.draw(resumed && resumed.id !== this.#dismissed ? this.#view(resumed) : null);
  }

  #view(resumed) {
    const { restoring, kernels, losses, cause } = resumed;
    if (restoring) return { heading: "Resuming", lines: ["Restoring your variables."], actions: [] };
    const back = kernels.filter(cameBack);
    const offers = kernels.filter((kernel) => kernel.can_restore);
    const kept = [...new Set(offers.map((kernel) => kernel.notebook ?? kernel.kernel_id))];
    const lacking = losses.length > 0 || kernels.some(({ outcome }) => outcome !== "restored");
    const variables = back.reduce((sum, kernel) => sum + kernel.names.length, 0);
    const summary = `All came back: ${counted(variables, "name")} in ${counted(back.length, "kernel")}.`;
    return {
      heading: !lacking ? "Resumed" : back.length ? "Resumed, but not everything came back" : "Your variables are not back",
      tone: lacking ? "warn" : "good",
      lines: [
        ...(isWhole(resumed) && kernels.length > 3 ? [summary] : kernels.flatMap(kernelLines)),
        losses.length > 0 && "These were lost as well:",
        lossList(losses),
        cause && `The server was paused because ${cause}.`,
      ],
      actions: [
        back.length > 0 && ["Start fresh", "reject", () => this.#actions.restartKernels(back)],
        ...kept.map((notebook) => [
          kept.length > 1 ? `Restore ${notebook}` : "Restore",
          "reject",
          () => this.#actions.restore(notebook),
        ]),
        ["Dismiss", "accept", () => this.dismiss()],
      ],
    };
  }
}
