"""Grow each home to the size that the policy gives its owner."""

import logging
import time
from typing import NamedTuple

from jupyterhub import orm
from sqlalchemy.orm import Session, selectinload

from ...controller.admission import Admission
from ...controller.tasks import wait_for
from ...kube.api import NETWORK_ERRORS, Api, ApiError
from ...kube.claims import Claims
from ...model.cluster.objects import Claim
from ...model.homes.sizes import must_grow, size_for, why_fixed
from ...model.quantities import size_text
from ...model.wording import listing, one_line
from ...pacing import paced
from ..accounts import account_of
from ..compat import until_the_hub_is_up
from .register import Register

_ROUND_SECONDS = 30  # for changes of group. A change of policy begins a round at once
_RETRY_SECONDS = 300
_BATCH = 50


class _Failure(NamedTuple):
    home: str
    size: int
    why: str
    retry_at: float


class Growth:
    def __init__(self, admission: Admission, api: Api, register: Register, log: logging.Logger) -> None:
        self._admission, self._api, self._register, self._log = admission, api, register, log
        self._failures: dict[str, _Failure] = {}  # by uid

    def size_of(self, user: orm.User) -> int | None:
        rule = self._admission.policy.homes
        return size_for(rule, user.name, [group.name for group in user.groups] if rule.groups else [])

    def why_stuck(self, claim: Claim) -> str | None:
        failure = self._failures.get(claim.uid)
        return failure.why if failure else self._why_fixed(claim)

    def _why_fixed(self, claim: Claim) -> str | None:
        return why_fixed(claim, self._admission.inventory.storage_classes.get(claim.storage_class or ""))

    @property
    def problem(self) -> str | None:
        """A sentence for admins about the homes that cannot grow."""
        if not (failures := list(self._failures.values())):
            return None
        homes = listing((failure.home for failure in failures), most=3)
        if len(failures) == 1:
            return f"The home {homes} cannot grow to {size_text(failures[0].size)}: {failures[0].why}."
        return f"The homes {homes} cannot grow to their sizes in the policy; the Homes tab says why."

    async def keep_growing(self) -> None:
        source, db = self._admission.source, (await until_the_hub_is_up()).db
        await self._admission.view.settled(None, "persistentvolumeclaims", "storageclasses")
        while True:
            changed, rule = source.changed, source.policy.homes
            homes = []
            if rule.size or rule.groups or rule.users:
                homes = [one for one in self._register.homes() if one[1].volume and not one[1].kept]
            present = {claim.uid for _, claim in homes}
            self._failures = {uid: one for uid, one in self._failures.items() if uid in present}
            async for first in paced(range(0, len(homes), _BATCH)):
                for namespace, claim, size in self._sized(homes[first : first + _BATCH], db):
                    if source.policy.homes is rule:  # a mistake that is put right at once costs less
                        await self.grow(namespace, claim, size)
            await wait_for(changed, _ROUND_SECONDS)

    def _sized(self, homes: list[tuple[str, Claim]], db: Session) -> list[tuple[str, Claim, int | None]]:
        """Each home with its size in the policy, which it has only if stamped for a living account."""
        accounts = {
            claim.uid: claim.owner.account for _, claim in homes if claim.owner and claim.owner.account
        }
        ids = [account.id for account in accounts.values() if account.id < 2**63]
        users = db.query(orm.User).filter(orm.User.id.in_(ids)).options(selectinload(orm.User.groups))
        by_id = {user.id: user for user in users}

        def size(claim: Claim) -> int | None:
            account = accounts.get(claim.uid)
            user = account and by_id.get(account.id)
            return self.size_of(user) if user and account_of(user).is_same(account) else None

        return [(namespace, claim, size(claim)) for namespace, claim in homes]

    async def grow(self, namespace: str, claim: Claim, size: int | None) -> None:
        """Ask for a larger claim if it needs one. A failure is only noted, and the home is used as it is."""
        if size is None or not must_grow(claim, size):
            self._failures.pop(claim.uid, None)
            return
        earlier, now = self._failures.get(claim.uid), time.monotonic()
        if earlier and earlier.size == size and now < earlier.retry_at:
            return
        why, retry_at = self._why_fixed(claim), now
        if why is None:
            try:
                await Claims(self._api, namespace, 10).grow(claim, size)
            except (ApiError, *NETWORK_ERRORS) as error:
                if (
                    not isinstance(error, ApiError)
                    or self._api.is_outage(error)
                    or error.status in (404, 409)
                ):
                    return  # the next round looks again
                why = f"Kubernetes refused it ({one_line(error.message)[:300]})"
                retry_at = now + _RETRY_SECONDS
            else:
                self._failures.pop(claim.uid, None)
                self._log.info("Growing the home %s to %s", claim.name, size_text(size))
                return
        if not earlier or (earlier.size, earlier.why) != (size, why):
            self._log.warning("The home %s cannot grow to %s: %s.", claim.name, size_text(size), why)
        self._failures[claim.uid] = _Failure(claim.name, size, why, retry_at)
