"""Read and make the Kubernetes objects that the hub tests look at."""

import json
from functools import partial

from .cluster import plain_items
from .waiting import wait_for

GPU = "nvidia.com/gpu"


def pod_of(hub, user, server=""):
    def matches(pod):
        notes = pod["metadata"].get("annotations", {})
        named = (notes.get("hub.jupyter.org/username"), notes.get("hub.jupyter.org/servername", ""))
        return named == (user, server) and "deletionTimestamp" not in pod["metadata"]

    return next(filter(matches, hub.pods()), None)


def gpus_of(pod):
    limits = (container.get("resources", {}).get("limits", {}) for container in pod["spec"]["containers"])
    return sum(
        int(units) for limit in limits for name, units in limit.items() if name.startswith("nvidia.com/")
    )


def gpu_pods(hub):
    return [pod for pod in hub.pods() if gpus_of(pod)]


def env_of(container):
    return {variable["name"]: variable.get("value") for variable in container.get("env", [])}


def mounts_of(pod):
    """By path: the mount, together with its volume. Those that every pod has are left out."""
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
    return {
        m["mountPath"]: {**m, **volumes[m["name"]]}
        for m in pod["spec"]["containers"][0].get("volumeMounts", [])
        if not m["name"].startswith(("gpuspawner-client", "gpuspawner-runtime"))
    }


def home_of(hub, user, server=""):
    return mounts_of(pod_of(hub, user, server))["/home/jovyan"]["persistentVolumeClaim"]["claimName"]


def claims_of(hub):
    return {c["metadata"]["name"]: c for c in hub.claims() if "deletionTimestamp" not in c["metadata"]}


def add_claim(hub, name, user=None, storage_class=None):
    """A claim as stock KubeSpawner, or with no `user` an admin, would make it."""
    notes = {"hub.jupyter.org/username": user} if user else {}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec |= {"storageClassName": storage_class} if storage_class else {}
    metadata = {"name": name, "annotations": notes}
    hub.core.create_namespaced_persistent_volume_claim(hub.namespace, {"metadata": metadata, "spec": spec})


def add_tenant(cluster, name, node, resources, namespace="tenants"):
    """Someone else's pod, running on `node`."""
    if namespace not in {space["metadata"]["name"] for space in plain_items(cluster.core.list_namespace)}:
        cluster.add_namespace(namespace)
    container = {
        "name": "work",
        "image": "work",
        "resources": {"limits": {k: str(v) for k, v in resources.items()}},
    }
    spec = {"nodeName": node, "containers": [container], "tolerations": [{"operator": "Exists"}]}
    cluster.core.create_namespaced_pod(namespace, {"metadata": {"name": name}, "spec": spec})


def bind(hub, pod, node):
    """Stand in for the scheduler."""
    name = pod["metadata"]["name"]
    binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
    hub.core.create_namespaced_pod_binding(name, hub.namespace, binding, _preload_content=False)


def remove_pod(cluster, namespace, name):
    cluster.core.delete_namespaced_pod(name, namespace, grace_period_seconds=0)


def offered(hub, user, server=""):
    ask = partial(hub.api, "GET", "gpu/profiles", params={"user": user, "server": server})
    if not (response := ask()).ok:  # not before, since this is polled
        hub.add_user(user)
        response = ask()
    assert response.ok, response.text
    return json.loads(response.text)


def card(hub, user, slug, server=""):
    return next((p for p in offered(hub, user, server)["profiles"] if p["slug"] == slug), {})


def wait_for_card(hub, user, slug, **expected):
    def current():
        found = card(hub, user, slug)
        return found if found and expected.items() <= found.items() else None

    return wait_for(current, what=f"the {slug} card to show {expected}")


def stop_all(hub):
    for user in hub.api("GET", "users", params={"state": "active"}).json():
        for server in user["servers"]:
            hub.api("DELETE", f"users/{user['name']}/" + (f"servers/{server}" if server else "server"))
    wait_for(lambda: not hub.api("GET", "users", params={"state": "active"}).json() and not hub.pods())
