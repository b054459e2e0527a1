"""What a job's owner is told of it: its state, and its output while the sandbox's kubelet rotates the log."""

import asyncio
import os
import subprocess
import sys
import threading
from base64 import b64decode

import pytest
from aiohttp import web

from gpuspawner.sandbox.devices import REJECT_ANNOTATION
from gpuspawner.sandbox.nodes import T4, gpu_node
from tests.support import wait_for
from tests.support.jobs import clearing_jobs, home, job, jobs, post, submit, until
from tests.support.manifests import pod_of
from tests.support.queueing import cli
from tests.support.waiting import PATIENCE

POLICY = {"profiles": [{"slug": "t4", "gpu": {"model": "T4"}}], "jobs": {"enabled": True}}
# Each step waits for a file in the home. The flood is more than a kubelet keeps.
STEPS = """
step() { until [ -e ~/$1 ]; do sleep 0.05; done; }
echo before; step flood; head -c 11000000 /dev/zero; echo; touch ~/flooded; step after; echo after; step end; exit 3
"""


@pytest.fixture(scope="module")
def shared_hub(relay, start_module_hub):
    return start_module_hub(POLICY, relay.config, nodes=[gpu_node("t4", T4, 1)])


hub = pytest.fixture(clearing_jobs)


def test_followers_are_told_of_a_rotation_and_go_on_after_it(hub, cluster, tmp_path):
    job_id, by_offset = submit(hub, "ada", ["sh", "-c", STEPS]), bytearray()
    until(hub, job_id, "running")
    folder, out, err = home(hub, cluster, "ada"), tmp_path / "out", tmp_path / "err"

    def both_have(words, file=out):
        by_offset.extend(hub.api("GET", f"gpu/jobs/{job_id}/log", params={"offset": len(by_offset)}).content)
        return words in by_offset and words in file.read_bytes()

    env = {"JUPYTERHUB_API_URL": f"{hub.url}/hub/api", "JUPYTERHUB_API_TOKEN": hub.token("ada")}
    command = [sys.executable, "-m", "gpuspawner", "jobs", "logs", "-f", job_id]
    with out.open("wb") as stdout, err.open("wb") as stderr:
        follower = subprocess.Popen(command, env=env, stdout=stdout, stderr=stderr)
    try:
        wait_for(lambda: both_have(b"before\n"))
        (folder / "flood").touch()
        wait_for((folder / "flooded").exists)
        wait_for(lambda: both_have(b"Some output may be missing here", err))
        (folder / "after").touch()
        wait_for(lambda: both_have(b"after\n"))
        (folder / "end").touch()
        assert follower.wait(PATIENCE) == 3
    finally:
        follower.kill()
    assert out.read_bytes().replace(b"\0", b"").split() == [b"before", b"after"]
    assert err.read_bytes().count(b"may be missing") == by_offset.count(b"may be missing") == 1
    assert by_offset.count(b"before") == by_offset.count(b"after") == 1
    assert os.path.getsize(folder / "gpu-jobs" / f"{job_id}.log") > 11_000_000
    # One who comes late gets only the end, and is told where the rest is.
    late = cli(hub, hub.token("ada"), "jobs", "logs", job_id)
    assert "before" not in late.stdout and f"~/gpu-jobs/{job_id}.log" in late.stderr


def test_a_follower_is_told_when_the_pod_has_gone_with_its_log(hub):
    job_id = submit(hub, "bob", ["sh", "-c", "echo begun; exec sleep 600"])

    def after(cursor):
        return hub.api("GET", f"gpu/jobs/{job_id}/log", params={"after": cursor})

    first = wait_for(lambda: (page := after("").json())["output"] and page)
    assert (b64decode(first["output"]), first["gap"]) == (b"begun\n", False)
    assert after("yesterday").status_code == 400
    assert hub.api("DELETE", f"gpu/jobs/{job_id}").ok
    last = wait_for(lambda: (page := after(first["next"]).json())["gap"] and page)
    assert not after(last["next"]).json()["gap"]
    assert b64decode(after("").json()["output"]) == b"begun\n"


def test_a_job_that_its_node_turned_away_is_not_running(hub, cluster, relay):
    held, go_on = [], threading.Event()

    async def hold_deletions(request, pass_on):
        if request.method == "DELETE" and "/jobs/" in request.path:
            held.append(request.path)
            await asyncio.to_thread(go_on.wait)
        return await pass_on()

    cluster.core.patch_node("t4", {"metadata": {"annotations": {REJECT_ANNOTATION: "no driver"}}})
    try:
        with relay.fault(hold_deletions):
            job_id = submit(hub, "eve")
            wait_for(lambda: held, what="the hub to take the pod back")
            assert job(hub, job_id)["state"] == "starting"
    finally:
        go_on.set()
        cluster.core.patch_node("t4", {"metadata": {"annotations": {REJECT_ANNOTATION: None}}})


def test_a_submission_that_was_stored_but_met_a_5xx_is_removed(hub, relay):
    stored = []

    async def store_and_time_out(request, pass_on):
        """As when etcd answers the API server too late."""
        answer = await pass_on()
        if request.method != "POST" or not request.path.endswith("/configmaps"):
            return answer
        stored.append((await answer.json())["metadata"]["name"])
        return web.json_response({"code": 504, "reason": "Timeout", "message": "too late"}, status=504)

    with relay.fault(store_and_time_out):
        response = post(hub, "timed-out")
    assert not response.ok and "cannot reach the cluster" in response.json()["message"]
    (name,) = stored

    def is_stored():
        return hub.core.list_namespaced_config_map(
            hub.namespace, field_selector=f"metadata.name={name}"
        ).items

    wait_for(lambda: not is_stored(), what="its record to go, or it would run after the next restart")
    assert "timed-out" not in {found["user"] for found in jobs(hub)}


def test_a_cancelled_spawn_removes_a_pod_that_was_stored_but_met_a_5xx(hub, relay):
    posts = []

    async def store_one_and_time_out(request, pass_on):
        if request.method != "POST" or not request.path.endswith("/pods"):
            return await pass_on()
        posts.append(None if posts else await pass_on())
        return web.json_response({"code": 504, "reason": "Timeout", "message": "too late"}, status=504)

    with relay.fault(store_one_and_time_out):
        assert hub.begin_spawn("unanswered", {"profile": "t4"}).ok
        wait_for(lambda: len(posts) > 1 and pod_of(hub, "unanswered"))
        hub.stop("unanswered")
    wait_for(lambda: not pod_of(hub, "unanswered"), what="the pod to go, or it would be an orphan")
