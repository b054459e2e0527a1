"""Read, create, mark, grow and delete claims. A change names the version that was checked."""

import asyncio
from collections.abc import Iterable
from urllib.parse import quote

from ..model.annotations import ADOPTION, GIFT, KEPT, Owner
from ..model.cluster.objects import Claim, read_claim
from ..model.homes.marks import Kept, adoption_for_another
from ..model.homes.sizes import as_quantity
from ..model.scheduling import Json, claim_names
from .api import Api, ApiError, path_of


class Claims:
    """The PersistentVolumeClaims of one namespace."""

    def __init__(self, api: Api, namespace: str, timeout: float) -> None:
        self._api, self._namespace, self._timeout = api, namespace, timeout

    def _path(self, name: str | None = None) -> str:
        return path_of("persistentvolumeclaims", self._namespace, name and quote(name, safe=""))

    async def read(self, names: Iterable[str]) -> dict[str, Claim]:
        """The named claims that exist, read from the API server because the watch lags behind writes."""
        found = await asyncio.gather(*(self._api.get(self._path(name), self._timeout) for name in set(names)))
        return {claim.name: claim for claim in map(read_claim, filter(None, found))}

    async def create(self, manifest: Json, owner: Owner) -> Claim:
        manifest["metadata"].setdefault("annotations", {}).update(owner.annotations())
        return read_claim(await self._api.call("POST", self._path(), body=manifest, timeout=self._timeout))

    async def stamp(self, claim: Claim, owner: Owner) -> Claim | None:
        """Annotate the claim as this owner's. Returns None if the hub may not patch claims."""
        notes = {**owner.annotations(), ADOPTION: adoption_for_another(claim, owner), KEPT: None, GIFT: None}
        return await self._patch(claim, {"resourceVersion": claim.version, "annotations": notes})

    async def mark_kept(self, claim: Claim, kept: Kept) -> Claim | None:
        """Annotate the claim as kept, whatever its version. Returns None if the hub may not patch claims."""
        return await self._patch(claim, {"uid": claim.uid, "annotations": {KEPT: kept.annotation()}})

    async def mark_given(self, claim: Claim) -> Claim | None:
        """Store this claim's `gift` and `kept`. Returns None if the hub may not patch claims."""
        notes = {GIFT: claim.gift, KEPT: claim.kept}
        return await self._patch(claim, {"resourceVersion": claim.version, "annotations": notes})

    async def grow(self, claim: Claim, size: int) -> None:
        """Naming the version keeps this from undoing someone else's larger size."""
        spec = {"resources": {"requests": {"storage": as_quantity(size)}}}
        patch = {"metadata": {"resourceVersion": claim.version}, "spec": spec}
        await self._api.call("PATCH", self._path(claim.name), body=patch, timeout=self._timeout)

    async def _patch(self, claim: Claim, metadata: Json) -> Claim | None:
        patch = {"metadata": metadata}
        try:
            return read_claim(
                await self._api.call("PATCH", self._path(claim.name), body=patch, timeout=self._timeout)
            )
        except ApiError as error:
            if error.status == 403:
                return None
            raise

    async def pods_using(self, claim: Claim) -> list[str]:
        return [
            pod["metadata"]["name"]
            async for page in self._api.pages(path_of("pods", self._namespace))
            for pod in page
            if claim.name in claim_names(pod["spec"])
        ]

    async def delete(self, claim: Claim) -> None:
        options = {"preconditions": {"uid": claim.uid, "resourceVersion": claim.version}}
        await self._api.call("DELETE", self._path(claim.name), body=options, timeout=self._timeout)
