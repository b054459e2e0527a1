// Brings the open notebooks and consoles into line with the kernels that the server has.

function contexts(app) {
  const widgets = [...app.shell.widgets("main")];
  const all = widgets.map((widget) => widget.sessionContext ?? widget.console?.sessionContext);
  return [...new Set(all)].filter((context) => context?.session?.kernel);
}

export function followKernels(app, presence) {
  // One that JupyterLab has given up on would keep a cell to itself, and so resume nothing.
  presence.on("away", () => {
    for (const { kernel } of contexts(app).map((context) => context.session)) {
      if (kernel.connectionStatus !== "connected") kernel.reconnect().catch(() => {});
    }
  });

  presence.on("back", async (arrival) => {
    if (!arrival) return;
    const { kernels, sessions, terminals } = app.serviceManager;
    const without = contexts(app)
      .filter((context) => !arrival.kernels.has(context.session.kernel.id))
      .map((context) => [context, context.session.kernel.name]);
    const managers = [kernels, sessions, ...(terminals.isAvailable() ? [terminals] : [])];
    await Promise.allSettled(managers.map((manager) => manager.refreshRunning()));
    for (const [context, name] of without) {
      if (!context.isDisposed && !context.session?.kernel) context.changeKernel({ name }).catch(console.error);
    }
  });
}

// Through its notebook if that is open, so that JupyterLab expects it.
export function restartKernel(app, KernelAPI, id) {
  const context = contexts(app).find(({ session }) => session.kernel.id === id);
  if (context) return context.restartKernel();
  const { kernels, serverSettings } = app.serviceManager;
  return kernels.findById(id).then((model) => model && KernelAPI.restartKernel(id, serverSettings));
}
