// Requests to the hub and to this server. Each resolves to { ok, status, body }; status 0 means no answer.

const SILENT = "No answer came; check your connection, and try again.";

export class Api {
  constructor({ baseUrl, token, hubPrefix, user, server }) {
    Object.assign(this, { baseUrl, token, hubPrefix });
    this.names = new URLSearchParams({ user, server });
  }

  // On this page's own host, where the hub answers even if each user has a domain. `live` is not logged.
  hub(method, name, body, seconds) {
    const query = `${this.names}${method === "GET" ? "&live=1" : ""}`;
    return this.#send(method, `${this.hubPrefix}api/gpu/${name}?${query}`, body, seconds);
  }

  server(method, path, body, seconds) {
    return this.#send(method, `${this.baseUrl}api/${path}`, body, seconds);
  }

  async #send(method, url, content, seconds = 60) {
    try {
      const response = await fetch(url, {
        method,
        body: JSON.stringify(content),
        headers: { Authorization: `token ${this.token}`, "Content-Type": "application/json" },
        cache: "no-store",
        signal: AbortSignal.timeout(1000 * seconds),
      });
      const { status } = response;
      const body = status === 204 ? {} : await response.json();
      // The server answers 300 to what must not count as activity.
      const ok = status <= 300 && !response.redirected;
      return { ok, status, body: ok ? body : { ...body, message: body.message || SILENT } };
    } catch {
      return { ok: false, status: 0, body: { message: SILENT } };
    }
  }
}
