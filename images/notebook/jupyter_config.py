"""Launchers for TensorBoard and VS Code, which jupyter-server-proxy starts on demand.

Neither has a login of its own. So each listens only inside the pod, and is reached through Jupyter's.
"""

import os
import shutil

from tornado.web import HTTPError

c = get_config()


def installed(program, how):
    """Its path: on PATH, or in the home's conda environment of that name."""
    own = os.path.expanduser(f"~/.conda/envs/{program}/bin")
    if found := shutil.which(program) or shutil.which(program, path=own):
        return found
    raise HTTPError(424, f"{program} is not installed; run `{how}` in a terminal, and reload this page.")


def tensorboard(port):
    program = installed("tensorboard", "pip install tensorboard")
    return [program, "--host=127.0.0.1", f"--port={port}", f"--logdir={os.path.expanduser('~/runs')}"]


def code_server(unix_socket):
    program = installed("code-server", "conda create -y -n code-server -c conda-forge code-server")
    return [
        *[program, "--auth=none", f"--socket={unix_socket}", "--socket-mode=600"],
        f"--extensions-dir={os.path.expanduser('~/.local/share/code-server/extensions')}",
        *["--disable-telemetry", "--disable-update-check"],
    ]


def with_its_node():
    """conda's code-server runs whichever node is on PATH."""
    return {"PATH": os.path.expanduser("~/.conda/envs/code-server/bin:") + os.environ["PATH"]}


c.ServerProxy.servers.update(
    {
        "tensorboard": {"command": tensorboard, "timeout": 120, "launcher_entry": {"title": "TensorBoard"}},
        "vscode": {
            "command": code_server,
            "environment": with_its_node,
            "unix_socket": True,
            "timeout": 120,
            "launcher_entry": {"title": "VS Code"},
        },
    }
)
