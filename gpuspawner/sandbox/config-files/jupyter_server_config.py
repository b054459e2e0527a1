"""The configuration of every notebook server in the sandbox. Jupyter runs this file."""

c = get_config()  # type: ignore[name-defined]  # noqa: F821

c.ServerApp.allow_root = True
# Any local user could subscribe to a kernel's output over TCP. Sockets in a private folder are closed.
c.KernelManager.transport = "ipc"

# The status item, if it is installed. People try short grace times in a demo.
c.GPUStatus.refresh_seconds = 2

# The demo calls nothing outside this machine.
c.LabApp.news_url = None
c.LabApp.check_for_updates_class = "jupyterlab.NeverCheckForUpdate"
c.LabApp.extension_manager = "readonly"
