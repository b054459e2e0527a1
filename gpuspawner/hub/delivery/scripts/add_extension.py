"""Has a starting Jupyter Server load the delivered extension, unless that is installed or disabled.

The path for imports is left alone, so neither the server nor its kernels can see the rest of the client.
"""

import os
import sys
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec, module_from_spec
from typing import Any
from zipimport import zipimporter

from jupyter_server.serverapp import ServerApp

NAME = "jupyterlab_gpuspawner"
HERE = os.path.dirname(__file__)


def major_version(package: str) -> int:
    try:
        return int(version(package).partition(".")[0])
    except PackageNotFoundError:
        return 0


def load(name: str) -> None:
    spec = zipimporter(os.path.join(HERE, "client.zip")).find_spec(name)
    assert spec and spec.loader
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def add(app: Any) -> None:
    if find_spec(NAME) or not app.jpserver_extensions.get(NAME, True) or major_version("jupyter_server") < 2:
        return
    load("gpuspawner_kernel")
    load(NAME)
    app.jpserver_extensions[NAME] = True
    if major_version("jupyterlab") == 4:
        app.config.LabServerApp.labextensions_path.append(os.path.join(HERE, "labextensions"))


def add_after_the_others(app: Any) -> None:
    """A setting made here could be replaced by any later file, and would override one that disables us."""
    find_others = app.find_server_extensions

    def find_server_extensions() -> None:
        find_others()
        try:
            add(app)
        except Exception:
            app.log.warning("gpuspawner's extension could not be loaded", exc_info=True)

    app.find_server_extensions = find_server_extensions


if ServerApp.initialized():
    # For the command, in a terminal whose login shell has replaced PATH.
    os.environ.setdefault("GPUSPAWNER_PYTHON", sys.executable)
    if hasattr(ServerApp, "find_server_extensions"):
        add_after_the_others(ServerApp.instance())
