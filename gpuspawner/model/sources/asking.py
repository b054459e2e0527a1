"""The one place where a pod's GPUs are read from, and put in, the terms of whatever hands them out."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..devices.gpu_types import CARD_PARTS, CLAIMED, NVIDIA_GPU, GpuType, asks_for_gpus, is_gpu, share_mib
from ..scheduling import Json, container_requests, pod_requests
from . import claim_templates, hami


def gpus_of_pod(spec: Json) -> dict[str, int]:
    return hami.asked_shares(spec) or {name: n for name, n in pod_requests(spec).items() if is_gpu(name)}


def gpus_in(resources: Mapping[str, Any] | None) -> dict[str, int]:
    asked = container_requests({"resources": resources})
    gpus = {name: units for name, units in asked.items() if is_gpu(name) and units}
    return gpus if gpus or asked.keys().isdisjoint(CARD_PARTS) else {NVIDIA_GPU: 1}  # which HAMi adds


def without_gpus(amounts: Mapping[str, Any], granted: GpuType | None) -> Json:
    """A container's requests or limits, less what a grant replaces. A site's cap on a share's cores stays."""
    kept = hami.CORES if granted and granted.sharing == "memory" else None
    return {name: value for name, value in amounts.items() if name == kept or not asks_for_gpus(name)}


def limits_for(gpu: GpuType, count: int) -> dict[str, str]:
    """The limits by which a container asks for these GPUs, as a site's hooks expect to find them."""
    if mib := share_mib(gpu.resource):
        return {NVIDIA_GPU: str(count), hami.MEMORY: str(mib)}
    return {gpu.plain_resource: str(count)}


def ask_source(pod: Json, gpu: GpuType, unique: str, beside: Iterable[GpuType] = ()) -> Json | None:
    """Change a finished pod, and return any ResourceClaimTemplate that has to be made for it.

    `beside` are the cluster's types, if the pod is meant for a node that the hub has seen.
    """
    # zero-to-jupyterhub 4.4's scheduler allocates no claims, and HAMi passes over a pod that names it.
    is_users = pod["spec"].get("schedulerName", "").endswith("user-scheduler")
    if is_users and (gpu.source or gpu.resource == CLAIMED):
        del pod["spec"]["schedulerName"]
    if gpu.source == "hami":
        hami.ask_scheduler(pod)
    elif any(other.source == "hami" for other in beside):
        hami.pass_by(pod)
    return claim_templates.ask_by_claim(pod, gpu, unique) if gpu.is_claimed else None
