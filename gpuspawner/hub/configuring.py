"""`configure(c)`: everything that one line of spawner_class cannot set."""

import logging
import re
import sys
from collections.abc import Callable
from typing import Any

from tornado.log import access_log

from .api import routes
from .jobs.api import routes as job_routes
from .page.navigation import Navigation
from .page.routes import routes as page_routes
from .runtime import KEEPER
from .spawner import GPUSpawner


def configure(c: Any) -> None:
    """Use GPUSpawner, add its page, API and keeper, and keep servers running through a restart of the hub.

    Call it after anything that assigns `services`, `load_roles`, `extra_handlers` or
    `jinja_environment_options`.
    """
    hub = c.JupyterHub
    chosen = hub.get("spawner_class")
    if not (isinstance(chosen, type) and issubclass(chosen, GPUSpawner)):
        hub.spawner_class = GPUSpawner
    hub.cleanup_servers = False
    _extend(hub, "extra_handlers", [*routes(), *job_routes(), *page_routes()], lambda route: route[0])
    _add_navigation(hub)
    command = [sys.executable, "-P", "-m", "gpuspawner.keeper"]
    _extend(
        hub,
        "services",
        [{"name": KEEPER, "command": command, "display": False}],
        lambda entry: entry.get("name"),
    )
    role = {"name": KEEPER, "scopes": ["servers"], "services": [KEEPER]}
    _extend(hub, "load_roles", [role], lambda entry: entry.get("name"))
    access_log.addFilter(_is_news)


def _extend(hub: Any, setting: str, ours: list[Any], name: Callable[[Any], object]) -> None:
    theirs = hub.get(setting, [])
    theirs = theirs if isinstance(theirs, (list, tuple)) else theirs.get_value([])  # after .append(...)
    hub[setting] = [entry for entry in theirs if name(entry) not in map(name, ours)] + ours


def _add_navigation(hub: Any) -> None:
    options = hub.get("jinja_environment_options", {})
    options = options if isinstance(options, dict) else options.get_value({})  # after .update(...)
    theirs = [extension for extension in options.get("extensions", ()) if extension is not Navigation]
    hub.jinja_environment_options = {**options, "extensions": [*theirs, Navigation]}


def _is_news(record: logging.LogRecord) -> bool:
    """The keeper and every open form or page ask every few seconds, which would drown the hub's log."""
    message = record.getMessage()
    polled = "/api/gpu/duties" in message or ("/api/gpu/" in message and re.search("(html|live)=1", message))
    polled = polled or ("/api/gpu/jobs" in message and " GET " in message)
    return not (polled and message.startswith("200 "))
