"""What happens between two steps of a spawn, a job or a watch. Each gap is held open until it is used."""

import asyncio
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from kubernetes_asyncio import config

from benchmarks.scrape import offline_hub
from gpuspawner import GPUSpawner
from gpuspawner.hub.jobs.driver import Job
from gpuspawner.kube import api, watching
from gpuspawner.kube.jobs import JobObjects
from gpuspawner.lifecycle.events import CreateSent
from gpuspawner.lifecycle.workload import Phase
from gpuspawner.model.annotations import JOB, job_name
from gpuspawner.model.jobs.records import JobRecord
from gpuspawner.sandbox.nodes import A100, T4, gpu_node
from tests.support import wait_for
from tests.support.jobs import cancel_all, ended, finish, has_begun, home, job_pod, runs, submit, until
from tests.support.manifests import card, pod_of, stop_all, wait_for_card
from tests.support.queueing import entry, join, until_ready
from tests.unit.builders import person, policy

ONE, OTHER = {"profile": "t4"}, {"profile": "a100"}
NODES = [gpu_node("t4", T4, 1), gpu_node("a100", A100, 1)]
POLICY = {
    "profiles": [{"slug": "t4", "gpu": {"model": "T4"}}, {"slug": "a100", "gpu": {"model": "A100"}}],
    "limits": {"default": {"gpus": 1}, "users": {"rival": {"gpus": 2}}},
    "jobs": {"enabled": True},
    "node_start_timeout": "1s",  # so that start_timeout alone is a job's patience
}
CONFIG = """
import asyncio, os
c.Spawner.start_timeout = 300
async def pause(name):
    if os.path.exists(name + ".pause"):
        open(name + ".paused", "w").close()
    while os.path.exists(name + ".pause"):
        await asyncio.sleep(0.05)

async def refresh_user(self, user, handler=None):
    await pause(handler.get_argument("pause", "login-" + user.name))
    return True
c.JupyterHub.authenticator_class.refresh_user = refresh_user
c.Authenticator.refresh_pre_spawn = True

async def before_the_pod(spawner, pod):
    name, is_first = spawner.user.name, not hasattr(spawner, "has_tried")
    spawner.has_tried = True
    if not spawner.job:
        await pause("pod-" + name)
    if name == "ignored":
        spawner.start_timeout = 1 if is_first else 300
    if name in ("ignored", "reader") and is_first:
        pod.spec.scheduler_name = "nobody"
    return pod
c.KubeSpawner.modify_pod_hook = before_the_pod

async def until_the_newer_request_is_read(spawner):
    while spawner.name == "older" and os.path.exists("older.pause"):
        if getattr(getattr(spawner.user.spawners.get("newer"), "builder", None), "home", None):
            return
        await asyncio.sleep(0.05)
c.Spawner.pre_spawn_hook = until_the_newer_request_is_read

from gpuspawner.kube.watching import Watch
from gpuspawner.scheduler import holdings
follow, put = Watch._follow, Watch._put
async def follow_with_pauses(watch, path):
    watch._pace.give_way = lambda: pause("watch-" + path.split("/")[-1])
    await follow(watch, path)
def put_but_one(watch, manifest):
    name = manifest["metadata"]["name"]
    if name.startswith("jupyter-"):
        holdings.IN_FLIGHT_SECONDS = 1 if name == "jupyter-missed" else 90
    return None if name == "jupyter-missed" else put(watch, manifest)
Watch._follow, Watch._put = follow_with_pauses, put_but_one
"""


@pytest.fixture(scope="module")
def shared_hub(start_module_hub):
    return start_module_hub(POLICY, CONFIG, nodes=NODES)


@pytest.fixture
def hub(shared_hub):
    for slug in ("t4", "a100"):
        wait_for_card(shared_hub, "probe", slug, free=1)
    yield shared_hub
    for flag in shared_hub.folder.glob("*.pause"):
        flag.unlink()
    cancel_all(shared_hub)
    shared_hub.core.delete_collection_namespaced_pod(shared_hub.namespace, label_selector=JOB)
    stop_all(shared_hub)


def pause(hub, name):
    (hub.folder / f"{name}.pause").touch()


def until_paused(hub, name):
    wait_for((hub.folder / f"{name}.paused").exists, what=f"the hub to reach {name}")


def go_on(hub, name):
    (hub.folder / f"{name}.pause").unlink()


def grant_after_a_wait(hub, user):
    """Leaves the spawn between its grant and its pod."""
    assert hub.spawn("holder", ONE).ready
    pause(hub, f"pod-{user}")
    join(hub, user, ONE)
    hub.stop("holder")
    until_paused(hub, f"pod-{user}")


def is_back_in_line(hub, user, server=""):
    """Waits until it is, or its spawn has ended."""

    def has_place():
        return (entry(hub, user, server) or {}).get("place")

    wait_for(lambda: has_place() or not hub.server(user, server).get("pending"))
    return bool(has_place())


def test_a_new_request_does_not_take_the_limit_from_its_users_older_one_after_a_restart(hub):
    assert hub.spawn("holder", ONE).ready
    since = join(hub, "twice", ONE, "older")["since"]
    hub.kill()
    pause(hub, "older")
    hub.start()
    wait_for(lambda: hub.server("twice", "older").get("pending") == "spawn", what="the keeper to resume it")
    assert hub.spawn("twice", OTHER, "newer").code == "limit_awaited"
    assert is_back_in_line(hub, "twice", "older") and entry(hub, "twice", "older")["since"] == since


def test_a_request_that_is_withdrawn_while_the_keeper_resumes_it_stays_withdrawn(hub):
    assert hub.spawn("holder", ONE).ready
    join(hub, "quitter", ONE)
    hub.kill()
    pause(hub, "login-quitter")
    hub.start()
    until_paused(hub, "login-quitter")
    assert hub.api("DELETE", "gpu/queue?user=quitter").status_code == 204
    go_on(hub, "login-quitter")
    wait_for(lambda: "That request has been withdrawn" in hub.log() or entry(hub, "quitter"))
    assert entry(hub, "quitter") is None
    wait_for(lambda: not hub.server("quitter"))


def test_a_waiter_whose_home_its_job_takes_just_after_the_grant_waits_again(hub, cluster):
    grant_after_a_wait(hub, "rival")
    job_id = submit(hub, "rival", **OTHER)
    has_begun(hub, cluster, job_id)
    go_on(hub, "pod-rival")
    assert is_back_in_line(hub, "rival")
    finish(hub, cluster, job_id)
    until_ready(hub, "rival")


def test_a_job_whose_pod_no_scheduler_looks_at_is_tried_again_and_runs_once(hub, cluster):
    job_id = submit(hub, "ignored", **ONE)
    wait_for(lambda: "waits again: No scheduler has looked at its pod" in hub.log())
    finish(hub, cluster, job_id)
    assert runs(hub, cluster, "ignored") == [job_id]


def test_the_pending_page_shows_an_event_that_sorts_before_one_that_it_has_shown(hub):
    assert hub.begin_spawn("reader", ONE).ok
    metadata = wait_for(lambda: pod_of(hub, "reader"))["metadata"]

    def report(name, second):
        event = {
            "metadata": {"name": name},
            "involvedObject": {"kind": "Pod", **{key: metadata[key] for key in ("namespace", "name", "uid")}},
            "type": "Normal",
            "message": name,
            "lastTimestamp": f"2026-01-01T00:00:0{second}Z",
        }
        hub.core.create_namespaced_event(hub.namespace, event)

    with hub.api("GET", "users/reader/server/progress", stream=True) as response:
        messages = (json.loads(x[5:])["message"] for x in response.iter_lines() if x.startswith(b"data:"))
        report("shown", 2)
        assert "shown." in messages
        report("earlier", 1)
        report("last", 3)
        assert "earlier." in iter(messages.__next__, "last.")


def test_a_spawn_right_after_a_cancelled_one_leaks_no_gpu(hub):
    hub.add_user("hasty")
    pause(hub, "second")  # past the hub's check for a running server
    pause(hub, "pod-hasty")
    with ThreadPoolExecutor() as pool:
        second = pool.submit(hub.api, "POST", "users/hasty/server?pause=second", json=ONE)
        try:
            until_paused(hub, "second")
            assert hub.begin_spawn("hasty", ONE).ok
            until_paused(hub, "pod-hasty")
            assert card(hub, "probe", "t4")["free"] == 0
            assert hub.api("DELETE", "users/hasty/server").ok
        finally:
            go_on(hub, "pod-hasty")
            go_on(hub, "second")
    assert second.result().ok and hub.follow("hasty").ready
    hub.stop("hasty")
    wait_for_card(hub, "probe", "t4", free=1)


def with_api(kubeconfig, scenario):
    async def run():
        async with asyncio.timeout(60), await config.new_client_from_config(str(kubeconfig)) as client:
            await scenario(api.Api(client))

    asyncio.run(run())


def test_a_job_that_has_succeeded_is_not_lost_with_a_node_that_is_seen_to_go_first(hub, cluster):
    job_id = submit(hub, "quick", retries=1, **ONE)
    has_begun(hub, cluster, job_id)
    until(hub, job_id, "running")
    pause(hub, "watch-pods")
    name = job_pod(hub, job_id)["metadata"]["name"]
    hub.core.patch_namespaced_pod(name, hub.namespace, {"metadata": {"labels": {"last": "news"}}})
    until_paused(hub, "watch-pods")
    (home(hub, cluster, "quick") / job_id).touch()
    wait_for(lambda: job_pod(hub, job_id)["status"]["phase"] == "Succeeded")
    cluster.core.delete_node("t4")
    try:
        wait_for(lambda: f"The pod {name} has ended" in hub.log(), what="the hub to read the pod")
        go_on(hub, "watch-pods")
        assert ended(hub, job_id)["cause"] == "succeeded"
    finally:
        cluster.set_nodes(NODES)
    assert runs(hub, cluster, "quick") == [job_id]


def test_a_server_whose_pod_the_watch_never_shows_gives_its_gpu_back(hub):
    assert hub.spawn("missed", ONE).ready
    assert card(hub, "probe", "t4")["free"] == 0
    hub.stop("missed")
    wait_for_card(hub, "probe", "t4", free=1)


def test_a_new_server_is_not_sent_to_an_earlier_pod_of_its_name_that_the_reflector_still_shows(hub):
    assert hub.spawn("namesake", ONE).ready
    running, spawner = pod_of(hub, "namesake"), GPUSpawner.__new__(GPUSpawner)
    for uid, is_its_own in [(running["metadata"]["uid"], True), ("newer", False)]:
        spawner.driver = SimpleNamespace(workload=SimpleNamespace(pod_uid=uid), awaited=asyncio.Event())
        assert spawner.is_pod_running(running) == is_its_own


def test_a_refusal_of_a_starting_api_server_is_doubted_however_late_it_is_read(shared_hub, monkeypatch):
    async def scenario(ours):
        await ours.first_look()
        monkeypatch.setattr(api, "_WARM_UP_SECONDS", 3600)
        ours.unreachable_at = time.monotonic()
        answer = asyncio.create_task(ours.get("/api/v1/namespaces/kube-system/configmaps"))
        await asyncio.sleep(0)  # the request is on its way
        monkeypatch.setattr(api, "_WARM_UP_SECONDS", 0)
        with pytest.raises(api.ApiError, match=r"^503 .*forbidden"):
            await answer

    with_api(shared_hub.hub_kubeconfig, scenario)


def test_a_stale_watch_lists_afresh_before_it_is_trusted_again(cluster, monkeypatch):
    monkeypatch.setattr(watching, "STALE_SECONDS", -1)
    cluster.add_namespace("stale")
    cluster.core.create_namespaced_config_map("stale", {"metadata": {"name": "old"}})
    stored, has_recovered = [], asyncio.Event()

    def store(key, value):
        stored.append(key[1])
        if key[1] == "trigger" and stored.count("trigger") == 1:
            raise ConnectionResetError  # breaks the watch, at a version that it could resume from
        if key[1] == "trigger":
            has_recovered.set()

    async def scenario(ours):
        watch = watching.Watch(ours, [api.path_of("configmaps", "stale")], dict, store, logging.getLogger())
        task = asyncio.create_task(watch.run())
        await watch.settled.wait()
        cluster.core.create_namespaced_config_map("stale", {"metadata": {"name": "trigger"}})
        await has_recovered.wait()
        task.cancel()

    with_api(cluster.kubeconfig, scenario)
    assert stored == ["old", "trigger", "old", "trigger"]


def test_a_job_with_a_pod_that_the_watch_has_not_shown_is_not_started_again(cluster):
    cluster.add_namespace("unseen")
    record = JobRecord(
        id="unseen", command=["true"], cwd="", env={}, options={}, time_limit=None, submitted=0
    )
    spec = {"schedulerName": "nobody", "restartPolicy": "Never", "containers": [{"name": "c", "image": "c"}]}
    manifest = {"metadata": {"name": job_name(record.id)}, "spec": {"template": {"spec": spec}}}

    async def scenario(ours):
        objects, parts = JobObjects(ours, "unseen"), offline_hub([], policy())
        job = Job(record, person().owner, parts.admission, parts.tasks, objects, None, stored_as="uid")
        await objects.add_job(manifest)
        try:
            while not (await objects.job(record.id))["status"].get("active"):
                await asyncio.sleep(0.05)
            job.handle(CreateSent())
            await job.look_for_pod(is_late=True)
            assert job.workload.phase is Phase.STARTING
        finally:
            await objects.remove_job(record.id)
        await job.look_for_pod(is_late=True)
        assert job.workload.setback.code == "job_not_placed"

    with_api(cluster.kubeconfig, scenario)
