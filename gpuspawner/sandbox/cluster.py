"""A running cluster: the control plane as processes, and the agent on a thread of ours."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

from . import SandboxError, binaries, dra, populating, storage
from .agent import Agent
from .api import Api, Object, pod_path
from .autoscaling import resources
from .autoscaling.provisioner import Provisioner
from .control_plane import ControlPlane
from .credentials import Credentials
from .exporter import Exporter
from .ports import listening
from .processes import Process

T = TypeVar("T")


class Cluster:
    """A context manager. It starts with no pods; nodes and claims stay from an earlier run in `folder`."""

    api: Api

    def __init__(
        self, folder: Path, scratch: Path, *, stub_servers: bool, durable: bool, namespace: str = "default"
    ) -> None:
        self.programs = binaries.fetch()
        self.folder = folder
        self.volumes = folder / "volumes"
        self._scratch = scratch
        self._stub_servers = stub_servers
        self._durable = durable
        for name in ("logs", "volumes"):
            (folder / name).mkdir(exist_ok=True)
        self.credentials = Credentials(scratch / "credentials")
        self._plane = ControlPlane(self.programs, folder, self.credentials, namespace)
        self.url, self.kubeconfig = self._plane.url, self._plane.kubeconfig
        self.exporter = Exporter()
        self._kubernetes: list[Process] = []
        self._workers: list[concurrent.futures.Future[None]] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._loop = asyncio.new_event_loop()
            thread = threading.Thread(target=self._loop.run_forever, name="sandbox", daemon=True)
            thread.start()
            stack.callback(self._loop.close)
            stack.callback(thread.join)
            stack.callback(self._loop.call_soon_threadsafe, self._loop.stop)

            self._etcd = self._plane.start_etcd(self._durable)
            stack.callback(self._etcd.stop)
            stack.callback(self.stop_api_server)
            self.api = asyncio.run_coroutine_threadsafe(self._connect(), self._loop).result()
            stack.callback(lambda: asyncio.run_coroutine_threadsafe(self._disconnect(), self._loop).result())
            self._etcd.wait_until(lambda: listening(self._plane.etcd_port))
            self.start_api_server()

            self.run(storage.create_classes(self.api))
            self.run(populating.purge_jobs(self.api))
            self.run(populating.purge_pods(self.api, self.run(self.api.items("/api/v1/pods"))))
            self.run(dra.purge_claims(self.api))
            self.run(resources.uninstall(self.api))
            self._workers = [
                asyncio.run_coroutine_threadsafe(work, self._loop)
                for work in (
                    Agent(self.api, self.credentials, self.folder, self._scratch, self._stub_servers).run(),
                    self.exporter.run(self.api),
                    storage.provision_claims(self.api, self.volumes),
                    storage.reclaim_volumes(self.api, self.volumes),
                )
            ]
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` on the cluster's thread, giving up if the cluster breaks meanwhile."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while not concurrent.futures.wait([future], timeout=1).done:
                self.check()
            return future.result()
        finally:
            future.cancel()

    def check(self) -> None:
        """Raise SandboxError if a part has died."""
        for process in (self._etcd, *self._kubernetes):
            if not process.alive:
                raise process.failure("stopped")
        for worker in self._workers:
            if worker.done():
                raise SandboxError(f"The simulated nodes stopped: {worker.exception()!r}")

    def set_nodes(self, nodes: list[Object]) -> None:
        """Replace the nodes, and return when the ready ones are schedulable."""
        self.run(populating.set_nodes(self.api, nodes))

    def set_devices(self, objects: list[Object]) -> None:
        """Replace the ResourceSlices and DeviceClasses."""
        self.run(dra.set_devices(self.api, objects))

    @contextlib.contextmanager
    def provisioner(self) -> Iterator[Provisioner]:
        """Run one. Its nodes, their pods and Karpenter's definitions go when it ends."""
        provisioner = self.start_provisioner()
        worker = self._workers[-1]
        try:
            yield provisioner
        finally:
            self._workers.remove(worker)
            self.start_api_server()
            self.run(provisioner.close())
            worker.result()

    def start_provisioner(self) -> Provisioner:
        self.run(resources.install(self.api))
        provisioner = Provisioner(self.api)
        self._workers.append(asyncio.run_coroutine_threadsafe(provisioner.run(), self._loop))
        return provisioner

    def start_api_server(self) -> None:
        """Start it, then the scheduler and controllers, and return when they are all at work."""
        if self._kubernetes:
            return
        server = self._plane.start_api_server()
        self._kubernetes.append(server)
        server.wait_until(lambda: self.run(self.api.ready()))
        self._kubernetes.append(self._plane.start_scheduler())
        self._kubernetes.append(self._plane.start_controller_manager())
        self.run(self._probe())

    def stop_api_server(self) -> None:
        """Its clients go too: after an outage they would back off for up to half a minute."""
        while self._kubernetes:
            self._kubernetes.pop().stop()

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    async def _probe(self) -> None:
        """Neither the scheduler nor the controllers serve a port, so wait until each has acted."""
        namespace = "/api/v1/namespaces/kube-public"
        await self.api.request("DELETE", f"{namespace}/serviceaccounts/default", ignore=(404,))
        while not await self.api.find(f"{namespace}/serviceaccounts/default"):
            await asyncio.sleep(0.05)
        spec = {
            "nodeSelector": {"sandbox.gpuspawner/nowhere": ""},
            "containers": [{"name": "probe", "image": "placeholder"}],
        }
        pod = await self.api.request(
            "POST", f"{namespace}/pods", {"metadata": {"generateName": "probe-"}, "spec": spec}
        )
        while not (await self.api.request("GET", pod_path(pod)))["status"].get("conditions"):
            await asyncio.sleep(0.05)
        await self.api.remove_pod(pod)

    async def _connect(self) -> Api:
        return Api(self.url, self.credentials)

    async def _disconnect(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.api.close()
        await self._loop.shutdown_asyncgens()
        await self._loop.shutdown_default_executor()
