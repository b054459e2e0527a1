"""The storage provisioner: a folder behind every claim."""

import asyncio
import logging
from pathlib import Path

from ..model.scheduling import amounts
from .api import Api, ApiError, Object
from .folders import remove_tree
from .nodes import HOSTNAME_LABEL, ZONE_LABEL

PROVISIONER = "sandbox.gpuspawner/"
CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
VOLUMES = "/api/v1/persistentvolumes"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"

log = logging.getLogger(__name__)


async def create_classes(api: Api) -> None:
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    for name, kind, mode, annotations in [
        ("sandbox", "folder", "Immediate", default),
        ("local", "local", "WaitForFirstConsumer", {}),
        ("zonal", "zonal", "WaitForFirstConsumer", {}),
    ]:
        metadata = {"name": name, "annotations": annotations}
        settings = {"volumeBindingMode": mode, "allowVolumeExpansion": kind != "local"}
        await api.ensure(CLASSES, {"metadata": metadata, "provisioner": PROVISIONER + kind, **settings})


async def provision_claims(api: Api, folder: Path) -> None:
    served: set[str] = set()
    async for uid, claim in api.follow("/api/v1/persistentvolumeclaims"):
        if claim is None:
            served.discard(uid)
        elif uid not in served and not claim["spec"].get("volumeName"):
            try:
                if volume := await _volume_for(api, claim, folder):
                    (folder / volume["metadata"]["name"]).mkdir(exist_ok=True)
                    await api.ensure(VOLUMES, volume)
                    served.add(uid)
            except (ApiError, OSError) as error:
                log.warning("Claim %s got no volume: %s", claim["metadata"]["name"], error)
        elif claim["status"].get("capacity"):
            await _resize(api, claim)


async def _resize(api: Api, claim: Object) -> None:
    """As a CSI resizer does. A folder has no size, so only the records change."""
    metadata, size = claim["metadata"], claim["spec"]["resources"]["requests"]
    if amounts(size)["storage"] <= amounts(claim["status"]["capacity"])["storage"]:
        return
    path = f"/api/v1/namespaces/{metadata['namespace']}/persistentvolumeclaims/{metadata['name']}/status"
    try:
        await api.request("PATCH", f"{VOLUMES}/{claim['spec']['volumeName']}", {"spec": {"capacity": size}})
        await api.request("PATCH", path, {"status": {"capacity": size}})
    except ApiError as error:
        log.warning("Claim %s did not grow: %s", metadata["name"], error)


async def reclaim_volumes(api: Api, folder: Path) -> None:
    async for _, volume in api.follow(VOLUMES):
        if (
            volume
            and volume["status"].get("phase") == "Released"
            and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
            and volume["metadata"].get("annotations", {}).get(_PROVISIONED_BY, "").startswith(PROVISIONER)
            and "deletionTimestamp" not in volume["metadata"]
        ):
            name = volume["metadata"]["name"]
            await asyncio.to_thread(remove_tree, folder / name)
            try:
                await api.request("DELETE", f"{VOLUMES}/{name}", ignore=(404,))
            except ApiError as error:
                log.warning("Volume %s was not deleted: %s", name, error)


async def _volume_for(api: Api, claim: Object, folder: Path) -> Object | None:
    """The volume to create, or None if the claim is not ours or still waits for its first pod."""
    metadata, spec = claim["metadata"], claim["spec"]
    if not spec.get("storageClassName"):
        return None
    storage_class = await api.find(f"{CLASSES}/{spec['storageClassName']}")
    provisioner = storage_class.get("provisioner", "")
    if not provisioner.startswith(PROVISIONER):
        return None

    placement = {}
    if storage_class["volumeBindingMode"] == "WaitForFirstConsumer":
        selected = metadata.get("annotations", {}).get("volume.kubernetes.io/selected-node")
        if not selected or not (node := await api.find(f"/api/v1/nodes/{selected}")):
            return None
        labels = node["metadata"].get("labels", {})
        key = ZONE_LABEL if provisioner.endswith("zonal") and ZONE_LABEL in labels else HOSTNAME_LABEL
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [labels.get(key, selected)]}]}
        placement = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}

    name = f"pvc-{metadata['uid']}"
    return {
        "metadata": {"name": name, "annotations": {_PROVISIONED_BY: provisioner}},
        "spec": {
            "storageClassName": spec["storageClassName"],
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "hostPath": {"path": str(folder / name)},
            # Naming the claim binds it at once, where a search would wait for the binder's next round.
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            **placement,
        },
    }
