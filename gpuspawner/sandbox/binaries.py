"""Fetch the real etcd, Kubernetes and proxy programs, once."""

import asyncio
import fcntl
import os
import platform
import shutil
import sys
from pathlib import Path

from . import SandboxError
from .processes import Process

KUBERNETES_VERSION = "1.34"
PACKAGES = [f"kubernetes-server={KUBERNETES_VERSION}", "etcd", "configurable-http-proxy"]
PROGRAMS = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "node",
    "configurable-http-proxy",
]
CHANNEL_VARIABLE = "GPUSPAWNER_CONDA_CHANNEL"


def fetch() -> Path:
    """The folder that holds PROGRAMS, downloading them if they are not in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gpuspawner"
    prefix = cache / f"kubernetes-{KUBERNETES_VERSION}-{platform.machine()}"
    if not _complete(prefix):
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with (cache / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not _complete(prefix):
                    _download(prefix)
        except OSError as error:
            raise SandboxError(
                f"The cache folder {cache} cannot be written ({error.strerror}); "
                "set XDG_CACHE_HOME to a folder that can."
            ) from None
    return prefix / "bin"


def _complete(prefix: Path) -> bool:
    return (prefix / "complete").exists() and all((prefix / "bin" / name).exists() for name in PROGRAMS)


def _download(prefix: Path) -> None:
    channel = os.environ.get(CHANNEL_VARIABLE) or "conda-forge"
    print("Downloading Kubernetes, etcd and the proxy (about 170 MB, once).", file=sys.stderr, flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    prefix.mkdir()
    # A process of its own, because the installer's native threads cannot be interrupted.
    command = [sys.executable, "-P", "-m", __name__, str(prefix)]
    download = Process("The download", command, env={**os.environ, CHANNEL_VARIABLE: channel}, log=None)
    try:
        download.wait()
    finally:
        download.stop()
    if not _complete(prefix):
        error = prefix / "error"
        cause = error.read_text() if error.exists() else "the installer stopped early"
        raise SandboxError(
            f"Kubernetes could not be downloaded ({cause}). Check your network and free disk space, "
            f"or set {CHANNEL_VARIABLE} to the URL of a conda-forge mirror."
        )


async def _install(prefix: Path) -> None:
    import rattler

    try:
        records = await rattler.solve(
            [os.environ[CHANNEL_VARIABLE]], PACKAGES, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=True)
    except Exception as error:  # its errors share no base class
        (prefix / "error").write_text(" ".join(str(error).split())[:400])
    else:
        (prefix / "complete").touch()
    # The native threads can crash an interpreter that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(_install(Path(sys.argv[1])))
