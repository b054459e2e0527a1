"""`configure(c)`: everything that one line of spawner_class cannot set."""

from typing import Any

from .api import ProfilesHandler
from .form import PROFILES_PATH
from .spawner import GPUSpawner


def configure(c: Any) -> None:
    """Use GPUSpawner, add its API, and keep servers running through a restart of the hub."""
    hub = c.JupyterHub
    chosen = hub.get("spawner_class")
    if not (isinstance(chosen, type) and issubclass(chosen, GPUSpawner)):
        hub.spawner_class = GPUSpawner
    hub.cleanup_servers = False
    routes = hub.get("extra_handlers", [])
    routes = routes if isinstance(routes, (list, tuple)) else routes.get_value([])  # after .append(...)
    hub.extra_handlers = [route for route in routes if route[0] != PROFILES_PATH] + [
        (PROFILES_PATH, ProfilesHandler)
    ]
