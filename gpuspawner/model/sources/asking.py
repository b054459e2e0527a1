"""The one place where a pod's GPUs are put in the terms of whatever hands them out."""

from ..devices.gpu_types import CLAIMED, GpuType
from ..scheduling import Json
from . import claim_templates, hami


def ask_source(pod: Json, gpu: GpuType, unique: str) -> Json | None:
    """Change a finished pod, and return any ResourceClaimTemplate that has to be made for it.

    A device plugin needs no change.
    """
    # zero-to-jupyterhub 4.4's scheduler allocates no claims, and HAMi passes over a pod that names it.
    is_users = pod["spec"].get("schedulerName", "").endswith("user-scheduler")
    if is_users and (gpu.source or gpu.resource == CLAIMED):
        del pod["spec"]["schedulerName"]
    if gpu.source == "hami":
        hami.ask_scheduler(pod)
    return claim_templates.ask_by_claim(pod, gpu, unique) if gpu.is_claimed else None
