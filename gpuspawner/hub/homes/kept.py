"""Homes that have lost their owner: marked as kept, and deleted when their time is up."""

import asyncio
import logging
import time
from dataclasses import replace
from datetime import UTC, datetime

from jupyterhub import orm
from sqlalchemy.orm import Session

from ...controller.admission import Admission
from ...controller.notices import warn_once
from ...kube.api import Api, ApiError
from ...kube.claims import Claims
from ...kube.records import RecordStore
from ...model.cluster.objects import Claim, Key
from ...model.homes.marks import Kept, has_expired
from ...model.homes.records import HomeRecords
from ...model.wording import listing
from ...pacing import paced
from ..accounts import user_of
from ..compat import until_the_hub_is_up
from ..state import state_mentions
from .register import still_has

_SWEEP_SECONDS = 2
_LONGEST_PAUSE = 600  # between looks at one that could not be deleted


class KeptHomes:
    def __init__(
        self, admission: Admission, api: Api, store: RecordStore[HomeRecords], log: logging.Logger
    ) -> None:
        self._admission, self._api, self._store, self._log = admission, api, store, log
        self._started = datetime.now(UTC)
        self._has_looked = False
        self._pauses: dict[str, tuple[float, float]] = {}  # by uid, how long the last was and when it ends

    async def ready(self) -> None:
        """Read the marks that are not on their claims. A home whose mark is unknown is in doubt, and safe."""
        if not (self._has_looked or self._store.is_read):
            try:
                await self._store.change()
            except (ApiError, ValueError) as error:
                if self._api.is_outage(error):
                    raise
            self._has_looked = True

    def marked(self, claim: Claim) -> Claim:
        return self._store.records.marked(claim)

    async def mark(self, claims: Claims, claim: Claim, kept: Kept) -> None:
        kept = replace(kept, hub_namespace=self._store.namespace)
        if await claims.mark_kept(claim, kept):
            await self.take_back(claim)
        else:
            await self._store.change(lambda records: records.with_mark(claim.uid, kept.annotation()))

    async def take_back(self, claim: Claim) -> None:
        """Remove a mark from the record. Stamping removes one from the claim itself."""
        if claim.uid in self._store.records.kept:
            await self._store.change(lambda records: records.with_mark(claim.uid, None))

    async def keep_sweeping(self) -> None:
        admission, db = self._admission, (await until_the_hub_is_up()).db
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            marks = self._store.records.kept
            kept = [(key, c) for key, c in admission.inventory.claims.items() if c.kept or c.uid in marks]
            self._pauses = {c.uid: self._pauses[c.uid] for _, c in kept if c.uid in self._pauses}
            async for key, claim in paced(kept):
                pause, ends = self._pauses.get(claim.uid, (1, 0))
                if time.monotonic() < ends or not self._has_expired(claim):
                    continue
                self._pauses[claim.uid] = (min(2 * pause, _LONGEST_PAUSE), time.monotonic() + pause)
                try:
                    await self._delete(key, db)
                except Exception as error:
                    self._log.warning("Cannot delete the expired home %s yet: %r", claim.name, error)

    def _has_expired(self, claim: Claim) -> bool:
        admission = self._admission
        keep_for = admission.policy.homes.keep_for
        # A policy that cannot be read may be one that keeps homes for longer.
        is_known = not admission.source.not_ready
        return is_known and has_expired(self.marked(claim), admission.hub.name, keep_for, datetime.now(UTC))

    async def _delete(self, key: Key, db: Session) -> None:
        await self._admission.source.refresh()
        claims = Claims(self._api, key[0], 30)
        claim = (await claims.read([key[1]])).get(key[1])
        if claim is None:
            return
        pods = await claims.pods_using(claim)
        if not self._has_expired(claim):
            return
        if reason := f"it is used by {listing(pods)}" if pods else self._doubt(self.marked(claim), db):
            warn_once(self._log, f"Keeping {claim.name}: {reason}.")
            return
        await claims.delete(claim)  # which fails if anyone has adopted or stamped it since it was read
        self._log.info("Deleted %s, a home that had been kept for its time", claim.name)
        await self.take_back(claim)

    def _doubt(self, claim: Claim, db: Session) -> str | None:
        """Why the hub's database does not bear the mark out."""
        kept, owner = Kept.of(claim), claim.owner
        if not (kept and owner and owner.account):
            return "it is not stamped"
        if kept.hub_namespace != self._store.namespace:
            return f"it is kept by the hub in {kept.hub_namespace}"
        older = db.query(orm.User.id).filter(orm.User.created < kept.at.astimezone(UTC).replace(tzinfo=None))
        if kept.at < self._started and older.first() is None:
            return "the hub's database is newer than the deletion of its owner"
        if (user := user_of(db, owner.account)) and still_has(user, claim):
            return "its owner still exists"
        if db.query(orm.Spawner.id).filter(state_mentions(claim.uid)).first():
            return "another user has it"
        return None
