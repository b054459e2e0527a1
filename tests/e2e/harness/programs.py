"""Programs from conda-forge, for the cluster and for the inside of images."""

import asyncio
import hashlib
import shutil
from pathlib import Path

import rattler

from . import HarnessError

CLUSTER = [
    "kubernetes-server=1.34",
    "kubernetes-node=1.34",
    "kubernetes-client=1.34",
    "kubernetes-helm",
    "etcd",
    "coredns",
]


def fingerprint(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def install(specs: list[str], folder: Path, runs_at: str | None = None) -> None:
    """Install packages into `folder`; `runs_at` is where it will be inside an image."""

    async def solve_and_install() -> None:
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
        await rattler.install(records, folder, show_progress=False, alternative_target_prefix=runs_at)

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class
        raise HarnessError(f"Could not get {', '.join(specs)} from conda-forge: {error}") from error


def cluster_programs(cache: Path) -> Path:
    """The folder that holds the kubelet, the control plane, kubectl and helm."""
    prefix = cache / f"programs-{fingerprint(*CLUSTER)}"
    if not (prefix / "complete").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        install(CLUSTER, prefix)
        (prefix / "complete").touch()
    return prefix / "bin"
