// Whether the server is here or away (saving, paused or on its way back), and bringing it back.
//
// Events: "change"; "away"; "back", whose detail is null for the same server and otherwise
// { kernels, resumed }; and "stranded", with a sentence, when what waits for the server waits in vain.

const LEFT = "The server was not resumed.";
const STOPPED = "The server has stopped.";
const USE_GAP = 5000; // milliseconds between the questions that typing and clicking cause

export class Presence extends EventTarget {
  entry = null; // what the hub last said of this server
  away = false;
  restoring = false;
  trouble = null; // the hub's status, while it gives no entry
  refusal = ""; // why this tab's last resume came to nothing
  absences = 0;
  enabled = true;

  #api;
  #started = null; // tells one server from the next
  #wish = null; // a resume that is yet to be asked for
  #asking = false;
  #coming = false;
  #doubted = false;
  #busy = 0;
  #last = Promise.resolve();
  #next = null;
  #askedAt = -Infinity;
  #changedAt = 0;
  #timer;

  constructor(api) {
    super();
    this.#api = api;
    this.#last = api.server("GET", "status").then(({ body }) => (this.#started = body.started ?? null));
    const used = () => this.away && performance.now() - this.#askedAt > USE_GAP && this.check();
    for (const type of ["focus", "pointerdown", "keydown"]) addEventListener(type, used, true);
    document.addEventListener("visibilitychange", () => this.away && !document.hidden && this.check());
  }

  get wanted() {
    return this.#wish !== null || this.#coming;
  }

  on(type, listener) {
    this.addEventListener(type, (event) => listener(event.detail));
  }

  async here() {
    while (this.away) await new Promise((resolve) => this.addEventListener("back", resolve, { once: true }));
  }

  // Resolves once the hub has answered a question that was asked after this call.
  check() {
    this.#next ??= this.#last = this.#last.then(async () => {
      this.#next = null;
      clearTimeout(this.#timer);
      if (this.enabled) await this.#look().catch(console.error);
      this.#emit("change");
      const seconds = this.#interval();
      if (seconds) this.#timer = setTimeout(() => this.check(), 1000 * seconds);
    });
    return this.#next;
  }

  // After a failure, which may mean that the server has gone, or that another has taken its place.
  doubt() {
    this.#doubted = true;
    return this.check();
  }

  // The server's copy of the entry may be half a minute old, so it only prompts a question.
  hint(entry) {
    const gist = (one) => JSON.stringify([one?.state, one?.can_pause, !one?.switch, one?.problem?.at]);
    if (entry && gist(entry) !== gist(this.entry)) this.check();
  }

  // Asks often until a request that changes the server's state has been answered.
  async during(request) {
    this.#busy += 1;
    this.check();
    const answer = await request;
    this.#busy -= 1;
    await this.check();
    return answer;
  }

  resume(fresh = false) {
    if (!this.away || (this.wanted && !fresh)) return;
    this.#wish = { fresh };
    this.refusal = "";
    this.#changedAt = performance.now();
    this.#emit("change");
    this.check();
  }

  async leaveLine() {
    const { ok, body } = await this.#api.hub("DELETE", "resume");
    if (ok) this.#strand("You left the line, so the server stays paused.");
    this.refusal = ok ? "" : body.message;
    await this.check();
  }

  #interval() {
    if (!this.enabled) return null;
    // Most steps take a second or two, but a large save or a new node takes minutes.
    const soon = Math.min(3, 0.5 + (performance.now() - this.#changedAt) / 30_000);
    if (!this.away && this.entry?.state === "stopping" && this.trouble === null) return soon;
    if (!this.away) return this.#busy ? 1 : this.entry?.switch ? 2 : null;
    if (this.trouble !== null) return this.wanted ? 5 : 60;
    if (this.entry.waiting) return document.hidden ? 15 : 3;
    if (this.entry.state !== "paused" || this.entry.switch || this.wanted) return soon;
    return document.hidden ? null : 60;
  }

  async #look() {
    const doubted = this.#doubted;
    this.#doubted = false;
    this.#askedAt = performance.now();
    const { ok, status, body: entry } = await this.#api.hub("GET", "pause", undefined, 10);
    this.trouble = ok ? null : status;
    if (!ok) return;
    if (entry.state !== this.entry?.state) this.#changedAt = performance.now();
    this.entry = entry;
    const { state } = entry;
    if (state === "running") {
      if (this.away || doubted) await this.#arrive();
    } else if (state === "stopped") {
      if (this.away) this.#strand(entry.why_stopped ?? entry.problem?.message ?? STOPPED);
      this.#return(null);
    } else if (this.away || state === "saving" || entry.paused || entry.switch) {
      this.restoring = false;
      this.#leave();
      if (state === "starting") [this.#wish, this.#coming, this.refusal] = [null, true, ""];
      else if (state === "paused" && !entry.switch) this.#whilePaused();
    }
  }

  #whilePaused() {
    if (this.#asking) return;
    if (this.#coming) this.#strand(this.entry.problem?.message ?? LEFT);
    else if (this.#wish) this.#askToResume();
  }

  // Not awaited, since the hub takes seconds to answer for a server that has to wait in line.
  async #askToResume() {
    this.#asking = true;
    const { ok, status, body } = await this.#api.hub("POST", "resume", this.#wish);
    await this.check(); // so that no answer from before the request is taken for its outcome
    this.#asking = false;
    if (!this.away || !this.wanted || !status) return;
    if (ok) [this.#wish, this.#coming] = [null, true];
    // Or else another tab was quicker.
    else if (this.entry.state === "paused") this.#strand((this.refusal = body.message));
    this.#emit("change");
  }

  async #arrive() {
    const { ok, body } = await this.#api.server("GET", "status", undefined, 10);
    if (!ok) return;
    this.#started ??= this.away ? "" : body.started;
    if (body.started === this.#started) return this.#return(null);
    this.#leave();
    if (!this.restoring) {
      const login = await this.#api.server("POST", "gpuspawner/login");
      if (!login.status || login.status >= 500) return;
    }
    this.restoring = true;
    this.#emit("change");
    const kernels = await this.#api.server("GET", "kernels"); // answered once the saved ones exist again
    const status = await this.#api.server("GET", "gpuspawner/status");
    const resumed = status.body.resumed ?? null;
    if (!kernels.ok || (!status.ok && status.status !== 404) || resumed?.restoring) return;
    this.#started = body.started;
    this.#return({ kernels: new Set(kernels.body.map((kernel) => kernel.id)), resumed });
  }

  #leave() {
    if (this.away) return;
    this.away = true;
    this.absences += 1;
    this.#emit("away");
  }

  #return(arrival) {
    if (!this.away) return;
    [this.away, this.restoring, this.refusal, this.#wish, this.#coming] = [false, false, "", null, false];
    this.#emit("back", arrival);
  }

  #strand(sentence) {
    [this.#wish, this.#coming] = [null, false];
    this.#emit("stranded", sentence);
  }

  #emit(type, detail = null) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
