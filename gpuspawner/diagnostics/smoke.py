"""The pod that tests a GPU type, and what its state means."""

import json
from dataclasses import dataclass, replace

from ..messages.reasons import fact
from ..model.devices.gpu_types import GpuType, vendor
from ..model.reasons import Reason
from ..model.scheduling import Json
from ..model.sources.asking import ask_source
from ..scheduler.admission.decision import decide
from ..scheduler.admission.pools import pool_types
from ..scheduler.admission.profiles import ANY_GPU, matches, matching_types
from ..scheduler.pods.placement import PROTECTION, place, sized
from ..scheduler.request import Assignment, Request
from ..scheduler.snapshot import Snapshot
from . import fixes
from .evidence import Evidence, dig
from .findings import Finding, NotChecked
from .notebooks import gpu_profiles, images_of, open_to_all, request_for

LABEL = "gpuspawner/smoke-test"


@dataclass(frozen=True)
class Trial:
    """The test pod for one GPU type, with the request and assignment that it was made from."""

    type: GpuType
    request: Request
    assignment: Assignment
    pod: Json
    template: Json | None = None  # of the pod's claim

    def failure(self, message: str, fix: str) -> Finding:
        image = self.pod["spec"]["containers"][0]["image"]
        return Finding("error", f"gpu/{self.type.slug}", f"With the image {image}: {message}", fix)


def gpu_types(evidence: Evidence) -> list[GpuType]:
    """The GPU types of the nodes, and those that a profile could get from a pool."""
    policy, inventory = evidence.policy_or_default, evidence.inventory
    profiles = gpu_profiles(policy, inventory)
    startable = [gpu for gpu in pool_types(policy, inventory) if any(matches(p, gpu) for p in profiles)]
    present = {gpu.slug for gpu in inventory.offers}
    return sorted([*inventory.offers, *(g for g in startable if g.slug not in present)], key=lambda g: g.slug)


def plan(
    gpu: GpuType,
    evidence: Evidence,
    snapshot: Snapshot,
    name: str,
    command: list[str],
    seconds: int,
    new_nodes: bool = False,
) -> Trial:
    """The trial for a GPU type. Raises NotChecked if no notebook could start on it just now."""
    if vendor(gpu.resource) != "NVIDIA":
        raise NotChecked(f"{gpu.name} was skipped: gpu-check tests only NVIDIA GPUs.")
    hub, inventory, policy = evidence.hub, snapshot.inventory, snapshot.policy
    profiles = [
        profile
        for profile in gpu_profiles(policy, inventory)
        if (gpu in matching_types(profile, inventory) if gpu in inventory.offers else matches(profile, gpu))
    ] or [ANY_GPU]
    refusals = []
    for profile in profiles:
        images = images_of(hub, profile, inventory)
        request = replace(request_for(hub, open_to_all(profile)), count=1, images=images, only=gpu)
        assignment = decide(request, snapshot)
        if isinstance(assignment, Reason):
            refusals.append(fact(assignment))
            continue
        if assignment.pool and not new_nodes:
            refusals.append("It needs a new node; add --new-nodes to start one, which the cloud bills.")
            continue
        if not (assignment.pool or assignment.node in inventory.nodes) or not assignment.image:
            refusals.append("None is free.")
            continue
        spec, container = request.spec, request.spec["containers"][0]
        # As arguments, so that the image's entry point sets up its environment as it does for a notebook.
        container |= {
            "image": assignment.image.name,
            "args": command,
            "resources": sized(container["resources"], assignment),
        }
        container["terminationMessagePolicy"] = "FallbackToLogsOnError"
        place(spec, request, assignment, inventory, policy)
        spec |= {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 1,
            "activeDeadlineSeconds": seconds,  # frees the GPU even if doctor is killed
        }
        # It names no user, so no hub takes it for a notebook.
        metadata = {
            "name": name,
            "namespace": hub.namespace,
            "labels": {LABEL: "true"},
            "annotations": dict(PROTECTION),
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        beside = evidence.inventory.offers if assignment.node else ()
        return Trial(gpu, request, assignment, pod, ask_source(pod, gpu, name.rpartition("-")[2], beside))
    raise NotChecked(f"{gpu.name} was skipped. {refusals[0]}")


def verdict(trial: Trial, pod: Json, evidence: Evidence) -> Finding | str | None:
    """A failure, a sentence that says what passed, or None while there is no answer."""
    status = (dig(pod, "status", "containerStatuses") or [{}])[0]
    node = dig(pod, "spec", "nodeName")
    if ended := dig(status, "state", "terminated"):
        return _judge(trial, ended, node, evidence)
    waiting = dig(status, "state", "waiting") or {}
    if dig(pod, "status", "phase") in ("Failed", "Succeeded"):
        waiting = pod["status"]
    elif not any(word in waiting.get("reason", "") for word in ("Err", "BackOff", "Invalid")):
        return None
    pulling = "Image" in waiting.get("reason", "")
    return trial.failure(
        f"the pod could not start on {node} ({waiting.get('reason')}: {_brief(waiting.get('message'))}).",
        "Check the image's name and pull secrets." if pulling else f"Read `kubectl describe node {node}`.",
    )


def _brief(text: object) -> str:
    return " ".join(str(text or "no message").split())[-400:]


def _judge(trial: Trial, ended: Json, node: str, evidence: Evidence) -> Finding | str:
    try:
        result = json.loads(ended.get("message") or "")
        ok, gpus, problems = result["ok"], list(result["gpus"]), dict(result["problems"])
    except (ValueError, KeyError, TypeError):
        return trial.failure(
            f"gpu-check gave no result on {node} "
            f"(exit code {ended.get('exitCode')}: {_brief(ended.get('message'))}).",
            "Check that the image has python3, version 3.10 or newer, and that the node's runtime starts it.",
        )
    if len(gpus) > trial.assignment.count:
        return trial.failure(
            f"the pod asked for one GPU on {node} and saw {len(gpus)}.",
            f"Turn off privileged mode, and {fixes.close_the_leak(evidence.platform)}.",
        )
    if ok is True and gpus and not problems and ended.get("exitCode") == 0:
        return f"{trial.type.name} computed correctly on {node}."
    if gpus:
        fix = f"Use an image that suits this GPU, or {fixes.upgrade_driver(evidence.platform)}."
    else:
        fix = fixes.install_plugin(evidence.platform)
        if not trial.pod["spec"].get("runtimeClassName"):
            fix = f"If nvidia is not the default runtime, set `runtime_class: nvidia`. Otherwise: {fix}"
    return trial.failure(f"gpu-check failed on {node}. {_brief(' '.join(map(str, problems.values())))}", fix)


def overdue(trial: Trial, pod: Json, seconds: float) -> Finding:
    conditions = dig(pod, "status", "conditions") or ()
    if reasons := [c.get("message") for c in conditions if c.get("reason") == "Unschedulable"]:
        fix = "Try again; if it persists, notebooks cannot be scheduled there either."
        if trial.assignment.pool:
            fix = "Run `gpuspawner doctor` again now: a node that joined without its GPU may keep billing."
        return trial.failure(f"the pod got no node ({_brief(reasons[0])}).", fix)
    if dig(pod, "status", "phase") == "Running":
        fix = (
            "Run `nvidia-smi` on the node to see whether the driver hangs. A simulated node runs no commands."
        )
        return trial.failure(f"gpu-check gave no result within {seconds:.0f} seconds.", fix)
    fix = "A first download takes minutes; raise --smoke-timeout, or turn on the chart's prePuller."
    return trial.failure(f"the pod did not start within {seconds:.0f} seconds.", fix)
