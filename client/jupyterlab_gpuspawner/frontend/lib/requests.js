// JupyterLab's requests wait while the server is away, so none fails and nothing opens a dialog about it.

// Other extensions' requests are left to fail, since one that polls on a timer would pile them up.
const JUPYTERLAB = /^(api\/(contents|kernels|kernelspecs|sessions|terminals|me|nbconvert)|lab\/api)(\/|$)/;
// What the proxy answers for a server that has gone, and then the hub.
const GONE = new Set([403, 405, 424, 502, 503, 504]);

// Opening or changing something, as opposed to a poll that happens to follow a key press.
function isUsersOwn({ method, url }, path) {
  const acts = method !== "GET" || new URL(url).searchParams.has("type");
  return acts && path.startsWith("api/") && navigator.userActivation?.isActive;
}

export function holdRequests(settings, presence, channels, onwait) {
  const { fetch } = settings;
  const base = new URL(settings.baseUrl, location.href).pathname;

  settings.fetch = async (input, init) => {
    const request = input instanceof Request && !init ? input : new Request(input, init);
    const path = new URL(request.url).pathname.slice(base.length);
    if (!JUPYTERLAB.test(path)) return fetch(request);
    const [, kernel, action] = /^api\/kernels\/([^/]+)\/(interrupt|restart)$/.exec(path) ?? [];
    if (action === "restart") channels.forget(kernel);

    for (;;) {
      if (presence.away && action === "interrupt") {
        channels.interrupt(kernel);
        // It must not wait, and then strike a cell in the next server.
        if (presence.entry.state === "saving") await fetch(request).catch(() => {});
        return new Response(null, { status: 204 });
      }
      if (presence.away) {
        if (action === "restart") presence.resume();
        if (isUsersOwn(request, path)) onwait();
        await presence.here();
      }
      const { absences } = presence;
      const sent = fetch(request.clone());
      const response = await sent.catch(() => null);
      if (request.signal.aborted || (response && !response.redirected && !GONE.has(response.status))) {
        return sent;
      }
      await presence.doubt();
      if (!presence.away && presence.absences === absences) return sent;
    }
  };
}

// A save takes the document's text first. Held any later, it would write old text and call the document saved.
export function holdSaves(Context, presence, onwait) {
  const { save } = Context.prototype;
  const latest = new WeakMap(); // the save that is under way, by document

  async function saveWhenHere(context) {
    let absences;
    do {
      await presence.here();
      if (context.isDisposed) return;
      absences = presence.absences;
      await save.call(context);
    } while (absences !== presence.absences);
  }

  Context.prototype.save = function () {
    if (presence.away && navigator.userActivation?.isActive) onwait();
    // That one will take the text anew, and two at once would each see the other's write as a conflict.
    if (presence.away && latest.has(this)) return latest.get(this);
    const saving = saveWhenHere(this).finally(() => latest.get(this) === saving && latest.delete(this));
    latest.set(this, saving);
    return saving;
  };
}
