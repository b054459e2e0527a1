"""The command lines of etcd, the API server, the scheduler and the controller manager."""

from pathlib import Path

from .credentials import Credentials
from .ports import LOOPBACK, free_port
from .processes import Process

CONTROLLERS = [
    "garbage-collector",
    "job",
    "namespace",
    "node-lifecycle",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "resourceclaim",
    "resourcequota",
    "serviceaccount",
]
# Simulated nodes send no heartbeats, so the controller must never miss one.
FOREVER = "87600h"
_ENVIRONMENT = {
    "ETCD_UNSUPPORTED_ARCH": "arm64",  # read on ARM only, where old releases ask for it
    # Their heaps are small, and Go would collect them very often.
    "GOGC": "250",
}


class ControlPlane:
    def __init__(self, programs: Path, folder: Path, credentials: Credentials, namespace: str) -> None:
        self._programs = programs
        self._folder = folder
        self._credentials = credentials
        self.etcd_port, self._peer_port, self._api_port = free_port(), free_port(), free_port()
        self.url = f"https://{LOOPBACK}:{self._api_port}"
        self.kubeconfig = folder / "kubeconfig"
        credentials.write_kubeconfig(self.kubeconfig, self.url, namespace)

    def start_etcd(self, durable: bool) -> Process:
        clients, peers = (f"https://{LOOPBACK}:{port}" for port in (self.etcd_port, self._peer_port))
        tls = {
            "cert-file": self._credentials.certificate,
            "key-file": self._credentials.key,
            "trusted-ca-file": self._credentials.authority,
            "client-cert-auth": "true",
        }
        return self._start(
            "etcd",
            {
                "data-dir": self._folder / "etcd",
                "listen-client-urls": clients,
                "advertise-client-urls": clients,
                "listen-peer-urls": peers,
                "initial-advertise-peer-urls": peers,
                "initial-cluster": f"default={peers}",
                # A lone member waits out one election before it serves.
                "heartbeat-interval": 20,
                "election-timeout": 100,
                "unsafe-no-fsync": str(not durable).lower(),
                **tls,
                **{f"peer-{flag}": value for flag, value in tls.items()},
            },
        )

    def start_api_server(self) -> Process:
        credentials = self._credentials
        return self._start(
            "kube-apiserver",
            {
                "bind-address": LOOPBACK,
                "advertise-address": LOOPBACK,
                "secure-port": self._api_port,
                "endpoint-reconciler-type": "none",
                "service-cluster-ip-range": "10.96.0.0/16",
                "etcd-servers": f"https://{LOOPBACK}:{self.etcd_port}",
                "etcd-cafile": credentials.authority,
                "etcd-certfile": credentials.certificate,
                "etcd-keyfile": credentials.key,
                "tls-cert-file": credentials.certificate,
                "tls-private-key-file": credentials.key,
                "client-ca-file": credentials.authority,
                "kubelet-certificate-authority": credentials.authority,
                "kubelet-client-certificate": credentials.certificate,
                "kubelet-client-key": credentials.key,
                "anonymous-auth": "false",
                "authorization-mode": "RBAC",
                "service-account-issuer": "https://sandbox.invalid",
                "service-account-key-file": credentials.token_key,
                "service-account-signing-key-file": credentials.token_key,
                "allow-privileged": "true",
                # It taints every new node as not ready, and ours are ready when they are made.
                "disable-admission-plugins": "TaintNodesByCondition",
                "profiling": "false",
            },
        )

    def start_scheduler(self) -> Process:
        # It can miss the event that makes a pod schedulable, and would then wait five minutes.
        flags = {**self._client_flags(), "pod-max-in-unschedulable-pods-duration": "5s"}
        return self._start("kube-scheduler", flags)

    def start_controller_manager(self) -> Process:
        return self._start(
            "kube-controller-manager",
            {
                **self._client_flags(),
                "controllers": ",".join(f"{name}-controller" for name in CONTROLLERS),
                "node-monitor-grace-period": FOREVER,
                "node-startup-grace-period": FOREVER,
                "pvclaimbinder-sync-period": "5s",
            },
        )

    def _client_flags(self) -> dict[str, object]:
        return {
            "kubeconfig": self.kubeconfig,
            "secure-port": 0,
            "leader-elect": "false",
            "kube-api-qps": 500,
            "kube-api-burst": 1000,
        }

    def _start(self, program: str, flags: dict[str, object]) -> Process:
        return Process(
            program,
            [self._programs / program, *(f"--{flag}={value}" for flag, value in flags.items())],
            env=_ENVIRONMENT,
            log=self._folder / "logs" / f"{program}.log",
            cwd=self._folder,
        )
