"""A real torchrun all-reduce between two kubelets' pods, with the hub's network policies enforced."""

import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.e2e import charts
from tests.e2e.harness.images import Images
from tests.e2e.harness.namespace import Namespace
from tests.e2e.harness.second_node import second_node
from tests.e2e.hubs import ExistingHub
from tests.support import wait_for
from tests.support.allreduce import ALL_REDUCE
from tests.support.jobs import job, job_pod, job_pods, submit, until
from tests.support.needs import needs_torch

HOME = Path("/var/lib/shared-home")  # which both nodes see, as they would an NFS export
PROFILE = {"slug": "gpu", "gpu": {}, "cpu": 0.1, "memory": "1Gi", "images": [{"name": Images.pause}]}
POLICY = {"profiles": [PROFILE], "limits": {"default": {"gpus": 3}}, "jobs": {"enabled": True}}
# This machine's Python and PyTorch are mounted into busybox, which spares building an image with them.
PYTHON = sorted(
    path for path in {"/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix} if Path(path).exists()
)
CONFIG = f"""
c.GPUSpawner.deliver_client = False
c.KubeSpawner.storage_class, c.KubeSpawner.storage_access_modes = "shared", ["ReadWriteMany"]
c.KubeSpawner.environment = dict(PATH="{sys.prefix}/bin:/bin", HOME="/home/jovyan", USER="jovyan")
def mount_python(spawner, pod):
    for number, path in enumerate(["/tmp", *{PYTHON}]):
        source = dict(hostPath=dict(path=path)) if number else dict(emptyDir=dict())
        pod.spec.volumes.append(dict(name=f"python{{number}}", **source))
        mount = dict(name=f"python{{number}}", mountPath=path, readOnly=bool(number))
        pod.spec.containers[0].volume_mounts.append(mount)
    return pod
c.KubeSpawner.modify_pod_hook = mount_python
"""
STAYS = "import os, time\nwhile not os.path.exists('may-end'): time.sleep(0.1)\n"


class Hub(ExistingHub):
    def own_values(self, hub_image):
        values = super().own_values(hub_image)
        values["hub"]["extraConfig"]["python"] = CONFIG
        return values

    def install(self):
        self.chart = charts.hub_chart(self.folder)
        self.apply({"policy": POLICY, "prePuller": {"enabled": False}})
        self.plug_in()


@pytest.fixture
def hub(tmp_path):
    space = Namespace(f"e2e-{secrets.token_hex(3)}")
    space.create()
    HOME.mkdir()
    HOME.chmod(0o777)
    volume = {"storageClassName": "shared", "accessModes": ["ReadWriteMany"], "hostPath": {"path": str(HOME)}}
    volume["capacity"] = {"storage": "10Gi"}
    space.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "home"}, "spec": volume}
    )
    hub = Hub(space, tmp_path)
    with ThreadPoolExecutor() as pool:
        installed = pool.submit(hub.install)
        with second_node():
            try:
                installed.result()
                yield hub
                print(*hub.log().splitlines()[-60:], sep="\n")  # shown under a failure
            finally:
                space.delete()


@needs_torch
def test_torchrun_needs_no_flags_and_only_its_own_pods_reach_it(hub):
    (HOME / "train.py").write_text(ALL_REDUCE + STAYS)
    job_id = submit(hub, "ada", ["torchrun", "train.py"], nodes=2)
    hub.space.create_pod("stranger", Images.pause)
    first, second = until(hub, job_id, "running")["node_names"]
    assert first != second
    other = submit(hub, "ada", ["sleep", "3600"])

    def has_sum(rank):
        assert not job(hub, job_id)["cause"], hub.api("GET", f"gpu/jobs/{job_id}/log").text
        return f"rank {rank} of 2 has the sum 3" in hub.api("GET", f"gpu/jobs/{job_id}/log?rank={rank}").text

    wait_for(lambda: has_sum(0) and has_sum(1), what="the all-reduce")
    until(hub, other, "running")
    hub.space.wait_ready("stranger")
    by_host = {pod["spec"].get("hostname"): pod for pod in job_pods(hub)}
    address = by_host[f"gpujob-{job_id}-0"]["status"]["podIP"]
    peer, own = by_host[f"gpujob-{job_id}-1"]["metadata"]["name"], job_pod(hub, other)["metadata"]["name"]

    def reaches(pod, address=address, port=29500):
        return hub.space.attempt(pod, "nc", "-w", "2", address, str(port), "-e", "true").returncode == 0

    def those_that_reach():
        with ThreadPoolExecutor() as pool:
            return list(pool.map(reaches, [peer, own, "stranger"]))

    assert those_that_reach() == [True, False, False]
    # Without the hub's own policies, the job's is all that keeps the others out.
    hub.space.kubectl("delete", "networkpolicies", "--selector=!gpuspawner/job")
    wait_for(lambda: reaches("stranger", hub.hub_pod()["status"]["podIP"], 8081), what="those to be lifted")
    assert those_that_reach() == [True, False, False]

    (HOME / "may-end").touch()
    until(hub, job_id, "succeeded")
    assert "rank 1 of 2 has the sum 3" in (HOME / "gpu-jobs" / f"{job_id}.rank1.log").read_text()
