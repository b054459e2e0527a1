"""Remove each of the hub's ResourceClaimTemplates once its pods have their claims, or will never come.

Kubernetes removes a claim with its pod. The templates are watched, so those of a killed hub go too.
"""

import asyncio
import logging
from contextlib import suppress

from ..kube.api import NETWORK_ERRORS, Api, ApiError, path_of
from ..kube.watching import Watch
from ..model.annotations import HUB, LEASE
from ..model.cluster.objects import Key
from ..model.scheduling import Json
from .admission import Admission

_PLURAL = "resourceclaimtemplates"
_TICK_SECONDS = 1


def marked(template: Json, hub_label: str, lease_id: str) -> Json:
    """The template as a hub's. Its claims get the lease's id, which says that their pod counts for them."""
    metadata = template["metadata"] | {"labels": {HUB: hub_label}}
    spec = template["spec"] | {"metadata": {"annotations": {LEASE: lease_id}}}
    return template | {"metadata": metadata, "spec": spec}


class ClaimTemplates:
    """Follows the templates that are labelled as this hub's."""

    def __init__(self, admission: Admission, api: Api, hub_label: str, log: logging.Logger) -> None:
        self._admission, self._api, self._label = admission, api, hub_label
        self._leases: dict[Key, str] = {}  # by template
        self._has_any = asyncio.Event()
        self.watch = Watch(api, [path_of(_PLURAL, admission.hub.namespace)], self._read, self._store, log)
        self._log, admission.on_template = log, self._store  # a hook may send a pod where nothing is watched

    def _read(self, manifest: Json) -> str | None:
        if (manifest["metadata"].get("labels") or {}).get(HUB) != self._label:
            return None
        return str(manifest["spec"]["metadata"]["annotations"][LEASE])

    def _store(self, key: Key, lease_id: str | None) -> None:
        if lease_id:
            self._leases[key] = lease_id
            self._has_any.set()
        else:
            self._leases.pop(key, None)

    async def keep_tidy(self) -> None:
        while True:
            if not self._leases:
                self._has_any.clear()
                await self._has_any.wait()
            await asyncio.sleep(_TICK_SECONDS)
            if self._admission.view.not_ready:
                continue
            needed = self._admission.allocator.unplaced_leases()
            for key in [key for key, lease_id in self._leases.items() if lease_id not in needed]:
                await self._remove(key)

    async def _remove(self, key: Key) -> None:
        with suppress(*NETWORK_ERRORS):  # it is still there at the next tick
            try:
                await self._api.call("DELETE", path_of(_PLURAL, *key))
            except ApiError as error:
                if self._api.is_outage(error):
                    return
                if error.status != 404:
                    self._log.warning(
                        "Cannot remove the ResourceClaimTemplate %s: %s", "/".join(key), error.message
                    )
            self._store(key, None)
