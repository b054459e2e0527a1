"""The list-and-watch, against a real API server."""

import asyncio
import contextlib
import logging
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from kubernetes_asyncio import client as kubernetes
from kubernetes_asyncio import config
from kubespawner.reflector import ResourceReflector

from gpuspawner.hub.compat import _patient
from gpuspawner.kube import view, watching
from gpuspawner.kube.api import Api, path_of
from gpuspawner.model.cluster.interruptions import interruption, is_stranded
from gpuspawner.sandbox.nodes import gpu_node
from tests.unit.builders import person


class CountingApi(Api):
    watches = probes = 0

    def open(self, method, path, **options):
        self.watches += "timeoutSeconds" in (options.get("query") or ())
        self.probes += (options.get("query") or {}).get("limit") == 1
        return super().open(method, path, **options)


@contextlib.asynccontextmanager
async def watch_of(cluster, namespace):
    """Yields the watch, its connection, what it has stored, and the name of each object as it is read."""
    stored, reads = {}, []

    def read(manifest):
        reads.append(manifest["metadata"]["name"])
        return manifest.get("data", {})

    def store(key, value):
        stored.pop(key[1], None) if value is None else stored.update({key[1]: value})

    async with await config.new_client_from_config(str(cluster.kubeconfig)) as client:
        api = CountingApi(client)
        watch = watching.Watch(api, [path_of("configmaps", namespace)], read, store, logging.getLogger())
        task = asyncio.create_task(watch.run())
        try:
            await watch.settled.wait()
            yield watch, api, stored, reads
        finally:
            task.cancel()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def add(cluster, namespace, name):
    cluster.core.create_namespaced_config_map(namespace, {"metadata": {"name": name}, "data": {"name": name}})


def test_it_lists_in_pages_and_resumes_a_closed_watch_without_listing_again(cluster, monkeypatch):
    monkeypatch.setattr(watching, "WATCH_SECONDS", 1)
    cluster.add_namespace("paged")
    for n in range(230):
        add(cluster, "paged", f"item-{n}")

    async def scenario():
        async with watch_of(cluster, "paged") as (watch, api, stored, reads):
            assert {f"item-{n}" for n in range(230)} <= stored.keys()
            await until(lambda: api.watches > 2)  # the server closes the watch twice
            add(cluster, "paged", "late")
            cluster.core.delete_namespaced_config_map("item-0", "paged")
            await until(lambda: "late" in stored and "item-0" not in stored)
            assert reads.count("item-1") == 1
            assert not watch.is_stale

    asyncio.run(scenario())


def test_an_expired_watch_is_listed_again_and_forgets_what_went_meanwhile(cluster):
    cluster.add_namespace("expired")
    add(cluster, "expired", "kept")
    add(cluster, "expired", "removed")

    async def scenario():
        async with watch_of(cluster, "expired") as (_, api, stored, reads):
            # These calls block the loop, so the watch sees none of it, and the restart drops its history.
            cluster.restart_api_server()
            cluster.core.delete_namespaced_config_map("removed", "expired")
            cluster.restart_api_server()
            await until(lambda: "removed" not in stored)
            assert (reads.count("kept"), api.probes) == (2, 1)

    asyncio.run(scenario())


def test_a_reflector_lists_what_kubespawners_would_and_keeps_the_objects_that_have_not_changed(cluster):
    cluster.add_namespace("relisted")
    for name in ("changed", "kept", "removed"):
        add(cluster, "relisted", name)

    async def scenario():
        async with await config.new_client_from_config(str(cluster.kubeconfig)) as client:
            settings = {"kind": "configmaps", "list_method_name": "list_namespaced_config_map"}
            settings |= {"namespace": "relisted", "fields": {"metadata.name!": "kube-root-ca.crt"}}
            theirs, ours = ResourceReflector(**settings), _patient(ResourceReflector, Api(client))(**settings)
            theirs.api = ours.api = kubernetes.CoreV1Api(client)
            await ours._list_and_update()
            kept = ours.resources["relisted/kept"]
            cluster.core.delete_namespaced_config_map("removed", "relisted")
            cluster.core.patch_namespaced_config_map("changed", "relisted", {"data": {"name": "new"}})
            await ours._list_and_update(await theirs._list_and_update())
            listed = [{key: one["data"] for key, one in each.resources.items()} for each in (ours, theirs)]
            assert listed[0] == listed[1] and len(listed[0]) == 2
            assert ours.resources["relisted/kept"] is kept and ours.first_load_future.done()
            with pytest.raises(kubernetes.ApiException, match=r"(?i)resource ?version"):
                await ours._list_and_update("not a version")

    asyncio.run(scenario())


def test_a_tenants_claim_with_half_a_character_is_read_like_any_other(cluster):
    cluster.add_namespace("odd-text")
    path = path_of("resourceclaims", "odd-text")
    devices = {
        "requests": [{"name": "one", "exactly": {"deviceClassName": "other.example.org"}}],
        "config": [{"opaque": {"driver": "other.example.org", "parameters": {"note": "\ud800"}}}],
    }

    async def scenario():
        async with await config.new_client_from_config(str(cluster.kubeconfig)) as client:
            api = Api(client)
            await api.call("POST", path, body={"metadata": {"name": "odd"}, "spec": {"devices": devices}})
            assert [one["metadata"]["name"] async for page in api.pages(path) for one in page] == ["odd"]
            await api.call("DELETE", f"{path}/odd")

    asyncio.run(scenario())


def test_an_optional_kind_that_keeps_failing_is_not_waited_for(cluster, monkeypatch):
    def failing_for_pools(plural, namespace=None):
        return "/api/v1/pods?labelSelector=!!&" if plural == "nodepools" else path_of(plural, namespace)

    monkeypatch.setattr(view, "path_of", failing_for_pools)
    monkeypatch.setattr(view, "OPTIONAL_SECONDS", 0.5)

    async def scenario():
        async with await config.new_client_from_config(str(cluster.kubeconfig)) as client:
            seen = view.View(Api(client), "default", logging.getLogger())
            seen.start()
            assert await seen.settled(30) and not await seen.settled(0, "nodepools")
            assert seen.inventory.nodes and seen.not_ready is None

    asyncio.run(scenario())


def test_a_cluster_that_has_no_api_for_dra_is_read_without_complaint(cluster, monkeypatch):
    def without_dra(plural, namespace=None):
        return path_of(plural, namespace).replace("/resource.k8s.io/", "/absent.example.org/")

    monkeypatch.setattr(view, "path_of", without_dra)

    async def scenario():
        async with await config.new_client_from_config(str(cluster.kubeconfig)) as client:
            seen = view.View(Api(client), "default", logging.getLogger())
            seen.start()
            assert await seen.settled(30) and seen.inventory.nodes and seen.inventory.knows_all_pods
            assert (seen.not_ready, seen.missing_rights) == (None, None)

    asyncio.run(scenario())


class LateWithNodes(Api):
    """Lists the nodes, and then hears no more of them, as when that one connection is broken."""

    def __init__(self, client):
        super().__init__(client)
        self.reads = []

    @contextlib.asynccontextmanager
    async def open(self, method, path, **options):
        query = options.get("query") or {}
        if path == path_of("nodes") and "timeoutSeconds" in query:
            await asyncio.Future()
        async with super().open(method, path, **options) as response:
            yield response
        self.reads.append(query.get("fieldSelector"))


def test_a_pod_that_is_seen_before_its_node_is_not_lost_with_it_until_the_node_is_deleted(cluster):
    cluster.add_namespace("early")
    key = "early", "notebook"
    pod = {
        "metadata": {"name": key[1], "annotations": person().owner.annotations()},
        "spec": {"nodeName": "joining", "containers": [{"name": "notebook", "image": "none"}]},
    }

    async def scenario():
        async with await config.new_client_from_config(str(cluster.kubeconfig)) as client:
            api = LateWithNodes(client)
            seen = view.View(api, "early", logging.getLogger())
            inventory = seen.inventory
            seen.start()
            assert await seen.settled(30)
            await api.call("POST", path_of("nodes"), body=gpu_node("joining"))
            try:
                await api.call("POST", path_of("pods", "early"), body=pod)
                await until(lambda: api.reads.count("metadata.name=joining") > 1)
                early = inventory.notebooks[key]
                assert "joining" not in inventory.nodes and seen.not_ready is None
                assert (is_stranded(early, inventory), interruption(early, inventory)) == (False, None)
            finally:
                await api.call("DELETE", path_of("nodes", name="joining"))
            await until(lambda: is_stranded(early, inventory))
            assert interruption(early, inventory) == "node lost"
            await api.call("DELETE", path_of("pods", *key), body={"gracePeriodSeconds": 0})

    asyncio.run(scenario())


def test_an_overloaded_server_is_left_alone_for_as_long_as_it_asks():
    """A stand-in answers, since a real API server cannot be made to shed load at will."""
    asked = []

    async def too_many_requests(request):
        if request.path == path_of("pods"):
            asked.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "1"}, text="Too many requests")

    async def scenario():
        async with RawTestServer(too_many_requests) as server:
            address = kubernetes.Configuration(host=f"http://{server.host}:{server.port}")
            async with kubernetes.ApiClient(address) as client:
                watch = watching.Watch(Api(client), [path_of("pods")], dict, print, logging.getLogger())
                task = asyncio.create_task(watch.run())
                await until(lambda: len(asked) >= 2)
                task.cancel()

    asyncio.run(scenario())
    assert asked[1] - asked[0] >= 0.99
