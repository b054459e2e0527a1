// Kernel websockets that outlast the server. JupyterLab sees one that stays open, so it neither gives up on
// the kernel nor keeps a cell to itself, whichever way the cell was run.
import { objection, Requests } from "./cells.js";
import { read, write } from "./wire.js";

const KERNEL = /\/api\/kernels\/([^/]+)\/channels/;
const RETRIED = /\/(api\/events\/subscribe|terminals\/websocket\/)/;

// JupyterLab would go on trying these sockets, and the hub would log each attempt.
function failsLater(presence) {
  const socket = { readyState: WebSocket.CONNECTING, send() {}, close: () => (socket.onclose = null) };
  presence.here().then(() => socket.onclose?.(new CloseEvent("close", { code: 1006 })));
  return socket;
}

// One connection of JupyterLab's to a kernel, through all the sockets that it opens for it.
class Channel {
  outer = null; // what JupyterLab holds
  requests = new Requests((message) => this.outer?.onmessage?.({ data: write(message, this.protocol) }));
  protocol = null;
  #inner = null;
  #presence;
  #WebSocket;

  constructor(url, presence, WebSocket) {
    [this.url, this.#presence, this.#WebSocket] = [url, presence, WebSocket];
    this.kernelId = decodeURIComponent(KERNEL.exec(url)[1]);
  }

  attach(protocols, onclosed) {
    const outer = {
      protocols,
      protocol: "",
      readyState: WebSocket.CONNECTING,
      send: (data) => this.#send(data),
      close: () => {
        if (this.outer !== outer) return;
        this.#drop();
        this.outer = null;
        this.requests.loseSight();
        onclosed();
      },
    };
    this.#drop();
    this.outer = outer;
    if (this.#presence.away) queueMicrotask(() => this.outer === outer && this.#wait());
    else this.#connect();
    return outer;
  }

  back(arrival) {
    if (arrival) {
      this.#drop();
      this.requests.loseKernel();
      const sources = this.requests.waitingCells.map((cell) => cell.code);
      const why = objection(this.kernelId, arrival, sources);
      if (why) this.requests.refuse(why);
      if (!arrival.kernels.has(this.kernelId)) return; // JupyterLab will find that out, and close this
    }
    if (this.#inner?.readyState === WebSocket.OPEN) this.#flush();
    else if (this.outer && !this.#inner) this.#connect();
  }

  #connect() {
    const { outer } = this;
    // What is waiting to be sent is already written in one protocol.
    const protocols = this.protocol === null ? outer.protocols : this.protocol ? [this.protocol] : [];
    const inner = (this.#inner = new this.#WebSocket(this.url, protocols));
    inner.binaryType = "arraybuffer";
    inner.onopen = () => {
      this.protocol = inner.protocol;
      if (!this.#presence.away) this.#flush();
      this.#open();
    };
    inner.onmessage = (event) => {
      const state = this.requests.hear(event.data, this.protocol);
      if (state === "restarting" || state === "dead") {
        if (this.#presence.away) return;
        this.requests.clear();
      }
      outer.onmessage?.(event);
    };
    inner.onclose = async (event) => {
      this.#inner = null;
      const { absences } = this.#presence;
      await this.#presence.doubt();
      if (this.outer !== outer || this.#inner) return;
      if (this.#presence.away) this.#wait();
      else if (absences === this.#presence.absences) {
        this.requests.loseSight();
        outer.readyState = WebSocket.CLOSED;
        outer.onclose?.(event);
      }
    };
  }

  #wait() {
    this.protocol ??= this.outer.protocols[0] ?? "";
    this.#open();
    this.requests.loseKernel();
    if (this.requests.waitingCells.length) this.#presence.resume();
  }

  #open() {
    if (this.outer.readyState === WebSocket.OPEN) return;
    Object.assign(this.outer, { readyState: WebSocket.OPEN, protocol: this.protocol });
    this.outer.onopen?.(new Event("open"));
  }

  #send(data) {
    // A cell that is asking for input may be all that keeps the server from being saved.
    const urgent = () => read(data, this.protocol)("channel") === "stdin";
    const now = this.#inner?.readyState === WebSocket.OPEN && (!this.#presence.away || urgent());
    this.requests.add(data, this.protocol, now);
    if (now) this.#inner.send(data);
    else if (this.requests.waitingCells.length) this.#presence.resume();
  }

  #flush() {
    this.requests.flush((data) => this.#inner.send(data));
  }

  #drop() {
    if (!this.#inner) return;
    Object.assign(this.#inner, { onopen: null, onmessage: null, onclose: null }).close();
    this.#inner = null;
  }
}

export class Channels {
  #all = new Map(); // by URL, which names the kernel and the connection

  constructor(settings, presence) {
    settings.WebSocket = new Proxy(settings.WebSocket, {
      construct: (WebSocket, [url, protocols = []]) => {
        if (presence.away && RETRIED.test(url)) return failsLater(presence);
        if (!presence.enabled || !KERNEL.test(url)) return new WebSocket(url, protocols);
        const channel = this.#all.get(url) ?? new Channel(url, presence, WebSocket);
        this.#all.set(url, channel);
        return channel.attach(protocols, () => channel.requests.isEmpty && this.#all.delete(url));
      },
    });
    presence.on("back", (arrival) => this.#all.forEach((channel) => channel.back(arrival)));
    presence.on("stranded", (why) => {
      for (const { requests } of this.#all.values()) requests.refuse(`This cell was not run. ${why}`);
    });
  }

  get waitingCells() {
    const open = [...this.#all.values()].filter((channel) => channel.outer);
    return open.reduce((sum, { requests }) => sum + requests.waitingCells.length, 0);
  }

  interrupt(kernelId) {
    for (const { requests } of this.#of(kernelId)) requests.refuse("This cell was interrupted before it ran.");
  }

  // JupyterLab gives up on a kernel's cells when it restarts it.
  forget(kernelId) {
    for (const { requests } of this.#of(kernelId)) requests.clear();
  }

  #of(kernelId) {
    return [...this.#all.values()].filter((channel) => channel.kernelId === kernelId);
  }
}
