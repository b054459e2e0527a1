"""The device plugin: hands out pretend GPUs, and refuses what a real one refuses."""

import contextlib
import itertools
import shlex
import uuid
from collections.abc import Iterator
from pathlib import Path

from ..model.devices.gpu_types import CARD_PARTS
from .api import Object

REJECT_ANNOTATION = "sandbox.gpuspawner/reject"
_NVIDIA_SMI = """#!/bin/sh
echo "This nvidia-smi is simulated, as are these GPUs. It has no readings, and no option but -L." >&2
case $* in "" | -L) printf '%s\\n' {listing} ;; *) exit 2 ;; esac
"""


def refusal(pod: Object, node: Object) -> str | None:
    """Why the node fails this pod at admission, if it does."""
    if message := node["metadata"].get("annotations", {}).get(REJECT_ANNOTATION):
        return message
    for container in pod["spec"]["containers"]:
        for resource, count in _gpus(container).items():
            if count > 1 and _shared(resource, node["metadata"].get("labels", {})):
                return (
                    f"Allocate failed: {count} units of {resource} were requested, "
                    "and the maximum request size for shared resources is 1"
                )
    return None


class Devices:
    """The ids of the simulated GPUs that containers hold."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    @contextlib.contextmanager
    def allocate(self, node_name: str, container: Object) -> Iterator[list[str]]:
        ids: list[str] = []
        for resource, count in _gpus(container).items():
            prefix = "MIG" if "/mig-" in resource else "GPU"
            every = (
                f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, f'{node_name}/{resource}/{index}')}"
                for index in itertools.count()
            )
            ids += itertools.islice((device for device in every if device not in self._taken), count)
        self._taken.update(ids)
        try:
            yield ids
        finally:
            self._taken.difference_update(ids)


def nvidia_smi(folder: Path, node: Object, ids: list[str]) -> Path:
    """Put a stand-in for nvidia-smi in `folder`, and return that. It only lists the container's GPUs."""
    product = node.get("metadata", {}).get("labels", {}).get("nvidia.com/gpu.product", "NVIDIA GPU")
    lines = [f"GPU {index}: {product.replace('-', ' ')} (UUID: {one})" for index, one in enumerate(ids)]
    listing, program = shlex.quote("\n".join(lines)), folder / "nvidia-smi"
    folder.mkdir()
    program.write_text(_NVIDIA_SMI.format(listing=listing))
    program.chmod(0o755)
    return folder


def _gpus(container: Object) -> dict[str, int]:
    limits = container.get("resources", {}).get("limits", {})
    counts = {name: int(n) for name, n in limits.items() if name.startswith("nvidia.com/") and n.isdigit()}
    return {name: n for name, n in counts.items() if name not in CARD_PARTS}


def _shared(resource: str, labels: dict[str, str]) -> bool:
    replicas = labels.get(f"{resource}.replicas", "")
    return (
        resource.endswith(".shared")
        or (replicas.isdigit() and int(replicas) > 1)
        or labels.get(f"{resource}.product", "").endswith("-SHARED")
        or labels.get(f"{resource}.sharing-strategy") in ("time-slicing", "mps")
        or labels.get("cloud.google.com/gke-gpu-sharing-strategy") == "time-sharing"
    )
