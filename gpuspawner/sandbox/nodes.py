"""Builders of Node objects, labelled as GPU Feature Discovery labels real ones."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Node = dict[str, Any]

ZONE_LABEL = "topology.kubernetes.io/zone"
HOSTNAME_LABEL = "kubernetes.io/hostname"
GPU_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}


@dataclass(frozen=True)
class Card:
    """A GPU model, as its driver describes it."""

    product: str
    memory_mib: int
    family: str
    compute: tuple[int, int]


A10G = Card("NVIDIA-A10G", 23028, "ampere", (8, 6))
A100 = Card("NVIDIA-A100-SXM4-40GB", 40960, "ampere", (8, 0))
H100 = Card("NVIDIA-H100-80GB-HBM3", 81559, "hopper", (9, 0))
L4 = Card("NVIDIA-L4", 23034, "ada-lovelace", (8, 9))
T4 = Card("Tesla-T4", 15360, "turing", (7, 5))
V100 = Card("Tesla-V100-SXM2-16GB", 16384, "volta", (7, 0))

H100_SLICE_MEMORY_MIB = {"1g.10gb": 9984, "2g.20gb": 20096, "3g.40gb": 40320, "7g.80gb": 80896}


def node(
    name: str,
    *,
    cpu: int | str = 32,
    memory: str = "128Gi",
    zone: str | None = "zone-a",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    resources: Mapping[str, int] | None = None,
    taints: Sequence[Mapping[str, str]] = (),
) -> Node:
    """A ready node. It has no GPUs unless `resources` names some."""
    capacity = {"cpu": cpu, "memory": memory, "ephemeral-storage": "500Gi", "pods": 110, **(resources or {})}
    amounts = {resource: str(amount) for resource, amount in capacity.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/os": "linux",
                HOSTNAME_LABEL: name,
                **({ZONE_LABEL: zone} if zone else {}),
                **(labels or {}),
            },
            "annotations": dict(annotations or {}),
        },
        "spec": {"taints": [dict(taint) for taint in taints]},
        "status": {
            "capacity": amounts,
            "allocatable": dict(amounts),
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def gpu_node(
    name: str,
    card: Card = A100,
    count: int = 4,
    *,
    replicas: int = 1,
    sharing: str = "time-slicing",
    driver: str = "570.124.06",
    cuda: str = "12.8",
    labels: Mapping[str, str] | None = None,
    **options: Any,
) -> Node:
    """A node with `count` cards, each shared `replicas` ways. `options` go to `node`."""
    shared = replicas > 1
    found = {
        **_card_labels(card, count, driver, cuda),
        "gpu.product": card.product + ("-SHARED" if shared else ""),
        "gpu.replicas": replicas,
        "gpu.sharing-strategy": sharing if shared else "none",
        "mps.capable": str(shared and sharing == "mps").lower(),
    }
    return node(
        name,
        labels={**_prefixed(found), **(labels or {})},
        resources={"nvidia.com/gpu": count * replicas},
        **options,
    )


def mig_node(
    name: str,
    slices: Mapping[str, int],
    *,
    driver: str = "570.124.06",
    cuda: str = "12.8",
    labels: Mapping[str, str] | None = None,
    **options: Any,
) -> Node:
    """A node with one H100, split under the mixed strategy into `slices`, as in {"1g.10gb": 7}."""
    found = {
        **_card_labels(H100, 1, driver, cuda),
        "gpu.replicas": 0,
        "mig.strategy": "mixed",
        "mig.config.state": "success",
    }
    for profile, count in slices.items():
        found |= {
            f"mig-{profile}.count": count,
            f"mig-{profile}.memory": H100_SLICE_MEMORY_MIB[profile],
            f"mig-{profile}.product": f"{H100.product}-MIG-{profile}",
            f"mig-{profile}.replicas": 1,
            f"mig-{profile}.sharing-strategy": "none",
            f"mig-{profile}.slices.ci": profile[0],
            f"mig-{profile}.slices.gi": profile[0],
        }
    resources = {f"nvidia.com/mig-{profile}": count for profile, count in slices.items()}
    return node(name, labels={**_prefixed(found), **(labels or {})}, resources=resources, **options)


def hami_node(name: str, card: Card = H100, count: int = 2, shares: int = 10, **options: Any) -> Node:
    """A node whose cards HAMi lets up to `shares` pods share."""
    model = {
        "count": shares,
        "devmem": card.memory_mib,
        "devcore": 100,
        "type": card.product.replace("-", " "),
    }
    cards = [{"id": f"GPU-{name}-{n}", **model, "mode": "hami-core", "health": True} for n in range(count)]
    notes = {"hami.io/node-nvidia-register": json.dumps(cards)}
    return node(name, annotations=notes, resources={"nvidia.com/gpu": count * shares}, **options)


def default_nodes() -> list[Node]:
    """A small mixed lab: whole cards, MIG slices, a time-sliced card and a CPU node."""
    return [
        gpu_node("a100-1", A100, 4, cpu=64, memory="512Gi", taints=[GPU_TAINT]),
        gpu_node("a100-2", A100, 4, cpu=64, memory="512Gi", taints=[GPU_TAINT]),
        mig_node("h100-mig", {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}, cpu=32, memory="256Gi"),
        gpu_node("t4-shared", T4, 1, replicas=4, cpu=16, memory="64Gi", zone="zone-b"),
        node("cpu-1", cpu=32, memory="128Gi", zone="zone-c"),
    ]


def _card_labels(card: Card, count: int, driver: str, cuda: str) -> dict[str, object]:
    major, minor, revision = [*driver.split("."), "", ""][:3]
    cuda_major, _, cuda_minor = cuda.partition(".")
    return {
        "gpu.present": "true",
        "gpu.product": card.product,
        "gpu.count": count,
        "gpu.memory": card.memory_mib,
        "gpu.family": card.family,
        "gpu.compute.major": card.compute[0],
        "gpu.compute.minor": card.compute[1],
        "gpu.sharing-strategy": "none",
        "mig.capable": str(card in (A100, H100)).lower(),
        "mig.strategy": "single",
        "mps.capable": "false",
        "cuda.driver-version.full": driver,
        "cuda.driver-version.major": major,
        "cuda.driver-version.minor": minor,
        "cuda.driver-version.revision": revision,
        "cuda.runtime-version.full": cuda,
        "cuda.runtime-version.major": cuda_major,
        "cuda.runtime-version.minor": cuda_minor,
    }


def _prefixed(labels: Mapping[str, object]) -> dict[str, str]:
    return {f"nvidia.com/{key}": str(value) for key, value in labels.items()}
