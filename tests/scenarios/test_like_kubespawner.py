"""The same sites through stock KubeSpawner and through GPUSpawner get the same pods and claims."""

import json

import pytest

from gpuspawner.sandbox.nodes import A100, gpu_node, node
from tests.support import sites, wait_for
from tests.support.manifests import add_tenant, env_of, offered, pod_of, remove_pod, stop_all
from tests.support.sites import GPU, SITES

CONFIG = """
import runpy
from {module} import {name}
c.JupyterHub.spawner_class = runpy.run_path({path!r})["spawner_class"]({name})
c.Spawner.start_timeout = 300
"""
POLICY = {"limits": {"default": {"gpus": 2}, "groups": {"denied": {"gpus": 0}}}}
NODES = [
    gpu_node("cards", A100, 4),
    node("shares", resources={"volcano.sh/vgpu-number": 8, "example.org/fuse": 8}),
]


@pytest.fixture(scope="module")
def shared_hubs(start_module_hub):
    stock = CONFIG.format(module="kubespawner", name="KubeSpawner", path=sites.__file__)
    ours = CONFIG.format(module="gpuspawner", name="GPUSpawner", path=sites.__file__)
    return start_module_hub(config=stock, nodes=NODES, is_stock=True), start_module_hub(POLICY, ours)


@pytest.fixture
def hubs(shared_hubs):
    yield shared_hubs
    for hub in shared_hubs:
        stop_all(hub)


def begin(hub, user, site):
    if site.form is None:
        hub.begin_spawn(user, {"profile": site.card} if site.card and hub.policy_file else site.options)
    else:
        session = hub.login(user)
        session.get(f"{hub.url}/hub/spawn")
        session.post(f"{hub.url}/hub/spawn", data={**site.form, "_xsrf": session.cookies["_xsrf"]})


def pod_made(hub, user, site):
    if site.runs:
        result = hub.follow(user)
        assert result.ready, result.message
    return wait_for(lambda: pod_of(hub, user), what=f"the pod of {user}")


def comparable(pod):
    """Without what differs between any two hubs, and what docs/concepts/gpus.md says the hub adds."""
    spec = pod["spec"]
    pod["metadata"]["labels"].pop("gpuspawner/client", None)
    for key in ("nodeName", "affinity", "tolerations"):
        spec.pop(key, None)
    spec["volumes"] = [volume for volume in spec.get("volumes", []) if not is_added(volume["name"])]
    for container in spec["containers"]:
        container["volumeMounts"] = [m for m in container.get("volumeMounts", []) if not is_added(m["name"])]
        container["env"] = {
            name: value
            for name, value in env_of(container).items()
            if not name.endswith(("_TOKEN", "_API_URL", "_ACTIVITY_URL", "_SERVICE_URL", "_VISIBLE_DEVICES"))
            and name not in ("CONDA_ENVS_DIRS", "PYTHONNOUSERSITE", "JUPYTER_RUNTIME_DIR")
            and name not in ("GPUSPAWNER_HOME", "GPUSPAWNER_LASTING")
        }
        for port in container.get("ports", []):
            del port["containerPort"]
    return {"name": pod["metadata"]["name"], "labels": pod["metadata"]["labels"], "spec": spec}


def is_added(volume):
    return volume.startswith(
        ("gpuspawner-shm", "gpuspawner-client", "gpuspawner-runtime", "kube-api-access-")
    )


def claims_for(hub, user):
    return {
        claim["metadata"]["name"]: (
            claim["metadata"].get("labels"),
            claim["spec"]["resources"],
            claim["spec"]["accessModes"],
        )
        for claim in hub.claims()
        if claim["metadata"]["annotations"]["hub.jupyter.org/username"] == user
    }


@pytest.mark.parametrize("name", SITES)
def test_a_site_gets_the_pod_and_claims_that_kubespawner_gives_it(hubs, name):
    site, (stock, ours) = SITES[name], hubs
    for hub in hubs:
        begin(hub, name, site)
    expected, pod = (pod_made(hub, name, site) for hub in hubs)

    lease = json.loads(pod["metadata"]["annotations"].get("gpuspawner/lease", "{}"))
    assert lease.get("cards", "0") == str(site.gpus)
    assert sum(held["gpus"] for held in offered(ours, name)["held"]) == site.gpus
    for container in pod["spec"]["containers"]:
        has_card = GPU in container["resources"].get("limits", {}) or site.sees_a_share
        assert env_of(container).get("NVIDIA_VISIBLE_DEVICES") == (None if has_card else "void")
    assert comparable(pod) == comparable(expected)
    assert claims_for(ours, name) == claims_for(stock, name)


def test_a_limit_holds_wherever_the_gpu_was_added(hubs):
    _, hub = hubs
    for name, site in SITES.items():
        if site.gpus:
            hub.add_user(user := f"{name}.denied", ["denied"])
            begin(hub, user, site)
            assert "ask your administrator" in hub.follow(user).message, name
    assert not hub.pods()


def test_those_who_wait_for_a_gpu_that_was_added_late_get_the_same_pod(hubs, cluster):
    stock, hub = hubs
    names = ["gpu-in-load-user-options", "gpu-before-get-pod-manifest", "gpu-in-start"]
    add_tenant(cluster, "greedy", "cards", {GPU: 4})
    wait_for(lambda: [card["free"] for card in offered(hub, "plain")["profiles"]] == [None, 0])
    for name in names:
        begin(hub, name, SITES[name])
    wait_for(lambda: offered(hub, "plain")["queue_length"] == len(names))
    assert not hub.pods()
    remove_pod(cluster, "tenants", "greedy")
    pods = [comparable(pod_made(hub, name, SITES[name])) for name in names]
    stop_all(hub)
    for name, pod in zip(names, pods, strict=True):
        begin(stock, name, SITES[name])
        assert pod == comparable(pod_made(stock, name, SITES[name]))
