"""The server's half of the extension: it asks the hub for the browser, and saves and restores kernels."""

from collections.abc import Mapping
from typing import Any

from jupyter_server.utils import url_path_join

from . import full_home
from .handlers import ROUTES
from .home import HomeGauge, own_volume
from .hub import GPUStatus
from .login import LoginHandler
from .snapshots import SnapshotHandler


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(app: Any) -> None:
    def add(routes: Mapping[str, type], **options: Any) -> None:
        prefix = url_path_join(app.base_url, "api/gpuspawner")
        app.web_app.add_handlers(
            ".*$", [(f"{prefix}/{name}", each, options) for name, each in routes.items()]
        )

    pausing = None
    # Under a hub, an extension that raises keeps the server from starting.
    try:
        from .pausing import handlers, service

        pausing = service.Pausing(app)
        add(handlers.ROUTES, pausing=pausing)
    except Exception:
        app.log.warning("gpuspawner cannot pause this server", exc_info=True)
    gpu, gauge = GPUStatus(parent=app), None
    if gpu.is_under_hub and (home := own_volume()):
        full_home.prepare(app, home)
        gauge = HomeGauge(home, gpu)
        app.io_loop.add_callback(gauge.keep_reporting)
    add(ROUTES, gpu=gpu, pausing=pausing, gauge=gauge)
    add({"login": LoginHandler, "snapshot": SnapshotHandler})
