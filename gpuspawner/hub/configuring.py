"""`configure(c)`: everything that one line of spawner_class cannot set.

Any later line could replace a list in `c`, so `configure` only leaves a mark there, and our entries are added
to a hub that has loaded a marked configuration. JupyterHub has no hook for that, so two methods are wrapped.
A third is wrapped to tell a spawner who is stopping it, and a fourth to begin spawns one by one.
"""

import logging
import os
import re
import sys
import traceback
from collections.abc import Callable
from functools import cache, wraps
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from jupyterhub.apihandlers.users import UserAPIHandler
from jupyterhub.app import JupyterHub
from jupyterhub.handlers.base import BaseHandler
from jupyterhub.user import User
from jupyterhub.utils import url_path_join
from kubespawner import KubeSpawner
from tornado.log import access_log
from traitlets.config.loader import LazyConfigValue

from .accounts import KEEPER, is_keeper
from .spawner import GPUSpawner, OutsideStop
from .startup import start_with_hub
from .web.page.navigation import Navigation
from .web.routes import routes

_MARK = "GPUSpawnerHub"
_EXTENDED = {"services": list, "load_roles": list, "extra_handlers": list, "jinja_environment_options": dict}
_LOOPBACK = {None: "127.0.0.1", "*": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def configure(c: Any) -> None:
    """Use GPUSpawner, add its page, API and keeper, and keep servers running through a restart of the hub.

    It may come anywhere in the hub's configuration.
    """
    c[_MARK].configured = True
    c.JupyterHub.cleanup_servers = False
    # Later lines may read these. In an included file, though, a plain value would replace the includer's.
    if not any(frame.f_code.co_name == "load_subconfig" for frame, _ in traceback.walk_stack(None)):
        for setting, empty in _EXTENDED.items():
            if isinstance(value := c.JupyterHub[setting], LazyConfigValue):
                c.JupyterHub[setting] = value.get_value(empty())
    _wrap_the_hub()
    access_log.addFilter(_is_news)


@cache
def _wrap_the_hub() -> None:
    # On the class, as `jupyterhub token` makes a hub of its own, which deletes every role that it lacks.
    update_config, init_services = JupyterHub.update_config, JupyterHub.init_services

    @wraps(update_config)
    def update_and_extend(app: JupyterHub, config: Any) -> None:
        update_config(app, config)
        if _MARK in app.config:
            _extend(app)

    @wraps(init_services)
    def init_with_keeper(app: JupyterHub) -> None:
        if _MARK in app.config:
            _add_keeper(app)
            start_with_hub()
        init_services(app)

    stop_single_user = BaseHandler.stop_single_user

    @wraps(stop_single_user)
    async def stop_and_say_who(handler: BaseHandler, user: User, server_name: str = "") -> Any:
        spawner = user.spawners.get(server_name)
        if isinstance(spawner, GPUSpawner) and spawner.stopping:
            return spawner.stopping  # it began while the hub polled for this request, which would get a 500
        if isinstance(spawner, GPUSpawner) and not spawner.pending:
            if handler.current_user is user or isinstance(handler, UserAPIHandler):  # which deletes the user
                spawner.outside_stop = None
            elif not spawner.outside_stop:
                spawner.outside_stop = OutsideStop(_stop_cause(handler))
        return await stop_single_user(handler, user, server_name)

    spawn = User.spawn

    @wraps(spawn)
    async def spawn_in_turn(user: User, server_name: str = "", *args: Any, **kwargs: Any) -> Any:
        # A whole class may press Start at once. Side by side, their spawns would stall the hub, and no pod
        # would be asked for until all were built. One with a ticket must find its driver if it is cancelled.
        if isinstance(spawner := user.spawners.get(server_name), GPUSpawner) and not spawner.ticket:
            await spawner.services.spawns.take()
        return await spawn(user, server_name, *args, **kwargs)

    JupyterHub.update_config, JupyterHub.init_services = update_and_extend, init_with_keeper
    BaseHandler.stop_single_user, User.spawn = stop_and_say_who, spawn_in_turn


def _stop_cause(handler: BaseHandler) -> str | None:
    """It cannot always be told: the keeper has its own causes, and a script may act for the owner."""
    caller = handler.current_user
    if caller is None or is_keeper(caller):
        return None
    if caller.kind == "service":
        return f"the hub's service {caller.name} asked for it"
    return None if handler.get_auth_token() else "an administrator asked for it"


def _extend(app: JupyterHub) -> None:
    app.spawner_class = _spawner_class(app)
    app.extra_handlers = _joined(app.extra_handlers, routes(), lambda route: route[0])
    role = {"name": KEEPER, "scopes": ["servers"], "services": [KEEPER]}
    app.load_roles = _joined(app.load_roles, [role], lambda entry: entry.get("name"))
    options = app.jinja_environment_options
    extensions = _joined(options.get("extensions", []), [Navigation], lambda extension: extension)
    app.jinja_environment_options = {**options, "extensions": extensions}


def _spawner_class(app: JupyterHub) -> type:
    """A site's own subclass of KubeSpawner goes on working, as if it had been derived from ours."""
    chosen: type = app.spawner_class
    if issubclass(chosen, GPUSpawner):
        return chosen
    if chosen is KubeSpawner or "spawner_class" not in app.config.JupyterHub:
        return GPUSpawner
    if not issubclass(chosen, KubeSpawner):
        sys.exit(
            f"gpuspawner.configure(c) needs KubeSpawner or a subclass of it, but spawner_class is "
            f"{chosen.__name__}; remove one of the two settings."
        )
    return type(chosen.__name__, (chosen, GPUSpawner), {"__module__": chosen.__module__})


def _add_keeper(app: JupyterHub) -> None:
    keeper = {
        "name": KEEPER,
        "command": [sys.executable, "-P", "-m", "gpuspawner.keeper"],
        "display": False,
        "environment": {"GPUSPAWNER_HUB_BIND_URL": _own_api_url(app)},
    }
    app.services = _joined(app.services, [keeper], lambda entry: entry.get("name"))


def _own_api_url(app: JupyterHub) -> str:
    """Where the hub listens. A network policy may close its connect URL, a Service, to its own pod."""
    bound, scheme = urlsplit(app.hub.bind_url), "https" if app.internal_ssl else "http"
    if "unix" in bound.scheme:
        origin = f"{scheme}+unix://{quote(os.path.abspath(unquote(bound.netloc)), safe='')}"
    else:
        host = _LOOPBACK.get(bound.hostname, bound.hostname)
        port = bound.port or (443 if bound.scheme == "https" else 80)
        origin = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    return str(url_path_join(origin, app.hub.base_url, "api"))


def _joined(theirs: list[Any], ours: list[Any], name: Callable[[Any], object]) -> list[Any]:
    return [entry for entry in theirs if name(entry) not in map(name, ours)] + ours


def _is_news(record: logging.LogRecord) -> bool:
    """The keeper and every open form or page ask every few seconds, which would drown the hub's log."""
    message = record.getMessage()
    polled = "/api/gpu/duties" in message or ("/api/gpu/" in message and re.search("(html|live)=1", message))
    polled = polled or re.search(" GET .*/api/gpu/(jobs|pause)", message)
    return not (polled and message.startswith("200 "))
