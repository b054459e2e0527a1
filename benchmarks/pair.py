"""A stock hub and ours, set alike, on one control plane."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil

from gpuspawner.sandbox.folders import scratch_folder, state_folder
from tests.support.cluster import SharedCluster
from tests.support.hubs import RunningHub

from .timetable import timetable

GPU = "nvidia.com/gpu"
PRODUCT = "nvidia.com/gpu.product"

BOTH = """
c.JupyterHub.concurrent_spawn_limit = 0
c.KubeSpawner.start_timeout = 600
# With the defaults, stock's own stalls in a burst can make its requests time out.
c.KubeSpawner.k8s_api_request_timeout = 60
c.KubeSpawner.k8s_api_request_retry_timeout = 120
c.KubeSpawner.storage_pvc_ensure = True
c.KubeSpawner.storage_capacity = "1Gi"
c.KubeSpawner.volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": "{pvc_name}"}}]
c.KubeSpawner.volume_mounts = [{"name": "home", "mountPath": "/home/jovyan"}]
"""
_PROBE = Path(__file__).with_name("probe.py")


def everything_on() -> dict[str, Any]:
    """A policy for the default profiles, which keeps 56 T4s for a class and for two groups."""
    labs = {
        f"lab-{n}": {"guaranteed": {"T4": 8}, "total_gpus": 64, "total_gpu_hours": 9999} for n in range(2)
    }
    pool = {"name": "cloud", "model": "L4", "labels": {"pool": "cloud"}, "max_gpus": 16, "gpus_per_node": 4}
    return {
        "limits": {"default": {"gpus": 8, "gpu_hours": 999}, "groups": labs},
        "reservations": timetable(["t4"], time.time()),
        "bookings": {"self_service": True, "release_after": "2h"},
        "preemption": {"min_run_time": "4h", "over_limit": True},
        "pools": [pool],
        "idle": {"enforce": True},
        "jobs": {"enabled": True},
        "prices": {"T4": 0.35},
        "currency": "EUR",
    }


@contextmanager
def sandbox() -> Iterator[SharedCluster]:
    with (
        scratch_folder() as scratch,
        state_folder(scratch / "state") as folder,
        SharedCluster(folder, scratch, stub_servers=True, durable=False) as cluster,
    ):
        yield cluster


@contextmanager
def hubs(cluster: SharedCluster, probed: bool = False) -> Iterator[list[RunningHub]]:
    """Stock, then ours. Each offers a CPU profile and one for each GPU type, and ours has its keeper."""
    products = sorted({p for node in cluster.nodes() if (p := node["metadata"]["labels"].get(PRODUCT))})
    config = BOTH + (f"import runpy; runpy.run_path({str(_PROBE)!r})['install'](c)\n" if probed else "")
    stock = f"c.KubeSpawner.profile_list = {_profile_list(products)!r}"
    with ExitStack() as stack:
        pair = []
        for arguments in [
            (None, config + stock, "full", None, True),
            (everything_on(), config, "full", None),
        ]:
            pair.append(RunningHub(cluster, *arguments))
            stack.enter_context(pair[-1].hub)
        yield pair


def _profile_list(products: Sequence[str]) -> list[dict[str, Any]]:
    def entry(product: str) -> dict[str, Any]:
        override = {"extra_resource_limits": {GPU: "1"}, "node_selector": {PRODUCT: product}}
        slug = product.lower().removeprefix("tesla-")
        return {"display_name": product, "slug": slug, "kubespawner_override": override}

    return [{"display_name": "No GPU", "slug": "cpu", "default": True}, *map(entry, products)]


def cpu_seconds(hub: RunningHub) -> float:
    return float(sum(psutil.Process(hub.hub.pid).cpu_times()[:2]))


def by_turns(number: int) -> tuple[int, int]:
    """The order of the two hubs, so that neither is always first."""
    return (0, 1) if number % 2 else (1, 0)


def start(hub: RunningHub, user: str, profile: str) -> None:
    """Returns as soon as the hub says that the server is ready."""
    hub.api("POST", f"users/{user}/server", json={"profile": profile}).raise_for_status()
    with hub.api("GET", f"users/{user}/server/progress", stream=True, timeout=600) as response:
        event = {}
        for line in response.iter_lines():
            event = json.loads(line[5:]) if line.startswith(b"data:") else event
            if event.get("ready"):
                return
    raise RuntimeError(f"The server of {user} did not start on {hub.namespace}: {event}")
