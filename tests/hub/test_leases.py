"""Only the hub's own pods are leases, and a stop reaches only the lease that it names."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import wait_for
from tests.support.cluster import let_hub_use, plain_items
from tests.support.manifests import offered, pod_of, remove_pod, stop_all, wait_for_card
from tests.support.queueing import backdate, queue, until_the_keeper_has_asked, usage

SHORT, CPU = {"profile": "short"}, {"profile": "cpu"}
POLICY = {
    "profiles": [{"slug": "cpu"}, {"slug": "short", "gpu": {"model": "A100"}, "max_run_time": "1h"}],
    "stop_grace": "1s",
    "orphan_grace": "1s",
}
KEEPERS_TOKEN = "so-that-the-test-can-be-the-keeper"
CONFIG = f"""
def hook(spawner):
    if spawner.user.name == "roamer":
        spawner.namespace = "annex"
    if spawner.user.name == "single":
        spawner.pod_name = "one-name-for-all"
    if spawner.user.name == "slow":
        async def poll_until_it_is_being_stopped():
            open("polled", "w").close()
            while spawner.pending != "stop":
                await asyncio.sleep(0.05)
        spawner.poll_and_notify = poll_until_it_is_being_stopped
c.Spawner.pre_spawn_hook = hook
c.JupyterHub.service_tokens = {{{KEEPERS_TOKEN!r}: "gpuspawner-keeper"}}

import asyncio, os
from jupyterhub.proxy import ConfigurableHTTPProxy
class SlowProxy(ConfigurableHTTPProxy):
    async def delete_user(self, user, server_name=""):
        while user.name == "slow" and not os.path.exists("proxy-answers"):
            await asyncio.sleep(0.05)
        if user.name == "unlucky" and not os.path.exists("proxy-failed"):
            open("proxy-failed", "w").close()
            raise OSError("The proxy is away.")
        await super().delete_user(user, server_name)
c.JupyterHub.proxy_class = SlowProxy
"""


@pytest.fixture(scope="module")
def shared_hub(start_module_hub):
    return start_module_hub(POLICY, CONFIG)


@pytest.fixture
def hub(shared_hub):
    yield shared_hub
    shared_hub.set_policy(POLICY)
    stop_all(shared_hub)


def copy_pod(cluster, pod, namespace, name):
    """As a backup's restore makes it, and long past its time limit."""
    metadata = {"name": name, **{key: pod["metadata"][key] for key in ("labels", "annotations")}}
    container = {"name": "work", "image": "work", "resources": pod["spec"]["containers"][0]["resources"]}
    spec = {"nodeName": pod["spec"]["nodeName"], "containers": [container]}
    cluster.core.create_namespaced_pod(namespace, {"metadata": metadata, "spec": spec})
    wait_for(lambda: cluster.core.read_namespaced_pod(name, namespace).status.phase == "Running")
    cluster.core.patch_namespaced_pod_status(
        name, namespace, {"status": {"startTime": "2020-01-01T00:00:00Z"}}
    )


def test_a_copy_in_another_namespace_takes_room_but_is_no_lease(hub, cluster):
    assert hub.spawn("ada", SHORT).ready
    pod, free = pod_of(hub, "ada"), wait_for_card(hub, "bob", "short")["free"]
    hub.stop("ada")
    cluster.add_namespace("restored")
    copy_pod(cluster, pod, "restored", pod["metadata"]["name"])
    try:
        wait_for_card(hub, "bob", "short", free=free)
        assert queue(hub)["running"] == [] and offered(hub, "ada")["held"] == []
        assert hub.spawn("ada", SHORT).ready
        assert len(usage(hub, by="lease", user="ada")) == 2
    finally:
        remove_pod(cluster, "restored", pod["metadata"]["name"])


def test_a_copy_beside_the_server_is_stopped_and_the_server_is_not(hub, cluster):
    assert hub.spawn("twin", SHORT).ready
    pod = pod_of(hub, "twin")
    hub.stop("twin")
    assert hub.spawn("twin", CPU).ready
    copy_pod(cluster, pod, hub.namespace, "copy")
    wait_for(lambda: len(hub.pods()) == 1)
    assert [pod["metadata"]["name"] for pod in hub.pods()] == ["jupyter-twin"] and hub.server("twin")["ready"]


def test_a_stop_that_arrives_late_leaves_the_next_server_alone(hub):
    assert hub.spawn("quick", SHORT).ready
    route = f"gpu/duties/leases/{pod_of(hub, 'quick')['metadata']['uid']}"
    assert hub.api("DELETE", route).status_code == 403
    assert hub.api("DELETE", route, KEEPERS_TOKEN).status_code == 409  # it is not due
    hub.set_policy({**POLICY, "stop_grace": "1h"})
    backdate(hub, "quick", 61)
    wait_for(lambda: queue(hub)["running"][0]["warning"])
    assert hub.api("DELETE", route, KEEPERS_TOKEN).status_code == 409  # nor is its grace over
    hub.stop("quick")
    hub.set_policy(POLICY)
    assert hub.spawn("quick", SHORT).ready
    assert hub.api("DELETE", route, KEEPERS_TOKEN).status_code == 409
    assert hub.server("quick")["ready"]


def test_a_slow_stop_takes_in_a_second_one_and_keeps_its_cause_although_that_ends(hub):
    assert hub.spawn("slow", SHORT).ready
    with ThreadPoolExecutor() as pool:
        second = pool.submit(hub.api, "DELETE", "users/slow/server")
        wait_for((hub.folder / "polled").exists)
        backdate(hub, "slow", 61)
    assert second.result().status_code == 202
    loads = hub.log().count("Loaded the GPU policy")
    hub.set_policy({**POLICY, "profiles": [{"slug": "short", "gpu": {"model": "A100"}}]})
    wait_for(lambda: hub.log().count("Loaded the GPU policy") > loads)
    until_the_keeper_has_asked(hub, 2)
    (hub.folder / "proxy-answers").touch()
    wait_for(lambda: not hub.server("slow"))
    assert wait_for(lambda: usage(hub, by="lease", user="slow")[0]["reason"]) == "time limit"


def test_the_keeper_finishes_a_stop_that_the_proxy_made_fail(hub):
    assert hub.spawn("unlucky", SHORT).ready
    assert hub.api("POST", "gpu/actions", json={"action": "stop", "user": "unlucky"}).ok
    wait_for(lambda: not hub.server("unlucky"))
    assert (hub.folder / "proxy-failed").exists()
    assert wait_for(lambda: usage(hub, by="lease", user="unlucky")[0]["reason"]) == "stopped by an admin"


def test_an_admins_stop_of_a_waiter_leaves_the_time_limit_of_the_pod_that_has_its_name(hub):
    nothing_free = {"limits": {"default": {"gpus": 2}, "groups": {"lab": {"total_gpus": 1}}}}
    hub.set_policy({**POLICY, **nothing_free})
    hub.add_user("single", ["lab"])
    assert hub.spawn("single", SHORT).ready and hub.begin_spawn("single", SHORT, "second").ok
    wait_for(lambda: queue(hub)["waiting"])
    assert hub.api("POST", "gpu/actions", json={"action": "stop", "user": "single", "server": "second"}).ok
    backdate(hub, "single", 61)
    wait_for(lambda: not hub.server("single"))
    assert usage(hub, by="lease", user="single")[0]["reason"] == "time limit"


def test_a_pod_that_a_hook_sent_to_another_namespace_counts_across_a_restart(hub, cluster):
    let_hub_use(cluster, hub, "annex")
    assert hub.spawn("roamer", SHORT).ready
    assert len(plain_items(cluster.core.list_namespaced_pod, "annex")) == 1
    assert hub.spawn("roamer", SHORT, "more").code == "limit_in_use"
    hub.restart()
    assert hub.spawn("roamer", SHORT, "more").code == "limit_in_use"
