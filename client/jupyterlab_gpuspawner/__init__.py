"""The server's half of the extension: it asks the hub for the browser, and saves and restores kernels."""

from typing import Any

from jupyter_server.utils import url_path_join

from .handlers import ROUTES
from .hub import GPUStatus
from .pausing.service import Pausing


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(app: Any) -> None:
    prefix = url_path_join(app.base_url, "api/gpuspawner")
    options = {"gpu": GPUStatus(parent=app), "pausing": Pausing(app)}
    routes = [(f"{prefix}/{name}", handler, options) for name, handler in ROUTES.items()]
    app.web_app.add_handlers(".*$", routes)
