"""Process 1 of the sealed namespaces: starts the cluster, runs one command beside it, and ends them all."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import HarnessError, daemons, run, wait_for
from .network_policies import TABLE
from .sealing import NODE_NAME, seal


class Node:
    def __init__(self) -> None:
        self.running: dict[str, subprocess.Popen] = {}

    def start(self, *commands: Callable[[], list[str]]) -> None:
        for command in commands:
            with Path(f"/var/log/{command.__name__}.log").open("w") as log:
                self.running[command.__name__] = subprocess.Popen(
                    command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )

    def wait_for(self, what: str, probe: Callable[[], object]) -> None:
        wait_for(
            what, lambda: any(process.poll() is not None for process in self.running.values()) or probe()
        )
        for name, process in self.running.items():
            if process.poll() is not None:
                raise self._death(name)

    def boot(self, archives: Path) -> None:
        self.start(daemons.containerd, daemons.etcd, daemons.api_server)
        self.wait_for("containerd", lambda: run("ctr", "version"))
        with ThreadPoolExecutor(2) as pool:
            imports = pool.map(_import_image, sorted(archives.iterdir()))
            self.wait_for("the API server", lambda: run("kubectl", "get", "--raw=/readyz"))
            self.start(daemons.controllers, daemons.scheduler, daemons.kubelet, daemons.service_proxy)
            self.start(daemons.dns, daemons.provisioner, daemons.network_policies)
            self.wait_for("the kubelet", Path("/var/lib/kubelet/device-plugins/kubelet.sock").exists)
            self.start(daemons.device_plugin)
            list(imports)
        # Prints the count alone once no taint is left.
        state = r"--output=jsonpath={.status.allocatable.nvidia\.com/gpu}{.spec.taints}"
        self.wait_for(
            "a ready node with GPUs", lambda: run("kubectl", "get", "node", NODE_NAME, state) == "2"
        )
        self.wait_for("the controllers", lambda: run("kubectl", "get", "serviceaccount", "default"))
        self.wait_for("network policies", lambda: run("nft", "list", "table", "ip", TABLE))
        self.wait_for("the storage class", lambda: run("kubectl", "get", "storageclass", "--output=name"))

    def supervise(self, command: list[str]) -> int:
        try:
            process = subprocess.Popen(command)
        except OSError as error:
            raise HarnessError(f"Could not run {command[0]}: {error.strerror}.") from error
        names = {daemon.pid: name for name, daemon in self.running.items()}
        while True:
            # Process 1 inherits every orphan, containerd's shims among them, and must reap them.
            pid, status = os.wait()
            if pid == process.pid:
                return os.waitstatus_to_exitcode(status)
            if pid in names:
                raise self._death(names[pid])

    def _death(self, name: str) -> HarnessError:
        ending = Path(f"/var/log/{name}.log").read_text(errors="replace")[-2000:]
        return HarnessError(f"The cluster's {name} stopped. Its log ends:\n{ending}")


def _import_image(archive: Path) -> None:
    run("ctr", "--namespace=k8s.io", "images", "import", archive)
    archive.unlink()


def main(state: Path, command: list[str]) -> int:
    started = time.monotonic()
    seal(state)
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("HELM_")]:
        del os.environ[name]
    os.environ.update(
        PATH=f"{state / 'bin'}{os.pathsep}{os.environ['PATH']}",
        KUBECONFIG=str(daemons.KUBECONFIG),
        GOGC="300",  # their heaps are small, and Go would collect them very often
        KUBECACHEDIR="/var/lib/kubectl",
        HELM_CACHE_HOME="/var/lib/helm/cache",
        HELM_CONFIG_HOME="/var/lib/helm/config",
    )
    node = Node()
    node.boot(state / "images")
    print(f"The cluster was ready in {time.monotonic() - started:.0f} s.", flush=True)
    return node.supervise(command)


if __name__ == "__main__":
    try:
        sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
    except HarnessError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
