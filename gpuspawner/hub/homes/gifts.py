"""Give a home that has lost its owner to an account, and take it back."""

import asyncio
import logging
import time
from dataclasses import replace
from datetime import UTC, datetime

from cachetools import TTLCache
from sqlalchemy.orm import Session

from ...controller.admission import Admission
from ...controller.driver import Driver
from ...controller.notices import Notices, warn_once
from ...kube.api import NETWORK_ERRORS, Api, ApiError
from ...kube.claims import Claims
from ...lifecycle.workload import Phase
from ...messages.homes import gift_text
from ...messages.reasons import sentence
from ...model.annotations import Owner
from ...model.cluster.objects import Claim, Key
from ...model.homes.gifts import Gift, check_can_be_given, former_user, is_path_free, mount_path, taken_back
from ...model.homes.records import FOLDER, HomeRecords
from ...model.reasons import Reason, Refused
from ...scheduler.attachments import attachments
from ..accounts import account_of, owner_of, user_as_typed
from ..compat import until_the_hub_is_up
from .gauges import Gauges
from .register import Register, living_owner

_ROUND_SECONDS = 1
_FOLDER_SECONDS = 10  # their record is not watched
_RETRY_SECONDS = 60


class Gifts:
    def __init__(
        self,
        admission: Admission,
        api: Api,
        register: Register,
        gauges: Gauges,
        notices: Notices,
        home_path: str,
        log: logging.Logger,
    ) -> None:
        self._admission, self._api, self._register, self._gauges = admission, api, register, gauges
        self._notices, self._home_path, self._log = notices, home_path, log
        self._failed: TTLCache[str, bool] = TTLCache(10_000, _RETRY_SECONDS)
        self._coming: dict[tuple[Key, Key], tuple[str | None, Driver]] = {}  # by claim and pod

    def given_to(self, owner: Owner) -> list[tuple[Claim, Gift]]:
        found = ((claim, Gift.of(claim)) for _, claim in self._register.given())
        return [(claim, gift) for claim, gift in found if gift and gift.is_for(owner) and not claim.deleting]

    async def current(self, home: Claim) -> Claim | None:
        """The home as it is now, since the watch lags behind the command's writes."""
        store = self._register.store
        if home.name.startswith(FOLDER):
            await store.change()
            return store.records.folders.get(home.uid)
        claim = (await self._claims.read([home.name])).get(home.name)
        return store.records.marked(claim) if claim and claim.uid == home.uid else None

    @property
    def _claims(self) -> Claims:
        return Claims(self._api, self._register.store.namespace, 10)

    async def give(self, home: Claim, gift: Gift, db: Session) -> Gift:
        """Give a home, as read by `current`, to the gift's user. Raises Refused."""
        hub = self._admission.hub
        if hub.namespace is None:
            raise Refused(Reason("gift_needs_one_namespace"))
        check_can_be_given(home)
        if holder := living_owner(db, home):
            raise Refused(Reason("gift_has_owner", home=home.name, user=holder.name))
        user = user_as_typed(db, gift.user)
        # An account that came later is not the one that the admin meant.
        if user is None or account_of(user).created > gift.at:
            raise Refused(Reason("gift_no_such_user", value=gift.user))
        owner, path = owner_of(user, hub), mount_path(gift, self._home_path)
        taken = [mount_path(its, self._home_path) for one, its in self.given_to(owner) if one.uid != home.uid]
        hides = (
            self._gauges.is_in_the_way(own, self._home_path, path) for own in self._register.homes_of(owner)
        )
        if any(hides) or not is_path_free(path, self._home_path, taken):
            raise Refused(Reason("gift_path_taken", user=owner.user, value=gift.path))
        gift = replace(gift, user=owner.user, hub=hub.name, account=owner.account)
        await self._save(home, replace(home, gift=gift.annotation()))
        if home.uid in (store := self._register.store).records.kept:  # the claim itself now has that mark
            await store.change(lambda records: records.with_mark(home.uid, None))
        self._log.info("Gave the home %s to %r, at %r", home.name, gift.user, gift.path)
        text = gift_text(former_user(home), gift.shown_path)
        self._notices.send(gift.user, "You were given files", f"{text} They appear at your next start.")
        return gift

    async def take_back(self, home: Claim) -> None:
        """End the gift of a home, as read by `current`. Raises Refused."""
        if not home.gift:
            raise Refused(Reason("gift_not_given", home=home.name))
        await self._save(home, taken_back(home, datetime.now(UTC)))
        self._log.info("Took back the gift of the home %s", home.name)

    async def end_for(self, owner: Owner) -> None:
        """End the gifts to an account that is being deleted. If that fails, the home is kept for good."""
        for home, _ in self.given_to(owner):
            try:
                if (now := await self.current(home)) and now.gift == home.gift:
                    await self.take_back(now)
            except (ApiError, Refused, ValueError, *NETWORK_ERRORS) as error:
                self._log.warning("Cannot end the gift of the home %s: %r", home.name, error)

    async def _save(self, old: Claim, new: Claim) -> None:
        """Store the new gift. Raises Refused if anyone has changed the home since it was checked."""
        changed = Refused(Reason("gift_changed", home=old.name))

        def edit(records: HomeRecords) -> HomeRecords:
            if records.folders.get(old.uid) not in (old, new):
                raise changed
            return records.with_folders([new])

        if old.name.startswith(FOLDER):
            return await self._register.store.change(edit)
        try:
            saved = await self._claims.mark_given(new)
        except ApiError as error:
            raise changed if error.status in (404, 409) else error from None
        if saved is None:
            raise Refused(Reason("gift_needs_patch"))

    async def keep_answering(self) -> None:
        """Accept or refuse each gift that the command has written."""
        db, store, read_at = (await until_the_hub_is_up()).db, self._register.store, time.monotonic()
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            if store.records.has_folders and time.monotonic() - read_at > _FOLDER_SECONDS:
                read_at = time.monotonic()
                try:
                    await store.change()
                except (ApiError, ValueError, *NETWORK_ERRORS) as error:
                    self._log.debug("Cannot read the record of homes: %r", error)
            for namespace, home in self._register.given():
                gift = Gift.of(home)
                if (
                    gift
                    and gift.is_unanswered
                    and namespace == store.namespace
                    and home.gift not in self._failed
                ):
                    try:
                        await self._answer(home, gift, db)
                    except (ApiError, Refused, ValueError, *NETWORK_ERRORS) as error:
                        self._failed[str(home.gift)] = True
                        why = sentence(error.reason) if isinstance(error, Refused) else repr(error)
                        warn_once(self._log, f"Cannot answer the gift of {home.name}: {why}")

    async def _answer(self, seen: Claim, gift: Gift, db: Session) -> None:
        if (home := await self.current(seen)) is None or home.gift != seen.gift:
            return
        try:
            await self.give(home, gift, db)
        except Refused as refused:
            if refused.reason.code != "gift_changed":
                answer = replace(gift, refusal=sentence(refused.reason))
                await self._save(home, replace(home, gift=answer.annotation()))

    def held_on(self, claim: Key, asker: Key) -> list[str | None]:
        """The nodes of the other pods that mount a claim, or are about to."""
        nodes = {
            slot: node for (its, slot), (node, by) in self._coming.items() if its == claim and _starts(by)
        }
        for one in attachments(self._admission.inventory, claim):
            nodes[one.slot] = one.node or nodes.get(one.slot)
        return [node for slot, node in nodes.items() if slot != asker]

    def expect(self, claim: Key, slot: Key, node: str | None, driver: Driver) -> None:
        """A pod that is about to be made will mount the claim. The watch shows it only later."""
        self._coming = {key: one for key, one in self._coming.items() if _starts(one[1])}
        self._coming[claim, slot] = node, driver


def _starts(driver: Driver) -> bool:
    return driver.workload.phase in (Phase.ADMITTED, Phase.STARTING)
