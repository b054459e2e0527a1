"""Read a node's GPUs from its labels and resources. Counts always come from the resources."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..quantities import MIB
from .gpu_types import GpuType, Sharing, is_gpu, is_unknown_gpu, mig_profile_of, vendor
from .models import Version, known_model, model_of_machine, nominal_gb, parse_version, short_name

PRODUCT = "nvidia.com/gpu.product"
MEMORY = "nvidia.com/gpu.memory"
GKE_MODEL = "cloud.google.com/gke-accelerator"
MACHINE = "node.kubernetes.io/instance-type"
DRIVER_MAJORS = ("nvidia.com/cuda.driver-version.major", "nvidia.com/cuda.driver.major")
_GKE = "cloud.google.com/gke-"
_POOLS = (
    "karpenter.k8s.aws/instance-gpu-",
    "eks.amazonaws.com/instance-gpu-",
    "karpenter.azure.com/sku-gpu-",
)
MODEL_LABELS = (PRODUCT, GKE_MODEL, *(pool + "name" for pool in _POOLS), "k8s.amazonaws.com/accelerator")
GPU_NODE_LABELS = (*MODEL_LABELS, "amd.com/gpu.device-id", "gpu.intel.com/product")


@dataclass(frozen=True, slots=True)
class Offer:
    """The units of one GPU type that a node has."""

    type: GpuType
    units: int
    selector: tuple[tuple[str, str | None], ...]  # the labels that gave the type; None is "absent"
    compute: Version | None = None
    driver: Version | None = None  # NVIDIA's only

    def divided(self, share: GpuType) -> "Offer":
        return replace(self, type=share, units=self.units * share.per_card)


class _Reading:
    """Labels that remember which were consulted: those are what a pod must select on."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.labels = labels
        self.consulted: dict[str, str | None] = {}

    def text(self, *keys: str) -> str | None:
        for key in keys:
            self.consulted[key] = self.labels.get(key)
            if self.consulted[key]:
                return self.consulted[key]
        return None

    def number(self, *keys: str) -> int | None:
        return _number(self.text(*keys))


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,15}", text) else None


def read_gpus(
    labels: Mapping[str, str], capacity: Mapping[str, int], allocatable: Mapping[str, int]
) -> tuple[tuple[Offer, ...], tuple[str, ...]]:
    """A node's offers, and its problems in words."""
    if labels.get(PRODUCT, "").endswith("-MIG-INVALID"):
        return (), ("Its MIG layout does not suit the 'single' strategy; give every card the same slices.",)
    offers, problems = [], []
    for resource in sorted(filter(is_gpu, {*capacity, *allocatable})):
        units = allocatable.get(resource, 0)
        total = max(units, capacity.get(resource, 0))
        if units > 0:
            offers.append(_read_offer(labels, resource, units, total))
        if 0 < units < total:
            problems.append(
                f"{total - units} of {total} {resource} are unhealthy and withdrawn; "
                "see the device plugin's log."
            )
        elif units < total:
            problems.append(f"None of its {total} {resource} can be used; check that the device plugin runs.")
        if units > 0 and _has_other_models(labels, resource, total):
            problems.append("It has more GPUs than its labels describe, so their model counts as unknown.")
    if not offers and (uncounted := uncounted_gpus(allocatable)):
        return (), (f"It offers its GPUs as {', '.join(uncounted)}, which gpuspawner does not count.",)
    if not offers and not problems and (promised := _promised(labels, capacity)):
        problems.append(
            f"It should have {promised} but offers no GPU resource: the device plugin has not registered."
        )
    return tuple(offers), tuple(problems)


def uncounted_gpus(allocatable: Mapping[str, int]) -> list[str]:
    """The resources of a sharing plugin, such as Volcano's."""
    return sorted(name for name, units in allocatable.items() if units > 0 and is_unknown_gpu(name))


def _promised(labels: Mapping[str, str], capacity: Mapping[str, int]) -> str | None:
    if any(labels.get(pool + "count") == "0" for pool in _POOLS):
        return None  # a fractional instance, which has no GPU resource by design
    model = next(filter(None, map(labels.get, MODEL_LABELS)), model_of_machine(labels.get(MACHINE, "")))
    if model:
        return f"a GPU ({short_name(model)})"
    marked = labels.get("nvidia.com/gpu.present") == "true" or "kubernetes.azure.com/accelerator" in labels
    return "a GPU" if marked or any(map(is_gpu, capacity)) or labels.keys() & GPU_NODE_LABELS else None


def _has_other_models(labels: Mapping[str, str], resource: str, total: int) -> bool:
    count = _number(labels.get("nvidia.com/gpu.count"))
    unshared = labels.get("nvidia.com/gpu.replicas") == "1" and "-MIG-" not in labels.get(PRODUCT, "")
    return resource == "nvidia.com/gpu" and unshared and count is not None and 0 < count < total


def _read_offer(labels: Mapping[str, str], resource: str, units: int, total: int) -> Offer:
    reading = _Reading(labels)
    compute = driver = None
    if vendor(resource) == "AMD":
        gpu = _read_amd(reading, resource)
    elif vendor(resource) == "Intel":
        gpu = _read_intel(reading, resource, total)
    elif _has_other_models(labels, resource, total):
        reading.text(PRODUCT)
        gpu, driver = GpuType(resource, sharing="none", replicas=1), driver_of(labels)
    else:
        discovered = mig_profile_of(resource) or reading.text(PRODUCT)
        gpu = (
            _read_discovered(reading, resource, total)
            if discovered
            else _read_cloud(reading, resource, total)
        )
        driver, known = driver_of(labels), known_model(gpu.model)
        compute = parse_version(
            ".".join(labels.get(f"nvidia.com/gpu.compute.{p}", "") for p in ("major", "minor"))
        )
        compute = compute or (known.compute if known else None)
    return Offer(gpu, units, tuple(reading.consulted.items()), compute, driver)


def driver_of(labels: Mapping[str, str]) -> Version | None:
    parts = (labels.get(f"nvidia.com/cuda.driver.{part}") for part in ("major", "minor", "rev"))
    old = ".".join(filter(None, parts))
    return parse_version(
        labels.get("nvidia.com/cuda.driver-version.full") or labels.get(DRIVER_MAJORS[0]) or old
    )


def _read_discovered(reading: _Reading, resource: str, total: int) -> GpuType:
    """NVIDIA's GPU Feature Discovery. A renamed resource keeps its labels under the old name."""
    prefix = resource.removesuffix(".shared")
    product = reading.text(f"{prefix}.product", PRODUCT) or ""
    model, _, suffix = product.removesuffix("-SHARED").partition("-MIG-")
    profile = mig_profile_of(resource) or suffix or None
    memory = reading.number(f"{prefix}.memory")
    if memory and memory > 2**24:
        memory //= MIB  # releases 0.6.0 and 0.6.1 wrote bytes
    if not memory and not profile:
        memory = _nominal_mib(model)
    replicas = reading.number(f"{prefix}.replicas")
    strategy = reading.text(f"{prefix}.sharing-strategy")
    marked_shared = product.endswith("-SHARED") or resource.endswith(".shared")
    count = _number(reading.labels.get(f"{prefix}.count"))
    if not marked_shared and count and total <= count:
        replicas = 1  # with only some cards shared and renamed, these are the others
    elif not replicas:
        replicas = None if marked_shared or not (profile or strategy == "none") else 1
    sharing: Sharing | None
    if profile:
        sharing = "mig"
    elif replicas is None:
        sharing = "shared-unknown" if marked_shared else None
    elif replicas == 1:
        sharing = "none"
    elif strategy == "mps":
        sharing, memory = "mps", memory and memory // replicas
    else:
        sharing = "time-slicing"
    return GpuType(resource, model or None, memory or None, sharing, replicas, profile)


def _read_cloud(reading: _Reading, resource: str, total: int) -> GpuType:
    if model := reading.text(GKE_MODEL):
        return _read_gke(reading, resource, model)
    by_machine = model_of_machine(reading.labels.get(MACHINE, ""))
    model = reading.text(*MODEL_LABELS[2:]) or (by_machine and reading.text(MACHINE) and by_machine)
    gpu = GpuType.of_resource(resource, model)
    if not model:
        return gpu
    gpu = replace(gpu, memory_mib=reading.number(*(p + "memory" for p in _POOLS)) or _nominal_mib(model))
    cards = _number(next(filter(None, (reading.labels.get(pool + "count") for pool in _POOLS)), None))
    if cards and total > cards:
        return replace(gpu, sharing="shared-unknown", memory_mib=None)
    return replace(gpu, sharing="none", replicas=1) if cards and not gpu.sharing else gpu


def _read_gke(reading: _Reading, resource: str, model: str) -> GpuType:
    strategy = reading.text(_GKE + "gpu-sharing-strategy")
    replicas = (reading.number(_GKE + "max-shared-clients-per-gpu") or None) if strategy else 1
    profile = reading.text(_GKE + "gpu-partition-size")
    memory = _nominal_mib(model)
    if profile:
        gpu = GpuType(resource, model, None, "mig", replicas, profile)
        return replace(gpu, memory_mib=gpu.memory_gb and gpu.memory_gb * 1024)
    if strategy == "mps":
        return GpuType(resource, model, memory // replicas if memory and replicas else None, "mps", replicas)
    return GpuType(resource, model, memory, "time-slicing" if strategy else "none", replicas)


def _read_amd(reading: _Reading, resource: str) -> GpuType:
    model = reading.text("amd.com/gpu.product-name")
    if not model and (model := model_of_machine(reading.labels.get(MACHINE, ""))):
        reading.text(MACHINE)
    gib = _number((reading.text("amd.com/gpu.vram") or "").removesuffix("G"))
    mode = (
        resource.partition("/")[2] if "_nps" in resource else reading.text("amd.com/compute-memory-partition")
    )
    if mode and not mode.startswith("spx"):
        return GpuType(resource, model, sharing="shared-unknown")
    return GpuType(resource, model, gib * 1024 if gib else None, "none", 1)


def _read_intel(reading: _Reading, resource: str, total: int) -> GpuType:
    model = reading.text("gpu.intel.com/product", "gpu.intel.com/family")
    cards = _number(reading.labels.get("gpu.intel.com/device.count"))
    if not cards or total % cards:
        return GpuType(resource, model)
    return GpuType(resource, model, None, "none" if total == cards else "time-slicing", total // cards)


def _nominal_mib(model: str) -> int | None:
    size = nominal_gb(model)
    return size * 1024 if size else None
