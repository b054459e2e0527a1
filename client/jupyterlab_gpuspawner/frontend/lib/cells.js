// The requests that one connection has made of a kernel, and what becomes of them when the server goes.
// A cell is sent again only if the kernel cannot have begun it. Every other one ends with an error that says why.
import { read } from "./wire.js";
import { cameBack, listing } from "./text.js";

// Of no use to a later kernel, or by the time that there is one.
const PASSING = /^(comm_(open|msg|close)|input_reply|(complete|inspect|is_complete)_request)$/;
const CUT_SHORT =
  "The server stopped before this tab heard the end of this cell. It may have run, in whole or in part, " +
  "so it was not run again.";

// Why cells that waited should not run in this kernel, or "" if they should.
export function objection(kernelId, { kernels, resumed }, sources) {
  const again = "Run it again when you are ready.";
  // An older state of the same kernel may be listed too.
  const reports = resumed?.kernels.filter((kernel) => kernel.kernel_id === kernelId) ?? [];
  const report = reports.find(cameBack);
  if (!kernels.has(kernelId) || (reports.length && !report)) {
    return `This cell was not run, because the server came back without its variables. ${again}`;
  }
  // A lost variable is undefined, so a cell that reaches it by another name fails loudly.
  const words = new Set(sources.join(" ").match(/[\p{ID_Continue}]+/gu));
  const needed = (report?.losses ?? []).filter(({ kind, name }) => kind !== "variable" || words.has(name));
  if (!needed.length) return "";
  if (needed.some(({ kind }) => kind !== "variable")) {
    return `This cell was not run, because the stop cut short other work in its kernel. ${again}`;
  }
  const names = listing(needed.map(({ name }) => name));
  return `This cell was not run, because ${names} did not come back. ${again}`;
}

export class Requests {
  #open = new Map(); // by message id, in the order in which they were made
  #running = "unknown"; // the id of the cell, anyone's, that the kernel is known to be running, or null
  #session = ""; // JupyterLab drops messages that are not from the kernel's latest session
  #deliver;

  constructor(deliver) {
    this.#deliver = deliver;
  }

  get isEmpty() {
    return this.#open.size === 0;
  }

  get waitingCells() {
    return [...this.#open.values()].filter((request) => request.isCell && !request.sent);
  }

  add(data, protocol, sent) {
    const part = read(data, protocol);
    const header = part("header");
    const executes = header.msg_type === "execute_request";
    if (sent ? !executes : PASSING.test(header.msg_type)) return;
    const { code, silent, store_history: stored } = executes ? part("content") : {};
    const { cellId } = part("metadata") ?? {};
    // Running a cell again while it waits replaces it; JupyterLab has already let go of the first.
    for (const earlier of this.waitingCells) {
      if (cellId && earlier.cellId === cellId) this.#open.delete(earlier.header.msg_id);
    }
    const isCell = executes && !silent && stored;
    this.#open.set(header.msg_id, { data, header, executes, isCell, code, cellId, sent, doubtful: false });
  }

  // Gives the kernel's new state, if the message is about that.
  hear(data, protocol) {
    const part = read(data, protocol);
    const { msg_type: type, session } = part("header");
    const parent = part("parent_header")?.msg_id;
    const request = this.#open.get(parent);
    const state = type === "status" ? part("content").execution_state : null;
    this.#session = session;
    if (type === "execute_input") this.#running = parent;
    if (state === "idle" && parent === this.#running) this.#running = null;
    if (this.#running === "unknown" && part("channel") === "shell") this.#running = null;
    if (request) {
      request.doubtful = true;
      request.replied ||= type === "execute_reply";
      request.idle ||= state === "idle";
      if (request.replied && request.idle) this.#open.delete(parent);
    }
    return state;
  }

  flush(send) {
    for (const [id, request] of this.#open) {
      if (request.sent) continue;
      send(request.data);
      request.sent = true;
      if (!request.executes) this.#open.delete(id);
    }
  }

  // The connection broke while the kernel ran on, so it may do anything unseen.
  loseSight() {
    this.#running = "unknown";
    for (const request of this.#open.values()) request.doubtful ||= request.sent;
  }

  // The kernel has gone. What was queued behind a cell may have had its turn while this computer slept.
  loseKernel() {
    const sent = [...this.#open.values()].filter((request) => request.sent);
    if (this.#running !== null || sent.some((request) => request.doubtful && !request.replied)) {
      this.#end(sent, "Interrupted", CUT_SHORT);
    } else {
      this.#end(sent.filter((request) => request.replied));
      for (const request of sent) request.sent = false;
    }
    this.#running = null;
    this.#say("iopub", "status", {}, { execution_state: "idle" });
  }

  refuse(sentence) {
    const waiting = [...this.#open.values()].filter((request) => request.executes && !request.sent);
    this.#end(waiting, "Not run", sentence);
  }

  clear() {
    this.#open.clear();
    this.#running = "unknown";
  }

  #end(requests, ename, evalue) {
    for (const { header, replied } of requests) {
      this.#open.delete(header.msg_id);
      const error = { ename, evalue, traceback: [evalue] };
      if (!replied) {
        this.#say("iopub", "error", header, error);
        this.#say("shell", "execute_reply", header, { status: "error", execution_count: null, ...error });
      }
      this.#say("iopub", "status", header, { execution_state: "idle" });
    }
  }

  #say(channel, msg_type, parent_header, content) {
    const date = new Date().toISOString();
    const msg_id = `gpuspawner-${Math.random()}`;
    const header = { msg_id, msg_type, date, session: this.#session, username: "", version: "5.3" };
    this.#deliver({ channel, header, parent_header, metadata: {}, content });
  }
}
