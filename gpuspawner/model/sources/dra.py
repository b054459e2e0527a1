"""Dynamic Resource Allocation: NVIDIA's ResourceSlices, and the claims on their devices.

Devices get the resource names that the device plugin would give them, and are counted like its units.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..annotations import LEASE
from ..devices.gpu_types import MODEL_MARK, NVIDIA_GPU, GpuType, is_gpu
from ..devices.labels import Offer
from ..devices.models import Version, parse_version
from ..quantities import MIB, amount
from ..scheduling import Json

API_VERSION = "resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"
CARD_CLASS, MIG_CLASS = "gpu.nvidia.com", "mig.nvidia.com"


class Device(NamedTuple):
    """A card or a MIG slice."""

    name: str
    type: GpuType
    compute: Version | None
    driver: Version | None
    is_tainted: bool
    part_of: str | None  # for a slice that is made on demand: the card that it would take up
    card: str | None  # the UUID of the card that it is, or is on


@dataclass(frozen=True, slots=True)
class Slice:
    """A ResourceSlice of the GPUs of one node."""

    node: str
    pool: str
    generation: int
    devices: tuple[Device, ...]


def read_slice(manifest: Json) -> Slice | None:
    """The GPUs of a ResourceSlice, or None if it is another driver's or of an older API."""
    spec = manifest.get("spec") or {}
    if spec.get("driver") != DRIVER or not spec.get("nodeName") or is_beta(manifest):
        return None
    pool, devices = spec.get("pool") or {}, spec.get("devices") or ()
    cards = {_attribute(device, "uuid"): device["name"] for device in devices}
    found = tuple(filter(None, (_read_device(device, cards) for device in devices)))
    node = str(spec["nodeName"])
    return Slice(node, str(pool.get("name") or node), int(pool.get("generation") or 0), found)


def is_beta(manifest: Json) -> bool:
    return manifest.get("apiVersion", API_VERSION) != API_VERSION


def _entry(device: Json, part: str, name: str) -> Any:
    """A device's attribute or capacity, whose name may or may not have the driver's domain."""
    entries = device.get(part) or {}
    return entries.get(name) or entries.get(f"{DRIVER}/{name}") or {}


def _attribute(device: Json, name: str) -> str | None:
    value = _entry(device, "attributes", name)
    text = value.get("string") or value.get("version")
    return sys.intern(str(text)) if text else None


def _read_device(device: Json, cards: dict[str | None, str]) -> Device | None:
    kind, memory = _attribute(device, "type"), _entry(device, "capacity", "memory").get("value")
    profile = (_attribute(device, "profile") or "").replace("+", ".") if kind == "mig" else None
    resource = NVIDIA_GPU if profile is None else f"nvidia.com/mig-{profile}"
    if kind not in ("gpu", "mig") or not is_gpu(resource):  # a vfio device is for a virtual machine
        return None
    mib = max(0, amount("memory", memory) // MIB) if memory else 0
    model = _attribute(device, "productName")
    gpu = GpuType(resource, model, mib or None, "mig" if profile else "none", 1, profile, "dra")
    compute = parse_version(_attribute(device, "cudaComputeCapability"))
    is_on_demand = profile and device.get("consumesCounters")
    return Device(
        str(device["name"]),
        gpu,
        compute and compute[:2],
        parse_version(_attribute(device, "driverVersion")),
        any(taint.get("effect") in ("NoSchedule", "NoExecute") for taint in device.get("taints") or ()),
        cards.get(_attribute(device, "parentUUID") or "", "") if is_on_demand else None,
        _attribute(device, "parentUUID") or _attribute(device, "uuid"),
    )


def current_devices(slices: Sequence[Slice]) -> dict[tuple[str, str], Device]:
    """One node's devices, by pool and name. While a pool is rewritten, only its newest slices count."""
    newest = {one.pool: one.generation for one in sorted(slices, key=lambda one: one.generation)}
    devices = {
        (one.pool, device.name): device
        for one in slices
        if one.generation == newest[one.pool]
        for device in one.devices
    }
    types = {device.type for device in devices.values()}
    by_resource = Counter(gpu.resource for gpu in types)
    # Unlike the plugin, a claim can tell apart two models on one node, so each needs a name of its own.
    renamed = {gpu: _named_for_its_model(gpu) for gpu in types if by_resource[gpu.resource] > 1}
    return {
        key: device._replace(type=renamed.get(device.type, device.type)) for key, device in devices.items()
    }


def _named_for_its_model(gpu: GpuType) -> GpuType:
    words = "".join(re.findall(r"[a-z0-9]", (gpu.model or "").lower().removeprefix("nvidia")))
    return replace(gpu, resource=f"{gpu.resource}{MODEL_MARK}{words[:30]}-{gpu.memory_mib or 0}")


def offers_of(devices: Iterable[Device]) -> tuple[tuple[Offer, ...], tuple[tuple[str, int], ...]]:
    """The offers, and the units of each resource that are withdrawn."""
    offers: dict[GpuType, Offer] = {}
    withdrawn = Counter[str]()
    for device in (device for device in devices if device.part_of is None):
        if device.is_tainted:
            withdrawn[device.type.resource] += 1
        else:
            units = offers[device.type].units if device.type in offers else 0
            offers[device.type] = Offer(device.type, units + 1, (), device.compute, device.driver)
    return tuple(sorted(offers.values(), key=lambda one: one.type.resource)), tuple(sorted(withdrawn.items()))


@dataclass(frozen=True, slots=True)
class ResourceClaim:
    """A claim that has been given GPUs."""

    devices: tuple[tuple[str, str], ...]  # by pool and name
    pods: tuple[tuple[str, str], ...]  # that use it, by name and uid
    is_leased: bool = False  # a hub's own


def read_resource_claim(manifest: Json) -> ResourceClaim | None:
    """None for one that holds no GPU.

    A hub's pod counts for its GPUs by its lease and not its claim, so there is no moment at which it counts
    twice or not at all, and its GPUs are free as soon as it has gone.
    """
    status, devices = manifest.get("status") or {}, allocated_devices(manifest)
    if not devices:
        return None
    users = (one for one in status.get("reservedFor") or () if one.get("resource") == "pods")
    pods = tuple((str(one["name"]), str(one.get("uid", ""))) for one in users)
    return ResourceClaim(devices, pods, LEASE in (manifest["metadata"].get("annotations") or {}))


def allocated_devices(manifest: Json) -> tuple[tuple[str, str], ...]:
    """The GPUs that a claim holds, by pool and name."""
    status = manifest.get("status") or {}
    results = ((status.get("allocation") or {}).get("devices") or {}).get("results") or ()
    # Admin access, as for monitoring, takes a device from nobody.
    return tuple(
        (str(one["pool"]), str(one["device"]))
        for one in results
        if one["driver"] == DRIVER and not one.get("adminAccess")
    )


def mapped_resources(status: Json) -> set[str]:
    """A pod's extended resources for which the scheduler has made a claim, which is what counts."""
    mappings = (status.get("extendedResourceClaimStatus") or {}).get("requestMappings") or ()
    return {mapping["resourceName"] for mapping in mappings}
