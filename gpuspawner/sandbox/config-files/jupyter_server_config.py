"""The configuration of every notebook server in the sandbox. Jupyter runs this file."""

import os

c = get_config()  # type: ignore[name-defined]  # noqa: F821

c.ServerApp.allow_root = True
# Any local user could subscribe to a kernel's output over TCP. Sockets in a private folder are closed.
c.KernelManager.transport = "ipc"

# The status item, if it is installed. People try short grace times in a demo.
c.GPUStatus.refresh_seconds = 2

# The rest of this machine is shared with other servers, and outlasts them.
c.Pausing.scan_folders = [os.environ[name] for name in ("TMPDIR", "HOME") if name in os.environ]
c.Pausing.whole_container = False

# The demo calls nothing outside this machine.
c.LabApp.news_url = None
c.LabApp.check_for_updates_class = "jupyterlab.NeverCheckForUpdate"
c.LabApp.extension_manager = "readonly"
