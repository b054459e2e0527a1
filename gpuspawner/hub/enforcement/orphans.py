"""Stop the GPU pods for which the hub has no server, once their grace is over."""

import logging
import time

from sqlalchemy.orm import Session

from ...controller.admission import Admission
from ...controller.workloads import Workloads
from ...kube.api import NETWORK_ERRORS, Api, ApiError, path_of
from ...ledger.notes import Notes
from ...model.cluster.objects import Key
from ..accounts import orphans, user_of

_NOTE = "orphans"


class Orphans:
    def __init__(
        self, admission: Admission, workloads: Workloads, notes: Notes, api: Api, log: logging.Logger
    ) -> None:
        self._admission, self._workloads, self._notes = admission, workloads, notes
        self._api, self._log = api, log
        self._since: dict[str, float] = {}  # when each was first seen as an orphan, by its pod's uid

    async def stop_overdue(self, db: Session) -> None:
        """Stop only those of living accounts, since to a hub that lost its database every pod is one."""
        now, notebooks = time.time(), self._admission.inventory.notebooks
        found = {
            notebooks[key].uid: key
            for key, lease in orphans(db, self._admission)
            if lease.owner.account and user_of(db, lease.owner.account)
        }
        known = self._notes.take(_NOTE) or self._since
        self._since = {uid: known.get(uid, now) for uid in found}
        self._notes.write(_NOTE, self._since)
        for uid, key in found.items():
            if now - self._since.get(uid, now) >= self._admission.policy.orphan_grace:
                self._log.warning("Stopping the pod %s, for which the hub has no server", key[1])
                await self.stop(key, uid, "orphan")

    async def stop(self, key: Key, uid: str, cause: str) -> bool:
        """Delete the pod, and return whether the cluster agreed. `cause` goes in the ledger."""
        self._workloads.stop(uid, cause)
        try:
            await self._api.call("DELETE", path_of("pods", *key), body={"preconditions": {"uid": uid}})
        except (ApiError, *NETWORK_ERRORS) as error:
            self._log.warning("Cannot stop the pod %s: %r", key[1], error)
            return False
        return True
