"""Can the hub use the GPUs that Dynamic Resource Allocation (DRA) offers?"""

from ..model.scheduling import selects
from ..model.sources import dra
from ..model.sources.claim_templates import device_class
from ..model.wording import listing
from .evidence import Evidence, dig, name_of, subject_of
from .findings import Finding, Outcomes
from .plugins import env_of, spec_of

# Not compute-domain.nvidia.com, whose devices are no GPUs.
_DRIVERS = (dra.DRIVER, "gpu.amd.com", "gpu.intel.com")


def dra_nodes(evidence: Evidence) -> set[str]:
    """The nodes that have GPUs of any DRA driver's, usable or not."""
    slices = (manifest.get("spec") or {} for manifest in evidence.objects.seen("ResourceSlice"))
    return {
        spec.get("nodeName") or dig(spec, "pool", "name") or "unnamed nodes"
        for spec in slices
        if spec.get("driver") in _DRIVERS and spec.get("devices")
    }


def dra_unusable(evidence: Evidence) -> Outcomes:
    yield from evidence.objects.gaps("Node", "ResourceSlice")
    inventory = evidence.inventory
    slices = filter(None, map(dra.read_slice, evidence.objects.seen("ResourceSlice")))
    usable = {one.node for one in slices if one.devices}
    with_offers = {name for name, node in inventory.nodes.items() if node.offers}
    if names := sorted(dra_nodes(evidence) - usable - with_offers):
        yield Finding(
            "warning" if inventory.offers else "error",
            "cluster",
            f"The GPUs of {listing(names)} are offered only through Dynamic Resource Allocation (DRA), which "
            "gpuspawner uses only for NVIDIA's cards and MIG slices, on Kubernetes 1.34 or later.",
            "Upgrade Kubernetes if it is older, or run the vendor's device plugin there in place of DRA.",
        )
    by_plugin = (name for name in usable & with_offers if not inventory.nodes[name].offers[0].type.is_claimed)
    if names := sorted(by_plugin):
        yield Finding(
            "warning",
            "cluster",
            f"Both a device plugin and the DRA driver offer the GPUs of {listing(names)}, so two pods "
            "can get the same card. The hub uses the plugin there.",
            "Run only one of them on each node, or set the DRA driver's `resources.gpus.enabled` to false.",
        )
    if not (needed := {device_class(gpu) for gpu in inventory.offers if gpu.is_claimed}):
        return
    yield from _blind_exporters(evidence)
    yield from (gaps := evidence.objects.gaps("DeviceClass"))
    for name in () if gaps else sorted(needed - set(map(name_of, evidence.objects.seen("DeviceClass")))):
        yield Finding(
            "error",
            f"deviceclass/{name}",
            "It does not exist, so no pod that the hub makes can get those GPUs.",
            "Install or upgrade NVIDIA's DRA driver with `resources.gpus.enabled=true`, which makes it.",
        )


def _blind_exporters(evidence: Evidence) -> Outcomes:
    nodes = [n for n in evidence.inventory.nodes.values() if any(one.type.is_claimed for one in n.offers)]
    for exporter in evidence.objects.seen("DaemonSet"):
        spec = spec_of(exporter)
        if "dcgm-exporter" in name_of(exporter) and any(selects(spec, one.name, one.labels) for one in nodes):
            has_flag = any("--kubernetes-enable-dra" in str(c.get("args")) for c in spec["containers"])
            if not (has_flag or env_of(exporter).get("KUBERNETES_ENABLE_DRA", "").lower() in ("true", "1")):
                yield Finding(
                    "warning",
                    subject_of(exporter),
                    "It does not say which pods have GPUs from DRA, so their use reads as unknown.",
                    "Set KUBERNETES_ENABLE_DRA to true in its environment.",
                )
