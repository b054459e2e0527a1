"""Ask for GPUs through Dynamic Resource Allocation, and count those that a site's own claims ask for."""

import hashlib
import json
import re
from collections.abc import Mapping

from ..devices.gpu_types import NVIDIA_GPU, VISIBLE, GpuType
from ..scheduling import Json, all_containers, container_requests, pod_requests
from .dra import API_VERSION, CARD_CLASS, DRIVER, MIG_CLASS

CLAIM = "gpuspawner"  # its name within the pod

_ATTRIBUTES, _MEMORY = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}'].memory"
_NAMED_DRIVER = re.compile(
    r"""device\.(?:driver\s*==\s*|attributes\[)["'](?!resource\.kubernetes\.io)([^"']+)"""
)


def ask_by_claim(pod: Json, gpu: GpuType, unique: str) -> Json:
    """Put a claim in place of the pod's GPU resource, and return the template that it needs."""
    spec, resource, requests = pod["spec"], gpu.plain_resource, list[Json]()
    left, selectors = pod_requests(spec)[resource], [{"cel": {"expression": _selector(gpu)}}]

    def request(count: int) -> str:
        exactly = {"deviceClassName": device_class(gpu), "count": count, "selectors": selectors}
        requests.append({"name": f"gpus-{len(requests)}", "exactly": exactly})
        return f"gpus-{len(requests) - 1}"

    for container in all_containers(spec):
        if count := container_requests(container).get(resource):
            use = {"name": CLAIM}  # an init container has ended before the others begin, so it may use theirs
            if container.get("restartPolicy") == "Always" or container in spec["containers"]:
                use["request"], left = request(count), left - count
            resources = container["resources"]
            for kind in ("requests", "limits"):
                (resources.get(kind) or {}).pop(resource, None)
            resources["claims"] = [*(resources.get("claims") or ()), use]
            # The claim's devices come through CDI. A CUDA image's own value would add the node's others.
            env = [variable for variable in container.get("env") or () if variable["name"] != VISIBLE]
            container["env"] = [*env, {"name": VISIBLE, "value": "void"}]
    if left:
        request(left)
    digest = hashlib.sha256(json.dumps(requests).encode()).hexdigest()[:6]
    name = f"gpuspawner-{unique}-{digest}"
    use = {"name": CLAIM, "resourceClaimTemplateName": name}
    spec["resourceClaims"] = [*(spec.get("resourceClaims") or ()), use]
    return {
        "apiVersion": API_VERSION,
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": name},
        "spec": {"spec": {"devices": {"requests": requests}}},
    }


def device_class(gpu: GpuType) -> str:
    return MIG_CLASS if gpu.mig_profile else CARD_CLASS


def _selector(gpu: GpuType) -> str:
    """In CEL. The card's kind is named too, in case a site has widened NVIDIA's classes."""
    rules = [f"{_ATTRIBUTES}.type == '{'mig' if gpu.mig_profile else 'gpu'}'"]
    if gpu.model:
        rules.append(f"{_ATTRIBUTES}.productName == {json.dumps(gpu.model, ensure_ascii=False)}")
    if gpu.mig_profile:
        rules.append(f"{_ATTRIBUTES}.profile.replace('+', '.') == {json.dumps(gpu.mig_profile)}")
    if mib := gpu.memory_mib:  # the driver gives bytes
        rules.append(f"{_MEMORY}.compareTo(quantity('{mib}Mi')) >= 0")
        rules.append(f"{_MEMORY}.isLessThan(quantity('{mib + 1}Mi'))")
    return " && ".join(rules)


def alternatives(claim_spec: Json) -> list[list[Json]]:
    """For each of a claim's requests, the ways in which it may be met."""
    requests = (claim_spec.get("devices") or {}).get("requests") or ()
    return [one.get("firstAvailable") or [one["exactly"]] for one in requests]


def may_be_gpus(manifest: Json) -> bool:
    """Whether a DeviceClass may give GPUs. One that names no driver may give anything."""
    text = " ".join(one["cel"]["expression"] for one in (manifest.get("spec") or {}).get("selectors") or ())
    drivers = _NAMED_DRIVER.findall(text)
    return not drivers or any(driver.startswith("gpu.") for driver in drivers)


def most_gpus(claim_spec: Json, gpu_classes: Mapping[str, bool], largest_node: int) -> int:
    """How many GPUs a claim may get. A request for all that match gets no more than one node has."""

    def count(way: Json) -> int:
        units = largest_node if way.get("allocationMode") == "All" else way.get("count", 1)
        return units if gpu_classes[way["deviceClassName"]] else 0

    return sum(max(map(count, ways)) for ways in alternatives(claim_spec))


def replace_if_plain(spec: Json, name: str, claim_spec: Json) -> bool:
    """Turn a pod's claim for so many cards of any kind into that many nvidia.com/gpu, and say if it was one.

    It is then granted, queued and asked for like any other request.
    """
    devices = claim_spec.get("devices") or {}
    ways = [one.get("exactly") or {} for one in devices.get("requests") or ()]
    plain = {"deviceClassName": CARD_CLASS, "allocationMode": "ExactCount"}
    uses = [(c, use) for c in all_containers(spec) for use in _claims_of(c) if use["name"] == name]
    if devices.keys() != {"requests"} or len(ways) != 1 or len(uses) != 1:
        return False
    if {key: value for key, value in ways[0].items() if key != "count"} != plain:
        return False
    ((container, use),) = uses
    units = str(container_requests(container).get(NVIDIA_GPU, 0) + ways[0].get("count", 1))
    resources = container["resources"]
    resources["claims"].remove(use)
    (resources.get("requests") or {}).pop(NVIDIA_GPU, None)
    resources["limits"] = {**(resources.get("limits") or {}), NVIDIA_GPU: units}
    spec["resourceClaims"] = [one for one in spec["resourceClaims"] if one["name"] != name]
    return True


def _claims_of(container: Json) -> list[Json]:
    return (container.get("resources") or {}).get("claims") or []
