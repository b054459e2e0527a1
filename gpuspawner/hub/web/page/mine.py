"""The caller's own servers, whatever else their scopes show."""

import json
from typing import Any

from tornado.web import HTTPError

from ....messages.reasons import sentence
from ....model.scheduling import Json
from ...accounts import owner_of
from ...state import LAST_STOP_KEY
from ...views.homes import gift_entries, own_homes
from ..base import Handler
from .access import SEE
from .targets import id_of


class MineHandler(Handler):
    async def get(self) -> None:
        if self.current_user is not None and self.current_user.kind != "user":
            raise HTTPError(400, "A service has no servers of its own; ask /hub/api/gpu/queue.")
        user = self.named_user(SEE)
        if user.name != self.current_user.name:
            raise HTTPError(400, "This shows only your own servers; for others, ask /hub/api/gpu/queue.")
        admission = self.gpu.admission
        await admission.source.refresh()
        content = self.gpu.status.of(user, [owner_of(user, admission.hub)])
        entries = {entry["server"]: entry for entry in content["servers"]}
        servers = [
            _server(user, name, record) | {"pausing": entries.get(name)}
            for name, record in sorted(user.orm_spawners.items())
        ]
        doubt = admission.not_ready and self.worded(sentence(admission.not_ready))
        owner, storage = owner_of(user, admission.hub), self.gpu.storage
        homes = [
            home | {"warning": home["warning"] and self.worded(home["warning"])}
            for home in own_homes(owner, storage)
        ]
        content |= {"homes": homes, "gifts": gift_entries(owner, storage.gifts)}
        self.finish(json.dumps(content | {"servers": servers, "doubt": doubt}))


def _server(user: Any, name: str, record: Any) -> Json:
    spawner = user.spawners.get(name)  # one that has stopped is not kept in memory
    active = bool(spawner and spawner.active)
    return {
        "id": id_of(spawner) if active else None,
        "name": name,
        "state": "stopped" if not active else "ready" if spawner.ready else spawner.pending or "spawn",
        "url": user.server_url(name),
        "last_stop": None if active else (record.state or {}).get(LAST_STOP_KEY),
    }
