"""The GPU machines that Karpenter can start on AWS. A NodePool often names only their family."""

from collections.abc import Iterator
from dataclasses import dataclass

Sizes = dict[str, tuple[int, int, int]]  # GPUs, CPUs and GiB of memory

_G: Sizes = {
    "xlarge": (1, 4, 16),
    "2xlarge": (1, 8, 32),
    "4xlarge": (1, 16, 64),
    "8xlarge": (1, 32, 128),
    "16xlarge": (1, 64, 256),
    "12xlarge": (4, 48, 192),
}
_G5: Sizes = {**_G, "24xlarge": (4, 96, 384), "48xlarge": (8, 192, 768)}
_LARGEST: Sizes = {"48xlarge": (8, 192, 2048)}
_FAMILIES: dict[str, tuple[str, int, Sizes]] = {
    "g4dn": ("t4", 16384, {**_G, "metal": (8, 96, 384)}),
    "g5": ("a10g", 22888, _G5),
    "g6": ("l4", 22888, _G5),
    "g6e": ("l40s", 45776, {size: (gpus, cpus, 2 * gib) for size, (gpus, cpus, gib) in _G5.items()}),
    "p3dn": ("v100", 32768, {"24xlarge": (8, 96, 768)}),
    "p4d": ("a100", 40960, {"24xlarge": (8, 96, 1152)}),
    "p4de": ("a100", 81920, {"24xlarge": (8, 96, 1152)}),
    "p5": ("h100", 81920, {"4xlarge": (1, 16, 256), **_LARGEST}),
    "p5e": ("h200", 144384, _LARGEST),
    "p5en": ("h200", 144384, _LARGEST),
    "p6-b200": ("b200", 183359, _LARGEST),
}


@dataclass(frozen=True)
class Machine:
    """None is whatever is not known."""

    model: str
    gpus: int
    labels: dict[str, str]
    selector: tuple[str, ...]  # those of its labels that a pod needs in order to get this model
    memory_mib: int | None = None
    millicores: int | None = None
    memory: int | None = None


def aws_machines(prefix: str) -> Iterator[Machine]:
    """`prefix` differs between Karpenter and EKS Auto Mode."""
    for family, (model, memory_mib, sizes) in _FAMILIES.items():
        for size, (gpus, cpus, gib) in sizes.items():
            facts = {"family": family, "category": family[0], "generation": family[1], "size": size}
            facts |= {"cpu": str(cpus), "memory": str(gib * 1024), "hypervisor": "nitro"}
            facts |= {"gpu-name": model, "gpu-manufacturer": "nvidia", "gpu-count": str(gpus)}
            facts |= {"gpu-memory": str(memory_mib)}
            labels = {f"{prefix}/instance-{key}": value for key, value in facts.items()}
            labels |= {"node.kubernetes.io/instance-type": f"{family}.{size}", "kubernetes.io/arch": "amd64"}
            selector = (f"{prefix}/instance-gpu-name", f"{prefix}/instance-gpu-memory")
            yield Machine(model, gpus, labels, selector, memory_mib, cpus * 1000, gib * 2**30)
