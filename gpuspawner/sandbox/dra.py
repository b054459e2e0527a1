"""What NVIDIA's DRA driver would publish. The real scheduler and controller look after the claims."""

import uuid
from collections.abc import Sequence

from ..model.sources.dra import API_VERSION, CARD_CLASS, DRIVER, MIG_CLASS
from .api import Api, Object, for_each
from .nodes import H100_SLICE_MEMORY_MIB, Card

RESOURCES = f"/apis/{API_VERSION}"


def card_device(name: str, card: Card, driver: str = "580.105.8") -> Object:
    attributes = {
        "type": {"string": "gpu"},
        "uuid": {"string": f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, name)}"},
        "productName": {"string": card.product.replace("-", " ")},
        "cudaComputeCapability": {"version": "{}.{}.0".format(*card.compute)},
        "driverVersion": {"version": driver},
    }
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": f"{card.memory_mib}Mi"}}}


def mig_device(name: str, card: Card, profile: str) -> Object:
    device, mib = card_device(name, card), H100_SLICE_MEMORY_MIB[profile.partition("+")[0]]
    device["attributes"] |= {"type": {"string": "mig"}, "profile": {"string": profile}}
    return device | {"capacity": {"memory": {"value": f"{mib}Mi"}}}


def resource_slice(node: str, devices: Sequence[Object], generation: int = 1) -> Object:
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    return {
        "apiVersion": API_VERSION,
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node}-{DRIVER}-{generation}"},
        "spec": {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": list(devices)},
    }


def cards_slice(node: str, card: Card, count: int) -> Object:
    return resource_slice(node, [card_device(f"gpu-{index}", card) for index in range(count)])


def device_classes() -> list[Object]:
    def device_class(name: str, kind: str) -> Object:
        rule = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{kind}'"
        spec = {"selectors": [{"cel": {"expression": rule}}]}
        return {"apiVersion": API_VERSION, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}

    return [device_class(CARD_CLASS, "gpu"), device_class(MIG_CLASS, "mig")]


async def set_devices(api: Api, objects: Sequence[Object]) -> None:
    """Replace the slices and classes. NVIDIA's own classes are added, since a dump may leave them out."""
    wanted = {(one["kind"], one["metadata"]["name"]): one for one in (*device_classes(), *objects)}

    async def create(one: Object) -> None:
        plural = "deviceclasses" if one["kind"] == "DeviceClass" else "resourceslices"
        await api.request("POST", f"{RESOURCES}/{plural}", one)

    for plural in ("resourceslices", "deviceclasses"):
        await api.request("DELETE", f"{RESOURCES}/{plural}")
    await for_each(create, wanted.values() if objects else ())


async def add_claim(api: Api, namespace: str, name: str, devices: Sequence[tuple[str, str]]) -> None:
    """Someone else's claim, which holds these devices, by pool and name, until it is deleted."""
    path = f"{RESOURCES}/namespaces/{namespace}/resourceclaims"
    request = {"name": "gpus", "exactly": {"deviceClassName": CARD_CLASS, "count": len(devices)}}
    claim = await api.request(
        "POST", path, {"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}}
    )
    results = [{"request": "gpus", "driver": DRIVER, "pool": pool, "device": one} for pool, one in devices]
    claim["status"] = {"allocation": {"devices": {"results": results}}}
    await api.request("PUT", f"{path}/{name}/status", claim)


async def purge_claims(api: Api) -> None:
    """Those of an earlier run. The controller removes its own once their pods have gone."""
    for claim in await api.items(f"{RESOURCES}/resourceclaims"):
        path = f"{RESOURCES}/namespaces/{{namespace}}/resourceclaims/{{name}}".format(**claim["metadata"])
        await api.request("DELETE", path, ignore=(404,))


async def allocated_to(api: Api, pod: Object, container: Object) -> list[str]:
    """An id for each GPU that the container has through the pod's claims."""
    generated = {
        one["name"]: one.get("resourceClaimName") for one in pod["status"].get("resourceClaimStatuses", ())
    }
    named = {one["name"]: one.get("resourceClaimName") for one in pod["spec"].get("resourceClaims", ())}
    ids = []
    for use in container.get("resources", {}).get("claims", ()):
        name = named[use["name"]] or generated.get(use["name"])
        claim = await api.find(f"{RESOURCES}/namespaces/{pod['metadata']['namespace']}/resourceclaims/{name}")
        for one in claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ()):
            if one["driver"] == DRIVER and use.get("request") in (None, one["request"].partition("/")[0]):
                ids.append(f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, one['pool'] + '/' + one['device'])}")
    return ids
