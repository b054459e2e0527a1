// Joins the parts, asks the server how this GPU stands, and keeps what is shown up to date.
import { Actions } from "./actions.js";
import { Api } from "./api.js";
import { Channels } from "./channels.js";
import { Commands } from "./commands.js";
import { element } from "./dom.js";
import { HomeWarning } from "./home.js";
import { StatusItem } from "./item.js";
import { Presence } from "./presence.js";
import { holdRequests, holdSaves } from "./requests.js";
import { ResumeNotice } from "./resumed.js";
import { followKernels, restartKernel } from "./sessions.js";
import { Standing } from "./standing.js";
import { Warning } from "./warning.js";

const SAVE_ALL = "docmanager:save-all";
const SAVES = /^docmanager:(save|download)/;

export async function createPlugin(fromJupyterLab) {
  const { ICommandPalette, Notification } = await fromJupyterLab("@jupyterlab/apputils");
  const { PageConfig, URLExt } = await fromJupyterLab("@jupyterlab/coreutils");
  const { Context } = await fromJupyterLab("@jupyterlab/docregistry");
  const { IMainMenu } = await fromJupyterLab("@jupyterlab/mainmenu");
  const { KernelAPI } = await fromJupyterLab("@jupyterlab/services");
  const { IStatusBar } = await fromJupyterLab("@jupyterlab/statusbar");
  const { Poll } = await fromJupyterLab("@lumino/polling");
  const { Widget } = await fromJupyterLab("@lumino/widgets");

  function activate(app, statusBar, menu, palette) {
    const hubPrefix = PageConfig.getOption("hubPrefix");
    if (!hubPrefix) return;
    const settings = app.serviceManager.serverSettings;
    // An image with an older JupyterHub does not say whose server it is.
    const [, owner] = /\/user\/([^/]+)\//.exec(settings.baseUrl) ?? [];
    const user = PageConfig.getOption("hubServerUser") || decodeURIComponent(owner);
    const server = PageConfig.getOption("hubServerName");
    const hubPage = (...parts) => PageConfig.getOption("hubHost") + URLExt.join(hubPrefix, ...parts);
    const api = new Api({ baseUrl: settings.baseUrl, token: settings.token, hubPrefix, user, server });

    const presence = new Presence(api);
    const channels = new Channels(settings, presence);
    holdRequests(settings, presence, channels, () => standing.need());
    holdSaves(Context, presence);
    app.commands.commandExecuted.connect((_, { id }) => presence.away && SAVES.test(id) && standing.need());
    followKernels(app, presence);

    let resumed = null;
    let status = null; // the hub's last answer
    let stopsAt = null; // on this computer's clock, which may be set wrong
    let stale = false;

    function draw() {
      const seconds = stopsAt === null ? null : (stopsAt - Date.now()) / 1000;
      const { away, entry } = presence;
      const gone = away || Boolean(entry?.why_stopped);
      standing.draw();
      commands.draw();
      notice.draw(gone ? null : channels.withoutCellsSentAgain(resumed));
      filling.draw(gone ? null : status?.home);
      item.draw(gone ? null : status, seconds, stale && !gone, gone && standing.heading);
      warning.draw(gone ? null : status?.server, seconds, stale, entry?.can_pause);
    }

    function accept(answer) {
      stale = answer.hub === "silent";
      if ("resumed" in answer) {
        // This tab may have slept through a whole pause.
        if (answer.resumed && answer.resumed.id !== resumed?.id) presence.doubt();
        resumed = answer.resumed;
      }
      if (!stale) {
        presence.enabled = answer.hub === "ready";
        presence.hint(answer.pausing);
        if (answer.held) presence.check();
        status = answer.hub === "ready" ? answer : null;
        const seconds = status?.server?.seconds_left ?? null;
        stopsAt = seconds === null ? null : Date.now() + 1000 * seconds;
      }
      draw();
    }

    async function refresh() {
      if (presence.away) return;
      const { absences } = presence;
      const { body: answer } = await api.server("GET", "gpuspawner/status");
      if (absences !== presence.absences) return; // it may be the last server's
      if (!answer.hub) {
        await presence.doubt();
        accept({ hub: "silent" });
        throw new Error("The server has stopped, or lacks its half of this extension."); // the poll backs off
      }
      const interval = answer.resumed?.restoring ? 1000 : 1000 * answer.refresh_seconds;
      poll.frequency = { interval, max: Math.max(interval, 300_000), backoff: true };
      accept(answer);
    }

    // Resolves to the reason for a refusal, or to "" once the server is kept.
    async function keep() {
      const { body: answer } = await api.server("POST", "gpuspawner/keep");
      if (answer.kept === undefined) return "Your server did not answer; reload the page, and try again.";
      if (answer.kept) Notification.success(answer.message, { autoClose: 8000 });
      await refresh().catch(() => {});
      return answer.kept ? "" : answer.message;
    }

    const saveAll = () => app.commands.hasCommand(SAVE_ALL) && app.commands.execute(SAVE_ALL);
    const actions = new Actions(api, presence, {
      saveAll,
      restart: (id) => restartKernel(app, KernelAPI, id),
      notify: (message) => Notification.info(message, { autoClose: 8000 }),
      refresh: () => refresh().catch(() => {}),
      form: hubPage("spawn", ...[user, server].map(encodeURIComponent)),
    });
    const warning = new Warning({ keep, save: saveAll, pause: actions.pause });
    const standing = new Standing(presence, channels, actions);
    const notice = new ResumeNotice(actions);
    const filling = new HomeWarning();
    const commands = new Commands(app, { menu, palette }, presence, actions);
    const item = new StatusItem(
      () => standing.reopen() || warning.reopen() || window.open(hubPage("gpu"), "_blank", "noopener"),
    );
    // A hidden tab goes on asking, because its title is where a warning is first seen.
    const poll = new Poll({
      name: "jupyterlab-gpuspawner:status",
      factory: () => refresh(),
      frequency: { interval: 30_000, max: 300_000, backoff: true },
      standby: "never",
    });

    const href = new URL("style.css", import.meta.url);
    document.head.append(element("link", { rel: "stylesheet", href }));
    const className = "gpuspawner-cards jp-ThemedContainer";
    document.body.append(element("div", { className }, filling.node, notice.node, standing.node, warning.node));
    const bar = Object.assign(new Widget({ node: commands.node }), { id: "gpuspawner-bar" });
    app.shell.add(bar, "top", { rank: 1000 });
    statusBar?.registerStatusItem("jupyterlab-gpuspawner:status", {
      item: new Widget({ node: item.node }),
      align: "left",
      rank: 900,
    });
    document.addEventListener("visibilitychange", () => document.hidden || poll.refresh());
    presence.on("change", draw);
    presence.on("back", (arrival) => {
      if (arrival) [status, stopsAt, resumed] = [null, null, arrival.resumed];
      poll.refresh();
    });
    setInterval(() => {
      draw();
      notice.tick();
    }, 1000);
  }

  return {
    id: "jupyterlab-gpuspawner:plugin",
    description:
      "Shows this server's GPU, budget and time left, warns before a stop, and pauses and resumes it.",
    autoStart: true,
    optional: [IStatusBar, IMainMenu, ICommandPalette],
    activate,
  };
}
