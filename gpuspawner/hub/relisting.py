"""The lists of KubeSpawner's reflectors, which come again after every watch.

KubeSpawner replaces every object each time. Those all outlive the young garbage collections, so that
every few lists bring on a full one.
"""

from collections.abc import Mapping
from typing import Any

from kubernetes_asyncio.client import ApiException

from ..kube.api import Page
from ..model.cluster.decoding import decode
from ..model.cluster.objects import key_of
from ..model.scheduling import Json


async def list_for(reflector: Any, version: str | None) -> Page:
    """The request that the reflector itself would make."""
    options = {"label_selector": reflector.label_selector, "field_selector": reflector.field_selector}
    if version is not None:
        options |= {"resource_version": version, "resource_version_match": "NotOlderThan"}
    if not reflector.omit_namespace:
        options["namespace"] = reflector.namespace
    list_method = getattr(reflector.api, reflector.list_method_name)
    response = await list_method(
        **options, _request_timeout=reflector.request_timeout, _preload_content=False
    )
    if not response.ok:
        raise ApiException(response.status, await response.text())
    page: Page = decode(await response.read(), Page)
    return page


def renewed(before: Mapping[str, Json], page: Page) -> dict[str, Json]:
    """The listed objects by `namespace/name`. One whose version has not changed is the one from before."""
    found = {}
    for new in page:
        old = before.get(key := "/".join(key_of(new)), new)
        is_same = old["metadata"]["resourceVersion"] == new["metadata"]["resourceVersion"]
        found[key] = old if is_same else new
    return found
