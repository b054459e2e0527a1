"""The server's half of the extension: it asks the hub for the browser, with the server's own token."""

from typing import Any

from jupyter_server.utils import url_path_join

from .handlers import KeepHandler, StatusHandler
from .hub import GPUStatus
from .snapshots import SnapshotHandler


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(app: Any) -> None:
    prefix, options = url_path_join(app.base_url, "api/gpuspawner"), {"gpu": GPUStatus(parent=app)}
    routes = [(f"{prefix}/status", StatusHandler, options), (f"{prefix}/keep", KeepHandler, options)]
    app.web_app.add_handlers(".*$", [(f"{prefix}/snapshot", SnapshotHandler)])
    app.web_app.add_handlers(".*$", routes)
