"""The hub forgets nothing because the API server is away."""

import asyncio

import pytest
from aiohttp import ClientConnectorError
from kubernetes_asyncio import config

from gpuspawner.cluster import api
from gpuspawner.sandbox.nodes import T4, gpu_node
from tests.support import wait_for

ONE = {"profile": "t4"}


def test_a_hub_that_starts_during_an_outage_keeps_its_servers_and_doubts_the_first_refusals(
    start_hub, cluster, monkeypatch
):
    hub = start_hub(config="c.JupyterHub.init_spawners_timeout = 1", nodes=[gpu_node("t4", T4, 2)])
    assert hub.spawn("runner", ONE).ready

    async def outage():
        async with await config.new_client_from_config(str(hub.hub_kubeconfig)) as client:
            ours, forbidden = api.Api(client), "/api/v1/namespaces/kube-system/configmaps"
            cluster.stop_api_server()
            hub.kill()
            hub.start()
            with pytest.raises(ClientConnectorError):
                await ours.get(forbidden)
            cluster.start_api_server()
            for warm_up, status in [(3600, 503), (0, 403)]:
                monkeypatch.setattr(api, "_WARM_UP_SECONDS", warm_up)
                with pytest.raises(api.ApiError, match=f"^{status} "):
                    await ours.get(forbidden)

    asyncio.run(outage())
    assert hub.spawn("newcomer", ONE).ready
    wait_for(lambda: hub.server("runner").get("ready"), 30)
