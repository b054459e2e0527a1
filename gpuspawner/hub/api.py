"""The routes under /hub/api/gpu."""

import json

from jupyterhub import orm
from jupyterhub.apihandlers.base import APIHandler
from tornado.web import HTTPError

from .cards import describe
from .form import current_menu, render_parts
from .notices import admin_notices


class ProfilesHandler(APIHandler):
    """What the spawn form shows, for the caller or for `?user=`, and for `?server=`."""

    async def get(self) -> None:
        caller = self.current_user
        if caller is None:
            raise HTTPError(403, "Log in, or send a token.")
        name = self.get_argument("user", None if isinstance(caller, orm.Service) else caller.name)
        server = self.get_argument("server", "")
        if name is None:
            raise HTTPError(400, "A service has no profiles of its own; add ?user=NAME.")
        user = self.find_user(name)
        may_read = user is not None and self.get_scope_filter("read:servers")(user.orm_user, "user")
        # One answer for both, so that nobody learns which users exist.
        if not may_read:
            raise HTTPError(403, "This needs the read:servers scope for an existing user.")
        spawner = user.spawners[server] if server in user.orm_spawners else user.spawner
        if not spawner.active:
            spawner.handler = self
            await spawner.run_auth_state_hook(await user.get_auth_state())
        content = describe(await current_menu(spawner))
        content["notices"] = admin_notices(self, spawner.runtime)
        if self.get_argument("html", None):
            content["html"] = render_parts(content)
        self.set_header("Cache-Control", "no-store")
        self.finish(json.dumps(content))
