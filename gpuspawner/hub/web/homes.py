"""The routes that list homes, take a server's measurement of its own, and give one away."""

import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError
from tornado.web import HTTPError

from ...kube.api import NETWORK_ERRORS, ApiError
from ...model.cluster.objects import Claim
from ...model.homes.fullness import Measurement
from ...model.homes.gifts import Gift, checked_path, default_path, former_user
from ...model.reasons import Reason, Refused
from ...pacing import paced
from ..accounts import owner_of
from ..homes.register import living_owner
from ..servers.refusals import SpawnRefused
from ..views.homes import fullness_entry, row
from .base import Handler
from .page.access import MANAGE, OPEN, may_give_homes

_Body = TypeVar("_Body", bound=BaseModel)
_MAX_BYTES = 16 * 1024
_SETTLING_SECONDS = 5
_SHARE = 0.01  # of the hub's time, the most that one open page takes


class GiftOrder(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    id: str  # and not its name, which a later home may have
    user: Annotated[str, StringConstraints(max_length=255, pattern=r"^[^\x00]+$")]
    path: str = ""


class _Handler(Handler):
    def body_as(self, model: type[_Body]) -> _Body:
        if len(self.request.body) > _MAX_BYTES:
            raise HTTPError(400, "The body may be at most 16 KiB.")
        try:
            return model.model_validate_json(self.request.body)
        except ValidationError:
            fields = ", ".join(model.model_fields)
            raise HTTPError(400, f"Send a JSON object with these fields: {fields}.") from None

    async def read_homes(self) -> None:
        admission = self.gpu.admission
        await admission.source.refresh()
        if not await admission.view.settled(_SETTLING_SECONDS, "persistentvolumeclaims"):
            raise HTTPError(503, "The hub is still reading the cluster; try again shortly.")


class HomesHandler(_Handler):
    async def get(self) -> None:
        """A home that has lost its owner is in nobody's group, so only those who see everyone see it."""
        owners, storage, admission = self.visible_owners(), self.gpu.storage, self.gpu.admission
        await self.read_homes()
        began, register = time.thread_time(), storage.register
        homes = list(register.homes()) if owners is None else register.of_any(owners)
        visible, rows = {owner.user for owner in owners or ()}, []
        async for namespace, home in paced(homes):
            holder = living_owner(self.db, home)
            if not home.deleting and (owners is None or (holder and holder.name in visible)):
                rows.append(row(namespace, home, holder, storage, admission, self.db))
        seconds = round(min(300, max(3, (time.thread_time() - began) / _SHARE)))
        self.finish(json.dumps({"homes": rows, "can_give": may_give_homes(self), "refresh_seconds": seconds}))


class MeasurementHandler(_Handler):
    async def post(self) -> None:
        """The hub says which home it is for, so a server can misreport only its own."""
        user, server = self.named_user("users:activity"), self.get_argument("server", "")
        measured, storage, admission = self.body_as(Measurement), self.gpu.storage, self.gpu.admission
        await self.read_homes()
        spawner = user.spawners.get(server)
        if not (spawner and spawner.active and spawner.current_pod):
            raise HTTPError(409, "That server is not running.")
        if name := spawner.home_claim:
            home = admission.inventory.claims.get((spawner.namespace, name))
        else:
            home = storage.register.folder_of(owner_of(user, admission.hub))
        if home is None:
            raise HTTPError(404, "That server has no home that the hub looks after.")
        found = storage.gauges.record(home, measured, user.name)
        self.finish(json.dumps(fullness_entry(home, storage.gauges, found)))


class GiftsHandler(_Handler):
    async def prepare(self) -> None:
        await super().prepare()
        if self.current_user is None or not may_give_homes(self):
            raise HTTPError(403, f"This needs the {MANAGE} and {OPEN} scopes for everyone.")

    async def post(self) -> None:
        order = self.body_as(GiftOrder)
        async with self._changing(order.id) as home:
            path = checked_path(order.path or default_path(home))
            gift = await self.gpu.storage.gifts.give(home, Gift(order.user, path, datetime.now(UTC)), self.db)
        self.note_deed("give", f"gave {former_user(home)}’s home {home.name} to {gift.user}", gift.user)
        self.set_status(201)
        self.finish(json.dumps({"home": home.name, "user": gift.user, "path": gift.shown_path}))

    async def delete(self) -> None:
        async with self._changing(self.get_argument("id")) as home:
            await self.gpu.storage.gifts.take_back(home)
        self.note_deed("take back", f"took back the gift of {former_user(home)}’s home {home.name}")
        self.set_status(204)

    @asynccontextmanager
    async def _changing(self, uid: str) -> AsyncIterator[Claim]:
        storage = self.gpu.storage
        await self.read_homes()
        try:
            if self.gpu.admission.hub.namespace is None:
                raise Refused(Reason("gift_needs_one_namespace"))
            seen = next((home for _, home in storage.register.homes() if home.uid == uid), None)
            if (home := seen and await storage.gifts.current(seen)) is None:
                raise Refused(Reason("no_such_home"))
            yield home
        except Refused as refused:
            raise SpawnRefused(refused.reason) from None
        except (ApiError, ValueError, *NETWORK_ERRORS) as error:
            self.log.warning("Cannot change the gift of a home: %r", error)
            raise HTTPError(
                503, "The cluster did not answer; see whether it worked, then try again."
            ) from None


def routes() -> list[tuple[Any, ...]]:
    return [
        ("/api/gpu/homes", HomesHandler),
        ("/api/gpu/homes/measurements", MeasurementHandler),
        ("/api/gpu/homes/gifts", GiftsHandler),
    ]
