"""What a test uses to talk to the cluster."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import HarnessError, run, wait_for

# Prints the names of those NAME=HOST:PORT that take a connection.
PROBE = """
import socket, sys
from concurrent.futures import ThreadPoolExecutor
def connects(target):
    name, host, port = target.replace("=", ":").split(":")
    with socket.socket() as probe:
        probe.settimeout(1.5)
        return name if probe.connect_ex((host, int(port))) == 0 else ""
print(*ThreadPoolExecutor(8).map(connects, sys.argv[1:]))
"""


def probe_command(targets: dict[str, str]) -> list[str]:
    return ["python3", "-c", PROBE, *(f"{name}={address}" for name, address in targets.items())]


@dataclass(frozen=True)
class Namespace:
    """kubectl and helm, as the cluster's administrator. A command that fails raises HarnessError."""

    name: str

    def kubectl(self, *arguments: str | Path, input: str | None = None) -> str:
        return run("kubectl", "--namespace", self.name, *arguments, input=input)

    def helm(self, *arguments: str | Path, input: str | None = None) -> str:
        return run("helm", "--namespace", self.name, *arguments, input=input)

    def get(self, *arguments: str) -> dict[str, Any]:
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def apply(self, manifest: dict[str, Any]) -> None:
        # On the client, it would copy the manifest into an annotation, which the client's Secret outgrows.
        self.kubectl("apply", "--server-side", "--filename=-", input=json.dumps(manifest))

    def shell(self, pod: str, script: str) -> str:
        """The output of a script that must succeed in a pod."""
        return self.kubectl("exec", pod, "--", "sh", "-ec", script).strip()

    def reached(self, pod: str, targets: dict[str, str]) -> set[str]:
        """The names of the addresses to which a pod can connect."""
        return set(self.kubectl("exec", pod, "--", *probe_command(targets)).split())

    def attempt(self, pod: str, *command: str) -> subprocess.CompletedProcess[str]:
        """Run a command in a pod, whatever its exit status."""
        line = ["kubectl", "--namespace", self.name, "exec", pod, "--", *command]
        return subprocess.run(line, capture_output=True, text=True)

    def create_pod(self, name: str, image: str, gpus: int = 0, home: str | None = None) -> None:
        """An idle pod, which the kubelet refuses if its image runs as root. `home` names a claim."""
        container: dict[str, Any] = {"name": "main", "image": image, "args": ["sleep", "3600"]}
        spec = {
            "containers": [container],
            "securityContext": {"runAsNonRoot": True},
            "terminationGracePeriodSeconds": 1,
        }
        if gpus:
            container["resources"] = {"limits": {"nvidia.com/gpu": gpus}}
        if home:
            container["volumeMounts"] = [{"name": "home", "mountPath": "/home/jovyan"}]
            spec["volumes"] = [{"name": "home", "persistentVolumeClaim": {"claimName": home}}]
        self.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})

    def rejection(self, gpus: int = 0, **spec: Any) -> str:
        """Why the API server would not create such a pod, or "" if it would. Nothing is created."""
        container = {"name": "main", "image": "unused", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
        spec = {"containers": [container], **spec}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": spec}
        try:
            self.kubectl("create", "--dry-run=server", "--filename=-", input=json.dumps(pod))
        except HarnessError as error:
            return str(error)
        return ""

    def create_claim(self, name: str) -> None:
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        self.apply(
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
        )

    def wait_ready(self, *pods: str) -> None:
        try:
            self.kubectl("wait", "pod", *pods, "--for=condition=Ready", "--timeout=90s")
        except HarnessError as error:
            raise HarnessError(f"{error}\n{self.kubectl('get', 'events')}") from None

    def create(self) -> None:
        self.kubectl("create", "namespace", self.name)
        wait_for("the default service account", lambda: self.get("serviceaccount", "default"))

    def delete(self) -> None:
        """Returns once the namespace's GPUs are free, without waiting for the rest to go."""
        self.kubectl("delete", "namespace", self.name, "--wait=false")
        self.kubectl("delete", "pods", "--all", "--grace-period=1")
