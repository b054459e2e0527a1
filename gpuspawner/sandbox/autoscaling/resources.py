"""Karpenter's two kinds of object, under definitions that accept any content."""

import asyncio

from ..api import Api, Object

GROUP = "karpenter.sh"
POOLS = f"/apis/{GROUP}/v1/nodepools"
CLAIMS = f"/apis/{GROUP}/v1/nodeclaims"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
COLLECTIONS = {"NodePool": POOLS, "NodeClaim": CLAIMS}


async def install(api: Api) -> None:
    for kind in COLLECTIONS:
        await api.ensure(DEFINITIONS, _definition(kind))
    for path in COLLECTIONS.values():
        while not await api.find(path):
            await asyncio.sleep(0.05)


async def uninstall(api: Api) -> None:
    """Remove the definitions, and with them every pool and claim."""
    paths = [f"{DEFINITIONS}/{_definition(kind)['metadata']['name']}" for kind in COLLECTIONS]
    for path in paths:
        await api.request("DELETE", path, ignore=(404,))
    for path in paths:
        while await api.find(path):
            await asyncio.sleep(0.05)


async def put(api: Api, item: Object) -> None:
    """Create or replace a pool or a claim, with its status if it has one."""
    collection = COLLECTIONS[item["kind"]]
    path = f"{collection}/{item['metadata']['name']}"
    stored: Object = {}
    while not stored:
        if present := await api.find(path):
            version = {"resourceVersion": present["metadata"]["resourceVersion"]}
            stored = await api.request(
                "PUT", path, item | {"metadata": item["metadata"] | version}, ignore=(409,)
            )
        else:
            stored = await api.request("POST", collection, item, ignore=(409,))
    if item.get("status"):
        await api.request("PATCH", f"{path}/status", {"status": item["status"]})


def _definition(kind: str) -> Object:
    plural = f"{kind.lower()}s"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    return {
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    }
