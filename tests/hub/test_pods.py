"""What the pod looks like, where it lands, and how its failures read."""

import pytest

from gpuspawner.sandbox.nodes import A100, T4, V100, default_nodes, gpu_node, node
from tests.support import wait_for
from tests.support.gates import closed_gate
from tests.support.manifests import GPU, add_tenant, card, env_of, mounts_of, pod_of, stop_all, wait_for_card

PULL_ERROR = "sandbox.gpuspawner/pull-error"
CUDA13 = {"name": "example.org/torch:cuda13", "display_name": "CUDA 13", "cuda": "13.0"}
CUDA12 = {"name": "example.org/torch:cuda12", "display_name": "CUDA 12", "cuda": "12.8"}
OWN_SHM = {
    "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
    "volume_mounts": [{"name": "shm", "mountPath": "/dev/shm"}],
}
POLICY = {
    "runtime_class": "nvidia",
    "limits": {"default": {"gpus": 8}},
    "profiles": [
        {"slug": "cpu"},
        {"slug": "a100", "gpu": {"model": "A100", "counts": [1, 2, 4]}},
        {"slug": "t4", "gpu": {"model": "T4"}},
        {"slug": "any", "gpu": {}},
        {
            "slug": "sized",
            "gpu": {"model": "A100", "counts": [2]},
            "cpu_per_gpu": 3,
            "memory": "20G",
            "shm": "3Gi",
        },
        {"slug": "cuda", "gpu": {"model": "A100"}, "images": [CUDA13, CUDA12]},
        {"slug": "own-shm", "kubespawner_override": OWN_SHM},
        {"slug": "missing", "gpu": {}, "images": [{"name": "registry.invalid/none:1"}]},
        {
            "slug": "narrow",
            "gpu": {"model": "A100"},
            "kubespawner_override": {
                "tolerations": [{"key": "profile", "operator": "Exists"}],
                "node_affinity_required": [
                    {
                        "matchExpressions": [
                            {"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}
                        ]
                    }
                    for name in ("t4-shared", "a100-2")
                ],
            },
        },
    ],
}
CONFIG = """
c.KubeSpawner.tolerations = [{"key": "admin", "operator": "Exists"}]
c.KubeSpawner.extra_containers = [{"name": "sidecar", "image": "sidecar"}]
c.KubeSpawner.init_containers = [{"name": "setup", "image": "setup"}]
c.KubeSpawner.environment = {"NVIDIA_VISIBLE_DEVICES": "all"}
def before(spawner):
    if spawner.user.name == "hasty":
        spawner.start_timeout = 4
    if spawner.user.name == "bounded":
        spawner.mem_limit, spawner.cpu_limit = "4G", 2
def modify(spawner, pod):
    if spawner.user.name == "stripped":
        pod.spec.containers[0].resources = None
    if spawner.user.name == "raised":
        pod.spec.containers[0].resources.limits["nvidia.com/gpu"] = "3"
    return pod
c.Spawner.pre_spawn_hook, c.KubeSpawner.modify_pod_hook = before, modify
"""


@pytest.fixture(scope="module")
def shared_hub(start_module_hub, cluster):
    body = {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "nvidia"},
        "handler": "nvidia",
    }
    from kubernetes.client import NodeV1Api

    NodeV1Api(cluster.api_client).create_runtime_class(body)
    yield start_module_hub(POLICY, CONFIG)
    NodeV1Api(cluster.api_client).delete_runtime_class("nvidia")


@pytest.fixture
def hub(shared_hub, start_hub, cluster):  # start_hub's teardown restores nodes and removes tenants
    cluster.set_nodes(default_nodes())
    wait_for_card(shared_hub, "ada", "a100", free=8, total=8)
    yield shared_hub
    stop_all(shared_hub)


def started(hub, user, **options):
    result = hub.spawn(user, options)
    assert result.ready, result.message
    return pod_of(hub, user)


def visible(pod):
    containers = pod["spec"]["initContainers"] + pod["spec"]["containers"]
    return {container["name"]: env_of(container).get("NVIDIA_VISIBLE_DEVICES") for container in containers}


def tolerated(pod):
    return {t["key"] for t in pod["spec"]["tolerations"] if not t["key"].startswith("node.kubernetes.io/")}


def test_a_gpu_pod_has_its_resource_runtime_class_share_and_only_gpu_tolerations(hub):
    pod = started(hub, "ada", profile="a100")
    resources = pod["spec"]["containers"][0]["resources"]
    assert resources["requests"] == {GPU: "1", "cpu": "14400m", "memory": "117964Mi"}  # 90% of a quarter
    assert pod["spec"]["runtimeClassName"] == "nvidia"
    assert tolerated(pod) == {"admin", GPU, "sku"}
    assert visible(pod) == {"setup": "void", "notebook": None, "sidecar": "void"}
    assert mounts_of(pod)["/dev/shm"]["emptyDir"] == {"medium": "Memory", "sizeLimit": "58982Mi"}
    assert pod["spec"]["containers"][0]["image"].startswith("quay.io/jupyter/pytorch-notebook:cuda12-")
    env = env_of(pod["spec"]["containers"][0])
    assert (env["CONDA_ENVS_DIRS"], env["PYTHONNOUSERSITE"]) == ("~/.conda/envs", "gpuspawner")
    assert "NVIDIA_VISIBLE_DEVICES on the container notebook would expose other GPUs" in hub.log()


def test_a_cpu_pod_sees_no_gpu_and_prefers_a_cpu_node(hub, cluster):
    roomy_and_unlabelled = node("plain", cpu=256, memory="2048Gi", resources={GPU: 1})
    cluster.set_nodes([*default_nodes(), roomy_and_unlabelled])
    wait_for_card(hub, "ada", "any", total=17)
    for user in ("ada", "bob", "eve"):
        pod = started(hub, user, profile="cpu")
        assert pod["spec"]["nodeName"] == "cpu-1"
    assert set(visible(pod).values()) == {"void"}
    assert "runtimeClassName" not in pod["spec"]
    assert tolerated(pod) == {"admin"}


def test_written_sizes_are_used(hub):
    pod = started(hub, "ada", profile="sized")
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {GPU: "2", "cpu": "6", "memory": "20Gi"}
    assert mounts_of(pod)["/dev/shm"]["emptyDir"]["sizeLimit"] == "3Gi"


def test_the_variables_give_the_containers_real_size(hub):
    container = started(hub, "bounded", profile="sized")["spec"]["containers"][0]
    assert container["resources"]["limits"] == {GPU: "2", "cpu": "6", "memory": "20Gi"}
    assert {"MEM_LIMIT": str(20 * 2**30), "CPU_LIMIT": "6.0"}.items() <= env_of(container).items()


def test_a_hook_may_add_to_a_profiles_gpus_but_not_take_them_away(hub):
    pod = started(hub, "raised", profile="a100")
    assert '"cards": "3"' in pod["metadata"]["annotations"]["gpuspawner/lease"]
    assert hub.spawn("stripped", {"profile": "a100"}).code == "hooks_removed_gpus"


def test_shm_is_not_doubled_when_the_admin_or_mps_mounts_one(hub, cluster):
    pod = started(hub, "ada", profile="own-shm")
    assert mounts_of(pod)["/dev/shm"]["name"] == "shm"
    assert "/home/jovyan" in mounts_of(pod)
    cluster.set_nodes([gpu_node("mps", T4, 1, replicas=2, sharing="mps")])
    wait_for_card(hub, "bob", "t4", total=2)
    assert "/dev/shm" not in mounts_of(started(hub, "bob", profile="t4"))


def test_small_servers_are_packed_so_that_a_whole_node_stays_free(hub):
    nodes = {started(hub, f"user{n}", profile="a100")["spec"]["nodeName"] for n in range(4)}
    assert len(nodes) == 1
    assert started(hub, "big", profile="a100", gpus=4)["spec"]["nodeName"] not in nodes


def test_the_admins_affinity_is_narrowed_and_tolerations_are_added(hub):
    pod = started(hub, "ada", profile="narrow")
    assert pod["spec"]["nodeName"] == "a100-2"
    affinity = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    for term in affinity["nodeSelectorTerms"]:
        assert {"kubernetes.io/hostname", "nvidia.com/gpu.product"} <= {
            e["key"] for e in term["matchExpressions"]
        }
    assert {"admin", "profile"} <= tolerated(pod)
    assert card(hub, "bob", "narrow")["total"] == 4


def test_nodes_whose_driver_is_too_old_for_the_image_are_excluded(hub, cluster):
    sentence = "uses CUDA 13.0, which needs driver 580 or newer, but the A100 40 GB nodes have 570.124.6"
    assert sentence in hub.spawn("ada", {"profile": "cuda", "image": "CUDA 13"}).message
    assert [image["available"] for image in card(hub, "ada", "cuda")["images"]] == [False, True]
    assert started(hub, "ada", profile="cuda")["spec"]["containers"][0]["image"] == CUDA12["name"]

    cluster.set_nodes([*default_nodes(), gpu_node("new", A100, 1, driver="580.65.06")])
    wait_for_card(hub, "bob", "cuda", total=9)
    spec = started(hub, "bob", profile="cuda", image=CUDA13["name"])["spec"]
    assert spec["nodeName"] == "new"
    assert "'operator': 'NotIn', 'values': ['570']" in str(spec["affinity"])


def test_an_old_card_gets_a_public_image_that_supports_it(hub, cluster):
    cluster.set_nodes([gpu_node("old", V100, 1)])
    wait_for_card(hub, "ada", "any", total=1)
    assert started(hub, "ada", profile="any")["spec"]["containers"][0]["image"].endswith(":cuda12-hub-5.2.1")


def test_an_image_that_cannot_be_pulled_fails_with_its_cause(hub):
    assert (
        "The image registry.invalid/none:1 could not be downloaded ("
        in hub.spawn("ada", {"profile": "missing"}).message
    )
    wait_for(lambda: not hub.pods())


def test_a_pull_error_that_passes_is_shown_and_costs_nobody_their_pod(hub, cluster):
    cluster.set_nodes([gpu_node("flaky", T4, 1, annotations={PULL_ERROR: "connection reset by peer"})])
    wait_for_card(hub, "ada", "t4", total=1)
    uids = set()

    def mend_once_shown(message):
        if "connection reset by peer" in message:
            uids.add(pod_of(hub, "patient")["metadata"]["uid"])
            cluster.core.patch_node("flaky", {"metadata": {"annotations": {PULL_ERROR: None}}})

    hub.begin_spawn("patient", {"profile": "t4"})
    assert hub.follow("patient", hear=mend_once_shown).ready
    assert uids == {pod_of(hub, "patient")["metadata"]["uid"]}


def test_a_pull_error_that_lasts_is_the_reason_given_at_the_timeout(hub, cluster):
    cluster.set_nodes([gpu_node("flaky", T4, 1, annotations={PULL_ERROR: "502 Bad Gateway"})])
    wait_for_card(hub, "ada", "t4", total=1)
    message = hub.spawn("hasty", {"profile": "t4"}).message
    assert "could not be downloaded (" in message and "502 Bad Gateway); try again later" in message


def test_a_kubelet_that_turns_the_pod_away_fails_it_with_its_cause(hub, cluster):
    cluster.set_nodes(
        [gpu_node("broken", T4, 1, annotations={"sandbox.gpuspawner/reject": "no healthy devices"})]
    )
    wait_for_card(hub, "ada", "t4", total=1)
    message = hub.spawn("ada", {"profile": "t4"}).message
    assert (
        "The node turned your server away (UnexpectedAdmissionError: " in message
        and "no healthy devices" in message
    )
    wait_for(lambda: not hub.pods())


def test_a_quota_rejection_is_one_sentence_with_resource_use_and_limit(hub, cluster):
    quota = {"metadata": {"name": "gpus"}, "spec": {"hard": {f"requests.{GPU}": "1"}}}
    cluster.core.create_namespaced_resource_quota(hub.namespace, quota)
    try:
        wait_for(lambda: cluster.core.read_namespaced_resource_quota("gpus", hub.namespace).status.used)
        started(hub, "ada", profile="a100")
        assert hub.spawn("bob", {"profile": "a100", "gpus": 2}).message == (
            "Spawn failed: The cluster's quota gpus has too little left of nvidia.com/gpu GPUs "
            "(1 of 1 in use, and this needs 2); try again later, or ask your administrator to raise it."
        )
        assert card(hub, "bob", "a100")["free"] == 7
    finally:
        cluster.core.delete_namespaced_resource_quota("gpus", hub.namespace)


def test_progress_is_in_plain_words(hub, cluster):
    cluster.set_nodes([gpu_node("slow", T4, 1, annotations={"sandbox.gpuspawner/start-delay": "3"})])
    wait_for_card(hub, "ada", "t4", total=1)
    # A new user, as KubeSpawner can drop an event from the second in which an earlier pod had its last.
    messages = [event["message"] for event in hub.spawn("reader", {"profile": "t4"}).events]
    assert {"Reserved 1 x T4 16 GB.", "Starting on node slow."} <= set(messages)
    assert not any("[Normal]" in message for message in messages)


SHARED_POD_NAMES = """
from tests.support.gates import pass_gate
c.Spawner.auth_state_hook = lambda spawner, state: pass_gate("login")
c.KubeSpawner.pod_name_template = "jupyter-{username}{servername}"
"""


def test_a_spawn_whose_pod_name_is_taken_neither_ends_that_pod_nor_lifts_its_time_limit(start_hub):
    def policy(**more):
        return {"profiles": [{"slug": "cpu"}, {"slug": "gpu", "gpu": {}, **more}], "stop_grace": "1s"}

    hub = start_hub(policy(), SHARED_POD_NAMES)
    assert hub.spawn("bob", {"profile": "gpu"}, "gpu").ready
    uid = pod_of(hub, "bob", "gpu")["metadata"]["uid"]
    assert hub.spawn("bobgpu", {"profile": "cpu"}).code == "pod_name_taken"
    assert not hub.spawn("bobgpu", {"profile": "nonsense"}).ready
    with closed_gate(hub, "login") as until_reached:  # a cancel before the spawner has heard of the spawn
        assert hub.begin_spawn("bobgpu", {"profile": "cpu"}).ok
        until_reached()
        hub.stop("bobgpu")
    assert pod_of(hub, "bob", "gpu")["metadata"]["uid"] == uid
    hub.set_policy(policy(max_run_time="1s"))
    wait_for(lambda: not hub.server("bob", "gpu"), what="the time limit to stop bob's server")


TAKES_A_WHILE = """
from tests.support.gates import pass_gate
async def wait_for_the_test(spawner, pod):
    await pass_gate("pod")
    return pod
c.KubeSpawner.modify_pod_hook = wait_for_the_test
"""


def test_a_gpu_taken_by_another_tenant_after_the_grant_is_said_at_once_with_the_queue_off(start_hub, cluster):
    hub = start_hub(
        {"queue": {"enabled": False}},
        config=TAKES_A_WHILE,
        nodes=[gpu_node("only", T4, 1)],
    )
    with closed_gate(hub, "pod") as until_reached:
        hub.begin_spawn("ada", {"profile": "t4"})
        until_reached()
        add_tenant(cluster, "quick", "only", {GPU: 1})
    assert hub.follow("ada").code == "gpus_in_use"
    wait_for(lambda: not hub.pods())
