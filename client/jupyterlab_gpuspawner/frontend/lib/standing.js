// The card that says where a pause, a resume or a switch stands, or why the server was stopped.
import { Card } from "./card.js";
import { counted, localTimes, lossList } from "./text.js";

const EDITS = "You can go on editing, and this tab keeps your edits.";
const NEEDED = "Files can be opened and saved once the server is back.";

function inLine(waiting) {
  if (!waiting) return [];
  const place =
    waiting.place && `You are number ${waiting.place} in line for ${waiting.units} × ${waiting.gpu_type}.`;
  const wait = waiting.estimate?.min_seconds != null && `Expected wait: ${waiting.estimate.text}.`;
  return [place, waiting.reason, wait].map((text) => text && localTimes(text));
}

function problemLines(problem) {
  return problem ? [{ alarm: localTimes(problem.message) }, lossList(problem.losses)] : [];
}

export class Standing {
  #card = new Card("Server");
  #presence;
  #channels;
  #actions;
  #hidden = null; // the heading that was hidden; another one shows again
  #needed = false;
  #told; // when the last problem that needs no more telling arose

  node = this.#card.node;
  heading = "";

  constructor(presence, channels, actions) {
    [this.#presence, this.#channels, this.#actions] = [presence, channels, actions];
    presence.on("back", () => (this.#needed = false));
  }

  // Something that the user did is waiting for the server.
  need() {
    [this.#needed, this.#hidden] = [true, null];
    this.draw();
  }

  // False if there is nothing to show.
  reopen() {
    this.#hidden = null;
    this.draw();
    if (this.heading) this.#card.card.focus();
    return Boolean(this.heading);
  }

  dismissProblem() {
    this.#told = this.#presence.entry?.problem?.at ?? null;
  }

  draw() {
    const { entry, away } = this.#presence;
    if (entry && this.#told === undefined) this.dismissProblem(); // from before this page
    const problem = entry?.problem?.at === this.#told ? null : entry?.problem;
    if (away && entry.state === "starting") this.dismissProblem();
    const view = !entry ? null : away ? this.#away(entry, problem) : this.#here(entry, problem);
    this.heading = view?.heading ?? "";
    const key = `${this.heading} ${problem?.at} ${entry?.switch?.losses.length}`;
    if (key !== this.#hidden) this.#hidden = null;
    if (view && !view.closes) view.actions.unshift(["Hide", "reject", () => this.#hide(key)]);
    this.#card.draw(this.#hidden ? null : view);
  }

  #hide(key) {
    this.#hidden = key;
    this.draw();
  }

  #here({ switch: move, waiting, why_stopped: why }, problem) {
    if (why) {
      return {
        heading: "Stopped",
        tone: "stopped",
        lines: [localTimes(why), "Copy any unsaved edits from this tab before you reload it."],
        actions: [["Start again", "accept", this.#actions.openForm]],
      };
    }
    if (move) {
      const until =
        move.held_until && new Date(move.held_until).toLocaleTimeString([], { timeStyle: "short" });
      return {
        heading: move.phase === "waiting" ? "Waiting to change GPU" : "Ready to change GPU",
        tone: move.losses.length ? "warn" : "info",
        lines: [
          move.message,
          lossList(move.losses),
          ...inLine(waiting),
          until && `The change is called off at ${until}.`,
        ],
        actions: [
          ["Cancel the change", "reject", this.#actions.cancelSwitch],
          move.losses.length > 0 && [
            "Move without them",
            "warn",
            () => this.#actions.forceSwitch(move.options),
          ],
        ],
      };
    }
    if (this.#actions.pausing) return { heading: "Pausing", lines: ["Saving your documents."], actions: [] };
    if (!problem) return null;
    const dismiss = () => (this.dismissProblem(), this.draw());
    const actions = [["Dismiss", "reject", dismiss]];
    return {
      heading: "Your server runs on as it was",
      tone: "warn",
      lines: problemLines(problem),
      actions,
      closes: true,
    };
  }

  #away(entry, problem) {
    const { wanted, restoring, refusal, trouble } = this.#presence;
    const cells = this.#channels.waitingCells;
    const last = [
      cells
        ? `${cells === 1 ? "Your cell" : counted(cells, "cell")} will run when the server is back.`
        : EDITS,
      this.#needed && { alarm: NEEDED },
      trouble === 403 && { alarm: "Your login has ended. Copy any unsaved edits, and reload this page." },
      trouble !== null && trouble !== 403 && { alarm: "The hub is not answering; this tab keeps asking." },
    ];
    const view = (heading, lines, ...actions) => ({ heading, lines: [...lines, ...last], actions });
    if (restoring || entry.state === "running") return view("Resuming", ["Restoring your variables."]);
    if (entry.state === "starting" && entry.waiting) {
      const leave = ["Leave the line", "reject", () => this.#presence.leaveLine()];
      return view("Waiting to resume", [...inLine(entry.waiting), refusal && { alarm: refusal }], leave);
    }
    if (entry.state === "saving")
      return view(entry.switch ? "Changing GPU" : "Pausing", ["Saving your variables."]);
    if (entry.switch) return view("Changing GPU", [entry.switch.message]);
    if (wanted) return view("Resuming", ["Starting your server."]);

    const failure = refusal ? [{ alarm: refusal }] : problemLines(problem);
    return {
      ...view(
        "Paused",
        [localTimes(entry.paused?.message ?? ""), ...failure, "Run a cell to resume."],
        failure.length > 0 && ["Other GPUs", "reject", this.#actions.openForm],
        ["Start fresh", "reject", this.#actions.startFresh],
        ["Resume", "accept", () => this.#presence.resume()],
      ),
      tone: failure.length ? "warn" : "info",
    };
  }
}
