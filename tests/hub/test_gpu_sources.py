"""GPUs from DRA, whose claims the real scheduler allocates, beside a device plugin's and HAMi's.

Slices and annotations are simulated. HAMi's scheduler is not run, so no share is ever given a card.
"""

import json

import pytest

from gpuspawner.model.sources import hami
from gpuspawner.sandbox.agent import REAL_SERVER_ANNOTATION
from gpuspawner.sandbox.dra import RESOURCES, add_claim, card_device, cards_slice, mig_device, resource_slice
from gpuspawner.sandbox.nodes import A100, GPU_TAINT, H100, L4, T4, V100, gpu_node, hami_node, node
from tests.support import wait_for
from tests.support.cluster import let_hub_use
from tests.support.doctor import doctor, environment
from tests.support.forking import run_module
from tests.support.gpus import make_busy
from tests.support.jobs import RWX, cancel_all, finish, job, job_pods, submit, until
from tests.support.manifests import env_of, pod_of, stop_all, wait_for_card
from tests.support.queueing import join, line, queue, until_ready

NODES = [
    *(node(name, taints=[GPU_TAINT]) for name in ("left", "right", "mixed")),
    gpu_node("plugin", T4, 1),
    hami_node("hami", V100, 1),
]
MIXED = [card_device("gpu-0", T4), card_device("gpu-1", L4), mig_device("slice", H100, "1g.10gb+me")]
DEVICES = [cards_slice("left", A100, 2), cards_slice("right", A100, 2), resource_slice("mixed", MIXED)]
POLICY = {
    "profiles": [
        {"slug": "cpu"},
        {"slug": "a100", "gpu": {"model": "A100", "counts": [1, 2]}},
        {"slug": "t4", "gpu": {"model": "T4"}},
        {"slug": "l4", "gpu": {"model": "L4"}},
        {"slug": "slice", "gpu": {"sharing": "mig"}},
        {"slug": "share", "gpu": {"memory": "6Gi"}},
        {"slug": "v100", "gpu": {"model": "V100"}},
    ],
    "limits": {"default": {"gpus": 2}, "users": {"big": {"gpus": 4}}},
    "preemption": {"over_limit": True, "grace": "5m"},
    "jobs": {"enabled": True},
}
CONFIG = f"""
def hook(spawner, pod):
    if claim := spawner.user_options.get("claim"):
        pod.spec.resource_claims = [{{"name": "own", **claim}}]
        pod.spec.containers[0].resources.claims = [{{"name": "own"}}]
    if spawner.user.name == "stuck" and not spawner.user_options.get("go"):
        pod.spec.scheduler_name = "nobody"
    if spawner.user.name == "real":
        pod.metadata.annotations[{REAL_SERVER_ANNOTATION!r}] = "yes"
    return pod
def send_away(spawner):
    if spawner.user.name == "roamer":
        spawner.namespace = "dra-annex"
c.KubeSpawner.modify_pod_hook, c.Spawner.pre_spawn_hook = hook, send_away
"""
TWO = {"profile": "a100", "gpus": 2}


@pytest.fixture(scope="module")
def shared_hub(start_module_hub, cluster):
    cluster.set_devices(DEVICES)
    yield start_module_hub(POLICY, RWX + CONFIG, nodes=NODES)
    cluster.set_devices([])


@pytest.fixture
def hub(shared_hub, cluster):
    yield shared_hub
    cancel_all(shared_hub)
    cluster.purge(job_pods(shared_hub))
    stop_all(shared_hub)
    wait_for(lambda: not left_behind(shared_hub, cluster), what="every claim and template to go")
    assert "Traceback" not in shared_hub.log()


def path(hub, plural):
    return f"{RESOURCES}/namespaces/{hub.namespace}/{plural}"


def objects(hub, cluster, plural):
    found = cluster.run(cluster.api.items(path(hub, plural)))
    return [one for one in found if not one["metadata"]["name"].startswith("site-")]


def left_behind(hub, cluster):
    return objects(hub, cluster, "resourceclaims") + objects(hub, cluster, "resourceclaimtemplates")


def devices_of(hub, cluster, pod):
    (claim,) = pod["status"]["resourceClaimStatuses"]
    found = cluster.run(cluster.api.find(f"{path(hub, 'resourceclaims')}/{claim['resourceClaimName']}"))
    return sorted(
        f"{one['pool']}/{one['device']}" for one in found["status"]["allocation"]["devices"]["results"]
    )


def held(hub):
    return {row["user"]: row["units"] for row in queue(hub)["running"]}


def test_each_profile_gets_its_own_kind_of_device_from_either_source(hub, cluster):
    wait_for_card(hub, "ada", "t4", free=2, total=2)
    for user, profile in {"ada": "l4", "bob": "slice", "cy": "t4", "di": "t4"}.items():
        assert hub.spawn(user, {"profile": profile}).ready
    assert devices_of(hub, cluster, pod := pod_of(hub, "ada")) == ["mixed/gpu-1"]
    assert env_of(pod["spec"]["containers"][0])["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert devices_of(hub, cluster, pod_of(hub, "bob")) == ["mixed/slice"]
    on = {pod["spec"]["nodeName"]: pod for pod in (pod_of(hub, "cy"), pod_of(hub, "di"))}
    assert devices_of(hub, cluster, on["mixed"]) == ["mixed/gpu-0"]
    assert "resourceClaims" not in on["plugin"]["spec"]
    assert make_busy(hub, "ada")["units"] == 1
    wait_for(lambda: not objects(hub, cluster, "resourceclaimtemplates"))


def test_limits_and_the_queue_hold_beside_a_tenant_and_across_a_kill(hub, cluster):
    cluster.add_namespace("tenants")
    cluster.run(add_claim(cluster.api, "tenants", "theirs", [("left", "gpu-0")]))
    wait_for_card(hub, "ada", "a100", free=3, total=4)
    assert hub.spawn("ada", TWO).ready
    assert hub.spawn("ada", {"profile": "a100"}, "second").code == "limit_in_use"
    join(hub, "bob", TWO)
    hub.begin_spawn("stuck", {"profile": "l4"})
    wait_for(lambda: pod_of(hub, "stuck"))
    hub.kill()
    cluster.purge([pod_of(hub, "stuck")])
    orphans = {one["metadata"]["name"] for one in objects(hub, cluster, "resourceclaimtemplates")}
    assert orphans
    hub.start()
    wait_for(lambda: orphans.isdisjoint(one["metadata"]["name"] for one in left_behind(hub, cluster)))
    assert hub.spawn("ada", {"profile": "a100"}, "second").code == "limit_in_use"

    listed = run_module("gpuspawner", "inventory", "--json", env=environment(hub.kubeconfig))
    (row,) = (row for row in json.loads(listed.stdout)["types"] if row["profile"] == "a100-40gb")
    assert (row["source"], row["free"], row["total"]) == ("DRA", 1, 4)
    cluster.run(cluster.api.request("DELETE", f"{RESOURCES}/namespaces/tenants/resourceclaims/theirs"))
    until_ready(hub, "bob")
    assert devices_of(hub, cluster, pod_of(hub, "bob")) == ["left/gpu-0", "left/gpu-1"]
    hub.stop("stuck")


def test_a_job_on_several_nodes_is_taken_back_and_returns(hub, cluster):
    job_id = submit(hub, "big", nodes=2, preemptible=True, **TWO)
    until(hub, job_id, "running")
    assert [len(devices_of(hub, cluster, pod)) for pod in job_pods(hub)] == [2, 2]
    assert hub.spawn("ada", TWO).ready
    hub.stop("ada")
    wait_for(lambda: (now := job(hub, job_id))["state"] == "running" and now["attempt"] == 2)
    finish(hub, cluster, job_id)
    wait_for(lambda: not left_behind(hub, cluster), what="the claims of an ended job to go")


def test_a_hooks_claims_are_counted(hub, cluster):
    def add(plural, name, **request):
        spec = {
            "devices": {
                "requests": [{"name": "r", "exactly": {"deviceClassName": "gpu.nvidia.com", **request}}]
            }
        }
        body = {"metadata": {"name": name}, "spec": spec if plural == "resourceclaims" else {"spec": spec}}
        cluster.run(cluster.api.request("POST", path(hub, plural), body))

    def spawn(user, **claim):
        return hub.spawn(user, {"profile": "cpu", "claim": claim})

    l4 = [{"cel": {"expression": "device.attributes['gpu.nvidia.com'].productName.endsWith('L4')"}}]
    add("resourceclaimtemplates", "site-two", count=2)
    add("resourceclaimtemplates", "site-three", count=3, selectors=l4)
    add("resourceclaims", "site-l4", selectors=l4)
    assert spawn("ada", resourceClaimTemplateName="site-two").ready
    assert hub.spawn("ada", {"profile": "t4"}, "second").code == "limit_in_use"
    assert spawn("bob", resourceClaimTemplateName="site-three").code == "over_limit"
    assert spawn("bob", resourceClaimTemplateName="site-none").code == "claim_missing"
    assert all(spawn(user, resourceClaimName="site-l4").ready for user in ("bob", "cy"))
    wait_for(lambda: held(hub) == {"ada": 2, "bob": 1, "cy": 1})
    wait_for_card(hub, "di", "l4", free=0, total=1)
    wait_for_card(hub, "di", "a100", free=2)


def test_no_template_stays_in_a_namespace_that_a_hook_chose(hub, cluster):
    let_hub_use(cluster, hub, "dra-annex")
    assert hub.spawn("roamer", {"profile": "a100"}).ready
    there = f"{RESOURCES}/namespaces/dra-annex"
    assert cluster.run(cluster.api.items(f"{there}/resourceclaims"))
    wait_for(lambda: not cluster.run(cluster.api.items(f"{there}/resourceclaimtemplates")))
    hub.stop("roamer")


def test_a_server_switches_to_more_gpus_on_its_own_node(hub, cluster):
    assert hub.spawn("ada", TWO).ready
    assert hub.spawn("real", {"profile": "a100"}).ready
    assert hub.api("POST", "gpu/switch?user=real", json=TWO).status_code == 202
    wait_for(lambda: held(hub).get("real") == 2 and hub.server("real").get("ready"))
    assert len(devices_of(hub, cluster, pod_of(hub, "real"))) == 2


def test_doctor_finds_nothing_to_blame_and_its_smoke_pods_leave_nothing(hub, cluster):
    report = doctor(hub.kubeconfig, "-n", hub.namespace, "--smoke", "--smoke-timeout", "3")
    assert {"dra-only", "gpu-resource-missing", "hub-rights"} <= set(report["passed"])
    # No command runs on a simulated node, so the most that a pod can do is to start.
    smoke = [finding["message"] for finding in report["findings"] if finding["check"] == "smoke"]
    assert len(smoke) == 6 and all("seconds" in message for message in smoke), smoke


def test_shares_of_a_card_are_asked_of_hami_and_queue_when_it_is_full(hub):
    wait_for_card(hub, "ada", "share", free=2, total=2)
    assert hub.spawn("ada", {"profile": "share"}).ready and hub.spawn("bob", {"profile": "share"}).ready
    pod = pod_of(hub, "ada")
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    assert (limits["nvidia.com/gpu"], limits[hami.MEMORY]) == ("1", "6144")
    assert pod["metadata"]["annotations"][hami.PACKING] == "binpack"
    join(hub, "large", {"profile": "v100"})
    join(hub, "small", {"profile": "share"})
    assert line(hub) == ["large", "small"]  # new users, whom fair share does not reorder
    hub.stop("ada")
    hub.stop("bob")
    until_ready(hub, "large")
    assert pod_of(hub, "large")["spec"]["containers"][0]["resources"]["limits"][hami.PERCENTAGE] == "100"
    hub.stop("large")
    until_ready(hub, "small")
