"""The one simulated part: it plays the kubelet of every node."""

import asyncio
import contextlib
import ipaddress
import itertools
import logging
import os
import secrets
import time
from pathlib import Path

from . import devices, dra, job_pods, pod_status, servers
from .api import Api, ApiError, Object, now, pod_path
from .credentials import Credentials
from .execs import Execs
from .folders import remove_tree
from .gangs import Gangs
from .mounts import Mounts
from .processes import Process
from .stand_ins import PLACEHOLDER_LABEL

DELAY_ANNOTATION = "sandbox.gpuspawner/start-delay"
REAL_SERVER_ANNOTATION = "sandbox.gpuspawner/real-server"  # on a pod, where the others get stubs
PULL_ERROR_ANNOTATION = "sandbox.gpuspawner/pull-error"

log = logging.getLogger(__name__)


class Agent:
    def __init__(
        self, api: Api, credentials: Credentials, folder: Path, scratch: Path, stub_servers: bool
    ) -> None:
        self._api = api
        self._logs = folder / "logs"
        self._job_logs = job_pods.Logs(api, credentials, scratch / "job-logs")
        self._execs, self._scratch = Execs(), scratch
        self._stub_servers = stub_servers
        self._mounts = Mounts(folder / "volumes")
        self._devices, self._gangs = devices.Devices(), Gangs()
        self._commands: dict[str, Process] = {}  # of the jobs that run, by their pod's uid
        self._graces: dict[str, int] = {}  # of the pods that are terminating
        self._numbers = itertools.count(1)
        # All of 127/8 is loopback. A random part of it keeps sandboxes on one machine apart.
        self._first_address = ipaddress.ip_address("127.1.0.0") + secrets.randbelow(200 * 2**16)

    async def run(self) -> None:
        lives: dict[str, asyncio.Task[None]] = {}
        async with self._job_logs.served(self._execs), asyncio.TaskGroup() as tasks:
            async for uid, pod in self._api.follow("/api/v1/pods?fieldSelector=spec.nodeName!%3D"):
                if pod is None:
                    life = lives.pop(uid, None)
                    if self._graces.pop(uid, None) is None and life:
                        life.cancel()
                elif "deletionTimestamp" in pod["metadata"]:
                    if uid not in self._graces:
                        tasks.create_task(self._end(pod, lives.get(uid)))
                    self._graces[uid] = pod["metadata"].get("deletionGracePeriodSeconds", 0)
                elif uid not in lives and pod["status"]["phase"] == "Pending":
                    lives[uid] = tasks.create_task(self._live(pod))

    async def _end(self, pod: Object, life: asyncio.Task[None] | None) -> None:
        uid = pod["metadata"]["uid"]
        is_running = life and not life.done()
        if command := self._commands.get(uid):
            command.terminate()
        elif life:
            life.cancel()
        signalled = time.monotonic()
        if is_running:  # a kubelet says this as it begins, and never of a pod that has ended by itself
            with contextlib.suppress(ApiError):
                await self._event(pod, "Killing", "Stopping the containers")
        if life and command:
            # A later deletion may shorten the grace. The exit is reported before the pod is removed.
            while not life.done() and time.monotonic() - signalled < self._graces.get(uid, 0):
                await asyncio.wait([life], timeout=0.1)
            command.kill()
        if life:
            await asyncio.wait([life])
        try:
            await self._api.remove_pod(pod)  # a finalizer keeps it Terminating
        except ApiError as error:
            log.warning("Pod %s was not removed: %s", pod["metadata"]["name"], error)

    async def _live(self, pod: Object) -> None:
        number = next(self._numbers)
        try:
            if PLACEHOLDER_LABEL in pod["metadata"].get("labels", {}):
                await self._report(pod, pod_status.running(pod, str(self._first_address + number)))
            elif await self._prepare(pod):
                await self._run_containers(pod, number)
        except Exception as error:  # one bad pod must not take the other pods' kubelet down
            log.warning("Pod %s could not run: %s", pod["metadata"]["name"], error)
            with contextlib.suppress(ApiError):
                await self._report(pod, pod_status.exited(pod, 128, str(error)))

    async def _prepare(self, pod: Object) -> bool:
        """Admit the pod and pretend to pull its images. False if it gets no further."""
        while not (node := await self._api.find(f"/api/v1/nodes/{pod['spec']['nodeName']}")):
            await asyncio.sleep(1)
        if message := devices.refusal(pod, node):
            await self._event(pod, "UnexpectedAdmissionError", message, "Warning")
            await self._report(pod, pod_status.rejected(message))
            return False

        containers = [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]
        images = list(dict.fromkeys(container["image"] for container in containers))
        for image in images:
            await self._event(pod, "Pulling", f'Pulling image "{image}"')
        if delay := float(node["metadata"].get("annotations", {}).get(DELAY_ANNOTATION, 0)):
            await self._report(pod, pod_status.waiting(pod))
            await asyncio.sleep(delay)
        for image in images:
            host, slash, _ = image.partition("/")
            if slash and host.partition(":")[0].endswith(".invalid"):
                await self._fail_to_pull(pod, image, f"lookup {host}: no such host")
                return False
            while cause := node["metadata"].get("annotations", {}).get(PULL_ERROR_ANNOTATION):
                await self._fail_to_pull(pod, image, cause)
                await asyncio.sleep(1)
                node = await self._api.find(f"/api/v1/nodes/{pod['spec']['nodeName']}") or node
            await self._event(pod, "Pulled", f'Successfully pulled image "{image}"')
        return True

    async def _fail_to_pull(self, pod: Object, image: str, cause: str) -> None:
        await self._event(pod, "Failed", pod_status.pull_error(image, cause), "Warning")
        await self._report(pod, pod_status.waiting(pod, image, cause))

    async def _run_containers(self, pod: Object, number: int) -> None:
        address, ended = str(self._first_address + number), None
        async with contextlib.AsyncExitStack() as stack:
            exited = await self._start_program(pod, address, self._scratch / str(number), stack)
            for container in pod["spec"]["containers"]:
                await self._event(pod, "Started", f"Started container {container['name']}")
            await self._report(pod, pod_status.running(pod, address))
            if exited:
                try:
                    code, last_output = await asyncio.wait_for(
                        exited(), pod["spec"].get("activeDeadlineSeconds")
                    )
                    # Nothing here limits memory, so any other SIGKILL stands for the kernel's.
                    out_of_memory = code == 137 and pod["metadata"]["uid"] not in self._graces
                    ended = pod_status.exited(pod, code, last_output if code else "", out_of_memory)
                except TimeoutError:
                    await self._allow_grace(pod)
                    ended = pod_status.out_of_time(pod)
        if ended:
            await self._report(pod, ended)

    async def _allow_grace(self, pod: Object) -> None:
        """A pod that is past its deadline is stopped like any other, and fails only once it has stopped."""
        if command := self._commands.get(pod["metadata"]["uid"]):
            command.terminate()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(command.exited(), pod["spec"].get("terminationGracePeriodSeconds", 30))
            command.kill()

    async def _start_program(
        self, pod: Object, address: str, scratch: Path, stack: contextlib.AsyncExitStack
    ) -> servers.Exit | None:
        job, metadata = job_pods.job_container(pod), pod["metadata"]
        if (container := job or servers.notebook_container(pod)) is None:
            return None
        scratch.mkdir()
        stack.callback(remove_tree, scratch)
        home = stack.enter_context(self._mounts.home(container, await self._volumes(pod), scratch))
        gpus = stack.enter_context(self._devices.allocate(pod["spec"]["nodeName"], container))
        gpus = [*gpus, *await dra.allocated_to(self._api, pod, container)]
        if job:
            job = self._gangs.connected(pod, job)
            env = servers.local_environment(job, gpus, home)
            if gpus:
                node = await self._api.find(f"/api/v1/nodes/{pod['spec']['nodeName']}")
                env["PATH"] = f"{devices.nvidia_smi(scratch / 'bin', node, gpus)}{os.pathsep}{env['PATH']}"
            return await self._start_job(pod, job, env, home, stack)
        output = self._logs / f"{metadata['name'][:200]}.log"
        return await stack.enter_async_context(
            servers.stub(address, servers.port_of(container))
            if self._stub_servers and REAL_SERVER_ANNOTATION not in metadata.get("annotations", {})
            else servers.jupyterlab(container, address, gpus, home, scratch, output)
        )

    async def _start_job(
        self,
        pod: Object,
        container: Object,
        env: dict[str, str],
        home: Path,
        stack: contextlib.AsyncExitStack,
    ) -> servers.Exit:
        metadata, logs = pod["metadata"], self._job_logs
        await logs.offer(pod["spec"]["nodeName"])
        output = logs.file_of(metadata["namespace"], metadata["name"])
        logs.in_use.add(output)
        stack.callback(logs.in_use.discard, output)
        command = await stack.enter_async_context(job_pods.command(container, env, home, output))
        stack.enter_context(self._execs.allowed(metadata["namespace"], metadata["name"], env))
        self._commands[metadata["uid"]] = command
        stack.callback(self._commands.pop, metadata["uid"])

        async def exited() -> tuple[int, str]:
            code = await command.exited()
            return code if code >= 0 else 128 - code, ""  # as a container runtime reports a signal

        return exited

    async def _volumes(self, pod: Object) -> dict[str, str]:
        """The PersistentVolume behind each of the pod's claims, waiting until all are bound."""
        claims = f"/api/v1/namespaces/{pod['metadata']['namespace']}/persistentvolumeclaims"
        bound = {}
        for volume in pod["spec"].get("volumes", []):
            if source := volume.get("persistentVolumeClaim"):
                path = f"{claims}/{source['claimName']}"
                while not (name := (await self._api.find(path)).get("spec", {}).get("volumeName")):
                    await asyncio.sleep(0.2)
                bound[volume["name"]] = name
        return bound

    async def _report(self, pod: Object, status: Object) -> None:
        if pod["metadata"]["uid"] in self._graces and await self._is_cut_off(pod):
            return
        # With the uid, the patch cannot land on a later pod of the same name.
        started = {"startTime": now()} if status["phase"] == "Running" else {}
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status | started}
        await self._api.request("PATCH", f"{pod_path(pod)}/status", patch, ignore=(404, 409, 422))

    async def _is_cut_off(self, pod: Object) -> bool:
        """Whether its node does not answer, so that nobody would hear how a deleted pod had ended."""
        node = await self._api.find(f"/api/v1/nodes/{pod['spec']['nodeName']}")
        conditions = node.get("status", {}).get("conditions", ())
        return any((one["type"], one["status"]) == ("Ready", "Unknown") for one in conditions)

    async def _event(self, pod: Object, reason: str, message: str, kind: str = "Normal") -> None:
        subject = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
        event = {
            "metadata": {"generateName": f"{subject['name'][:50].rstrip('.-')}-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **subject},
            "source": {"component": "kubelet", "host": pod["spec"]["nodeName"]},
            "type": kind,
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": now(),
            "lastTimestamp": now(),
        }
        path = f"/api/v1/namespaces/{subject['namespace']}/events"
        await self._api.request("POST", path, event, ignore=(403, 404, 409))
