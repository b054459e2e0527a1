"""A killed hub loses no job and repeats none, and homes that one node has at a time."""

import itertools
import sqlite3
import time
from datetime import datetime

from aiohttp import web
from kubernetes.client import RbacAuthorizationV1Api

from gpuspawner.model.annotations import job_name
from gpuspawner.sandbox.nodes import A100, T4, gpu_node, node
from tests.support import wait_for
from tests.support.jobs import (
    RWX,
    cancel_all,
    ended,
    finish,
    has_begun,
    home,
    job,
    job_pod,
    job_pods,
    jobs,
    post,
    runs,
    submit,
    until,
)
from tests.support.manifests import bind, pod_of
from tests.support.queueing import cli, ended_leases, usage
from tests.support.waiting import until_the_next_second

NODES = [gpu_node("t4", T4, 1), gpu_node("a100", A100, 4), node("cpu")]
POLICY = {"jobs": {"enabled": True}, "limits": {"default": {"gpus": 2}}}
A, T = {"profile": "a100-40gb"}, {"profile": "t4"}


def test_a_killed_hub_loses_no_job_and_repeats_none(start_hub, cluster):
    hub = start_hub(POLICY, RWX, nodes=NODES)
    goes_on, ends_unseen = submit(hub, "ada", **A), submit(hub, "ada", **A)
    vanishes = submit(hub, "bob", **T)
    for job_id in (goes_on, ends_unseen, vanishes):
        has_begun(hub, cluster, job_id)
    next_up, last = submit(hub, "ada", **A), submit(hub, "ada", **A)
    quick = ["sh", "-c", "echo $GPUSPAWNER_JOB >> ~/runs"]
    sweep = [submit(hub, "cy", quick, **A) for _ in range(8)]
    hub.kill()  # with the sweep's jobs at every stage

    (home(hub, cluster, "ada") / ends_unseen).touch()
    hub.core.delete_namespaced_pod(job_pod(hub, vanishes)["metadata"]["name"], hub.namespace)
    wait_for(
        lambda: not job_pod(hub, vanishes) and job_pod(hub, ends_unseen)["status"]["phase"] == "Succeeded", 60
    )
    hub.start()

    def within_limits():
        live = [p for p in job_pods(hub) if p["status"]["phase"] in ("Pending", "Running")]
        users = [pod["metadata"]["annotations"]["gpuspawner/user"] for pod in live]
        assert all(users.count(user) <= 2 for user in users)
        return all(job(hub, job_id).get("cause") for job_id in sweep)

    wait_for(within_limits)
    assert {job(hub, job_id)["cause"] for job_id in sweep} == {"succeeded"}
    assert sorted(runs(hub, cluster, "cy")) == sorted(sweep)
    assert (ended(hub, ends_unseen)["cause"], ended(hub, vanishes)["cause"]) == ("succeeded", "removed")
    has_begun(hub, cluster, next_up)
    assert job(hub, last)["state"] == "waiting"
    finish(hub, cluster, goes_on)
    has_begun(hub, cluster, last)
    assert sorted(runs(hub, cluster, "ada")) == sorted([goes_on, ends_unseen, next_up, last])
    assert runs(hub, cluster, "bob") == [vanishes]
    cancel_all(hub)
    assert "Traceback" not in hub.log()


def test_a_job_that_ended_unseen_and_whose_pod_has_gone_is_charged_until_it_ended(start_hub, cluster, relay):
    budgets = {"limits": {"default": {"gpu_hours": 100}}}
    hub = start_hub(POLICY | budgets, RWX + relay.config, nodes=NODES)
    has_begun(hub, cluster, job_id := submit(hub, "ada", **T))
    wait_for(lambda: usage(hub, by="lease"))
    hub.kill()
    until_the_next_second()
    still_ran = int(time.time())
    (home(hub, cluster, "ada") / job_id).touch()
    completed = f"involvedObject.name={job_name(job_id)},reason=Completed"
    wait_for(lambda: hub.core.list_namespaced_event(hub.namespace, field_selector=completed).items)
    over = time.time()
    # As when an autoscaler has removed its empty node.
    hub.core.delete_namespaced_pod(job_pod(hub, job_id)["metadata"]["name"], hub.namespace)
    wait_for(lambda: not job_pod(hub, job_id))
    until_the_next_second()
    failures = []

    async def fail_events(request, pass_on):
        if job_name(job_id) in request.query.get("fieldSelector", "") and request.path.endswith("/events"):
            failures.append(request.path)
            return web.json_response({"code": 503, "reason": "ServiceUnavailable"}, status=503)
        return await pass_on()

    with relay.fault(fail_events):
        hub.start()
        wait_for(lambda: len(failures) > 1, what="the hub to ask again")
        assert hub.spawn("bob", T).ready
    (lease,) = wait_for(lambda: ended_leases(hub, "ada"))
    assert still_ran <= datetime.fromisoformat(lease["end"]).timestamp() <= over


NO_SCHEDULER = """
import os
def hook(spawner, pod):  # until the hub has been killed
    pod.spec.scheduler_name = None if os.path.exists("killed") else "nobody"
    return pod
c.KubeSpawner.modify_pod_hook = hook
"""


def test_an_attempt_that_begins_and_is_lost_while_the_hub_is_down_counts_as_lost(start_hub, cluster):
    hub = start_hub(POLICY, RWX + NO_SCHEDULER, nodes=[gpu_node("a", A100, 4), gpu_node("b", A100, 4)])
    again, once = submit(hub, "ada", **A, retries=1), submit(hub, "bob", **A)
    gang, never_ran = submit(hub, "cy", **A, retries=1, nodes=2), submit(hub, "di", **A)
    wait_for(lambda: len(job_pods(hub)) == 5)
    hub.kill()
    (hub.folder / "killed").touch()

    nodes = itertools.cycle("ab")
    for pod in (pod for pod in job_pods(hub) if never_ran not in pod["metadata"]["name"]):
        bind(hub, pod, next(nodes))
    wait_for(lambda: [len(runs(hub, cluster, user)) for user in ("ada", "bob", "cy")] == [1, 1, 2])
    hub.core.delete_collection_namespaced_pod(hub.namespace)
    wait_for(lambda: not job_pods(hub))
    hub.start()

    assert [finish(hub, cluster, one)["attempt"] for one in (again, gang, never_ran)] == [2, 2, 1]
    assert ended(hub, once)["cause"] == "removed" and runs(hub, cluster, "bob") == [once]


CULLER = """
import sys
flags = "--timeout=4 --cull-every=1 --cull-users=true --cull-admin-users=false --remove-named-servers=true".split()
command = [sys.executable, "-m", "jupyterhub_idle_culler", *flags]
c.JupyterHub.services.append({"name": "culler", "command": command})
scopes = ["list:users", "read:users", "read:servers", "delete:servers", "admin:users"]
c.JupyterHub.load_roles.append({"name": "culler", "scopes": scopes, "services": ["culler"]})
"""


def test_the_idle_culler_spares_a_user_whose_job_waits_or_runs_even_after_a_restart(start_hub, cluster):
    hub = start_hub(POLICY, RWX, nodes=NODES)

    def until_culled(user):
        wait_for(lambda: hub.api("GET", f"users/{user}").status_code == 404, what=f"{user} to be culled")

    hub.add_user("idle")
    running = submit(hub, "runner", **T)
    has_begun(hub, cluster, running)
    assert hub.spawn("waiter", {"profile": "cpu"}, "named").ready
    waiting = submit(hub, "waiter", **T, server="named")
    hub.kill()
    with sqlite3.connect(hub.folder / "jupyterhub.sqlite") as db:  # the hub was down for a long time
        for table in ("users", "spawners"):
            db.execute(f"UPDATE {table} SET last_activity = '2020-01-01 00:00:00.000000'")
        db.execute("UPDATE users SET created = '2020-01-01 00:00:00.000000' WHERE name = 'idle'")
    # The culler's first passes come before the hub has read its jobs, as they may on a large cluster.
    roles = RbacAuthorizationV1Api(cluster.api_client)
    rules = roles.read_namespaced_role("hub", hub.namespace).rules
    without_jobs = [rule for rule in rules if "jobs" not in rule.resources]
    roles.patch_namespaced_role("hub", hub.namespace, {"rules": without_jobs})
    hub.start(RWX + CULLER)
    until_culled("idle")
    assert hub.api("GET", "users/runner").ok and hub.api("GET", "users/waiter").ok
    roles.patch_namespaced_role("hub", hub.namespace, {"rules": rules})
    hub.add_user("later")
    until_culled("later")
    assert [job(hub, job_id)["state"] for job_id in (running, waiting)] == ["running", "waiting"]
    assert hub.server("waiter", "named")
    finish(hub, cluster, running)
    until_culled("runner")
    has_begun(hub, cluster, waiting)
    cancel_all(hub)


def test_a_home_that_one_node_has_at_a_time(start_hub, cluster):
    hub = start_hub(POLICY, nodes=NODES)
    assert hub.spawn("ida", {"profile": "cpu"}).ready
    hub.stop("ida")
    assert hub.api("PATCH", "users/ida", json={"name": "ada"}).ok  # her home keeps its name
    assert hub.spawn("ada", {"profile": "cpu"}).ready
    assert pod_of(hub, "ada")["spec"]["nodeName"] == "a100"  # where most GPUs are unused
    beside = submit(hub, "ada")
    assert finish(hub, cluster, beside)["node"] == "a100"

    waited = cli(hub, hub.token("ada"), "run", "--wait", "--profile", "t4", "true")
    assert waited.returncode == 1 and "leave out --wait and stop the server" in waited.stderr
    assert len(jobs(hub)) == 1
    elsewhere = submit(hub, "ada", **T)
    message = job(hub, elsewhere)["message"]
    assert (
        message.startswith("Your default server has your home attached to node a100") and "waits" in message
    )
    second = submit(hub, "ada", **A)
    until(hub, second, "running")
    hub.stop("ada")
    wait_for(lambda: f"Your job {second} has your home" in job(hub, elsewhere)["message"], 30)
    finish(hub, cluster, second)
    until(hub, elsewhere, "running")
    assert hub.spawn("ada", {"profile": "cpu"}).ready
    assert pod_of(hub, "ada")["spec"]["nodeName"] == "t4"

    assert hub.spawn("bob", {**A, "gpus": 2}).ready
    assert post(hub, "bob", **A, wait=True, server="").json()["code"] == "wait_never_ends"
    cancel_all(hub)
