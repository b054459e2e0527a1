"""Which account has which folder, where users share a volume and each mounts a folder of their name."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from jupyterhub import orm
from jupyterhub.user import User

from ...controller.admission import Admission
from ...controller.notices import warn_once
from ...kube.api import NETWORK_ERRORS, Api, ApiError
from ...kube.records import RecordStore
from ...kube.retries import retry
from ...model.annotations import Owner
from ...model.homes.folders import assign, enrol, keep
from ...model.homes.ownership import Home, Search
from ...model.homes.records import FOLDER, HomeRecords
from ...model.reasons import Reason, Refused
from ..accounts import owner_of, user_of
from ..compat import until_the_hub_is_up
from ..state import state_mentions

_HAS_STARTED = "pod_name"  # in the state of every server that KubeSpawner has started


class Folders:
    """Keeps the record of folders. Every hub does, since any hook may turn out to mount one."""

    def __init__(
        self, admission: Admission, api: Api, store: RecordStore[HomeRecords], log: logging.Logger
    ) -> None:
        self._admission, self._api, self.store, self._log = admission, api, store, log
        self._unrecorded: list[Owner] = []

    async def enrol_everyone(self) -> None:
        """Record the folder of each earlier user's name as theirs, before a rename can hide it."""
        db, log = (await until_the_hub_is_up()).db, self._log
        started = db.query(orm.Spawner.user_id).filter(state_mentions(_HAS_STARTED))
        users = db.query(orm.User.id, orm.User.name, orm.User.created).filter(orm.User.id.in_(started))
        self._unrecorded = [owner_of(user, self._admission.hub) for user in users]
        try:
            await retry(
                self._api, partial(self._change, lambda records: records), "read the record of homes", log
            )
        except (ApiError, ValueError) as error:
            log.info("Cannot keep the record of homes: %s", error)

    async def _change(self, edit: Callable[[HomeRecords], HomeRecords]) -> None:
        if self._unrecorded:
            await self.store.change(partial(enrol, owners=self._unrecorded), in_thread=True)
            self._unrecorded = []
        await self.store.change(edit)

    def _search(self, user: User) -> Search:
        return Search(
            hub=self._admission.hub,
            owner=owner_of(user, self._admission.hub),
            namespace=self.store.namespace,
            names=(FOLDER + user.name,),
            exists=lambda account: user_of(user.db, account) is not None,
            when_owner_is_gone=self._admission.policy.homes.when_owner_is_gone,
        )

    async def find(self, user: User) -> Home:
        """The user's folder, which is recorded as theirs. Raises Refused."""
        search = self._search(user)
        found: list[Home] = []

        def edit(records: HomeRecords) -> HomeRecords:
            home, records = assign(records, search, datetime.now(UTC))
            found.append(home)
            return records

        try:
            if not self.store.records.has_folders:  # first, so that the command in a refusal finds them
                await self._change(lambda records: replace(records, has_folders=True))
            await self._change(edit)
        except (ApiError, ValueError, *NETWORK_ERRORS) as error:
            if self._api.is_outage(error):
                raise Refused(Reason("cluster_unreachable")) from None
            if isinstance(error, ApiError) and error.status == 403 and not self.store.records.version:
                warn_once(
                    self._log,
                    "Folders on shared volumes go by name alone, so a new account can inherit one; grant the "
                    f"hub list, create and delete on secrets in the namespace {self.store.namespace}.",
                )
                return Home(search.names[0])
            self._log.error("Cannot keep the record of homes: %s", error)
            raise Refused(Reason("folder_unknown")) from None
        # Once it is stored it is simply theirs, so only an earlier answer says how that came about.
        return next((home for home in found if home.name == found[-1].name and home.note), found[-1])

    async def keep(self, user: User) -> None:
        """Mark the folders of a user who is being deleted as kept."""
        search = self._search(user)
        started = any(_HAS_STARTED in (row.state or {}) for row in user.orm_spawners.values())
        now = datetime.now(UTC)
        try:
            async with asyncio.timeout(30):
                await self._change(
                    lambda records: keep(enrol(records, [search.owner] if started else []), search, now)
                )
        except (ApiError, ValueError, *NETWORK_ERRORS) as error:
            if self.store.records.has_folders:
                self._log.warning("Cannot record that the folder of %r is kept: %s", user.name, error)
