"""A second real node for as long as a test needs one: its own containerd, kubelet and GPUs.

Its daemons have a mount namespace to themselves. Its pods share the first node's bridge, so the same network
policies bind them. It has only the pause image, and only pods that ask for GPUs are let on it.
"""

import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import HarnessError, daemons, run, wait_for
from .images import Images
from .node import Node

NAME = "gpu-node-2"
_OWN = Path("/var/lib", NAME)


@contextmanager
def second_node() -> Iterator[str]:
    """Its pods should have gone before the block ends."""
    _OWN.mkdir()
    run("ctr", "--namespace=k8s.io", "images", "export", _OWN / "pause.tar", Images.pause)
    process = subprocess.Popen(["unshare", "--mount", "--propagation=slave", sys.executable, "-m", __name__])

    def has_gpus() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"The second node stopped; its logs are in {NAME}, beside the cluster's.")
        state = r"--output=jsonpath={.status.allocatable.nvidia\.com/gpu} {.spec.taints[*].key}"
        return run("kubectl", "get", "node", NAME, state) == "2 nvidia.com/gpu"

    try:
        wait_for("a second node with GPUs", has_gpus)
        yield NAME
    finally:
        process.terminate()
        process.wait()
        run("kubectl", "delete", "node", NAME, "--ignore-not-found")


def kubelet() -> list[str]:
    own = [f"--hostname-override={NAME}", "--port=10260", "--healthz-port=0"]
    return [*daemons.kubelet(), *own, "--register-with-taints=nvidia.com/gpu=present:NoSchedule"]


def serve() -> None:
    private = {path: _OWN / path.replace("/", "-") for path in ("/run/containerd", "/var/lib/containerd")}
    private |= {"/var/lib/kubelet": _OWN / "kubelet", "/var/log": Path("/var/log", NAME)}
    for shared, own in private.items():
        own.mkdir()
        run("mount", "--bind", own, shared)
    run("mount", "--make-rshared", "/")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    node = Node()
    try:
        node.start(daemons.containerd)
        node.wait_for("containerd", lambda: run("ctr", "version"))
        node.start(kubelet)
        run("ctr", "--namespace=k8s.io", "images", "import", _OWN / "pause.tar")
        node.wait_for("the kubelet", Path("/var/lib/kubelet/device-plugins/kubelet.sock").exists)
        node.start(daemons.device_plugin)
        signal.pause()
    finally:
        for daemon in node.running.values():
            daemon.kill()


if __name__ == "__main__":
    try:
        serve()
    except HarnessError as error:
        sys.exit(str(error))
