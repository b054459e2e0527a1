"""A job that is taken back saves its work and runs again, once, whatever happens during its grace."""

import math
import subprocess
import sys
import time
from datetime import datetime

import pytest

from gpuspawner.model.annotations import job_name
from gpuspawner.sandbox.nodes import T4, gpu_node
from tests.support import wait_for
from tests.support.jobs import (
    RWX,
    clearing_jobs,
    ended,
    finish,
    has_begun,
    home,
    job,
    job_pod,
    job_pods,
    printed,
    runs,
    submit,
    until,
)
from tests.support.queueing import cli, ended_leases, usage
from tests.support.waiting import PATIENCE

NODES = [gpu_node("t4", T4, 1)]
POLICY = {
    "profiles": [{"slug": "t4", "gpu": {"model": "T4"}}],
    "limits": {"groups": {"owners": {"guaranteed": {"T4": 1}}}},
    "preemption": {"over_limit": True, "grace": "5m"},
    "jobs": {"enabled": True},
}
# The first attempt saves until a file appears, and exits with 0. The second exits with 7.
SAVES = """
echo $GPUSPAWNER_ATTEMPT >> ~/runs
[ $GPUSPAWNER_ATTEMPT = 1 ] || { echo resumed; exit 7; }
trap 'echo saving; touch ~/saving; until [ -e ~/may-end ]; do sleep 0.05; done; echo saved; exit 0' TERM
echo training; sleep 600 & wait
"""
WHOLE_LOG = "training\nsaving\nsaved\ngpuspawner: Attempt 2 begins.\nresumed\n"


@pytest.fixture(scope="module")
def shared_hub(start_module_hub):
    hub = start_module_hub(POLICY, RWX, nodes=NODES)
    hub.add_user("owner", ["owners"])
    return hub


hub = pytest.fixture(clearing_jobs)


def take_back(hub, cluster, user, job_id):
    """Returns the owner's job, once the borrower's is saving."""
    wait_for(lambda: printed(hub, job_id) == "training\n")
    owners = submit(hub, "owner")
    wait_for((home(hub, cluster, user) / "saving").exists, what="SIGTERM")
    return owners


def reasons(hub, user):
    return [row["reason"] for row in ended_leases(hub, user)]


def test_a_borrower_saves_waits_again_and_is_followed_through_both_attempts(hub, cluster):
    env = {"JUPYTERHUB_API_URL": f"{hub.url}/hub/api", "JUPYTERHUB_API_TOKEN": hub.token("ada")}
    command = [sys.executable, "-m", "gpuspawner", "run", "--wait", "sh", "-c", SAVES]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            job_id = run.stderr.readline().split()[2]
            assert until(hub, job_id, "running")["borrowed"]
            later, owners = submit(hub, "later", ["true"]), take_back(hub, cluster, "ada", job_id)
            assert job_pod(hub, job_id)["metadata"]["deletionGracePeriodSeconds"] == 300
            assert "from SIGTERM to save its work" in job(hub, job_id)["message"]
            so_far = wait_for(lambda: "saving" in (text := printed(hub, job_id, offset=0)) and text)

            (home(hub, cluster, "ada") / "may-end").touch()
            has_begun(hub, cluster, owners)
            waiting = wait_for(lambda: (found := job(hub, job_id))["place"] and found)
            assert (waiting["attempt"], waiting["state"], waiting["started"]) == (2, "waiting", None)
            assert waiting["message"].startswith("It was taken back because") and not waiting["borrowed"]
            assert printed(hub, job_id) == "training\nsaving\nsaved\n"
            assert hub.api("DELETE", f"gpu/jobs/{later}").json()["started"] is None
            finish(hub, cluster, owners)
            assert (run.wait(PATIENCE), run.stdout.read()) == (7, WHOLE_LOG)
        finally:
            run.kill()
    assert printed(hub, job_id) == so_far + printed(hub, job_id, offset=len(so_far)) == WHOLE_LOG
    assert (home(hub, cluster, "ada") / "gpu-jobs" / f"{job_id}.log").read_text() == WHOLE_LOG
    assert cli(hub, hub.token("ada"), "jobs").stdout.splitlines()[1].split()[2:5] == ["failed", "(7)", "2"]
    wait_for(lambda: reasons(hub, "ada") == ["preempted", "job: failed"])


def test_a_hub_that_is_killed_in_the_grace_and_misses_the_exit_requeues_it_once(hub, cluster):
    job_id = submit(hub, "bob", ["sh", "-c", SAVES], preemptible=True)
    owners = take_back(hub, cluster, "bob", job_id)
    hub.kill()
    hub.start()
    assert "from SIGTERM" in wait_for(lambda: job(hub, job_id))["message"]
    assert job_pod(hub, job_id)["metadata"]["deletionGracePeriodSeconds"] == 300
    hub.kill()
    saved = math.ceil(time.time())  # Kubernetes stamps whole seconds
    wait_for(lambda: time.time() > saved)
    (home(hub, cluster, "bob") / "may-end").touch()
    failed = f"involvedObject.name={job_name(job_id)},reason=BackoffLimitExceeded"
    wait_for(lambda: not job_pod(hub, job_id))
    wait_for(lambda: hub.core.list_namespaced_event(hub.namespace, field_selector=failed).items)
    gone = time.time()
    hub.start()
    finish(hub, cluster, owners)
    found = ended(hub, job_id)
    assert (found["attempt"], found["exit_code"], runs(hub, cluster, "bob")) == (2, 7, ["1", "2"])
    assert printed(hub, job_id).startswith("training\n") and printed(hub, job_id).endswith("resumed\n")
    wait_for(lambda: reasons(hub, "bob") == ["preempted", "job: failed"])
    (first,) = (row for row in usage(hub, by="lease", user="bob") if row["reason"] == "preempted")
    assert saved <= datetime.fromisoformat(first["end"]).timestamp() <= gone


def test_a_cancel_or_a_lost_node_in_the_grace_ends_it_for_good(hub, cluster):
    cancelled = submit(hub, "cy", ["sh", "-c", SAVES])
    owners = take_back(hub, cluster, "cy", cancelled)
    assert hub.api("DELETE", f"gpu/jobs/{cancelled}").json()["state"] == "cancelled"
    assert job_pod(hub, cancelled)["metadata"]["deletionGracePeriodSeconds"] <= 30
    (home(hub, cluster, "cy") / "may-end").touch()
    finish(hub, cluster, owners)

    lost = submit(hub, "di", ["sh", "-c", SAVES])
    take_back(hub, cluster, "di", lost)
    cluster.core.delete_node("t4")
    try:
        assert ended(hub, lost)["cause"] == "node lost"
        wait_for(lambda: not any("deletionTimestamp" in pod["metadata"] for pod in job_pods(hub)))
    finally:
        cluster.set_nodes(NODES)
    assert runs(hub, cluster, "cy") == runs(hub, cluster, "di") == ["1"]


def test_one_that_is_not_to_be_requeued_is_killed_after_its_grace_and_ends(hub, cluster):
    hub.set_policy({**POLICY, "preemption": {"over_limit": True, "grace": "2s"}})
    try:
        job_id = cli(
            hub, hub.token("eve"), "run", "--preemptible", "--no-requeue", "sh", "-c", SAVES
        ).stdout.strip()
        owners = take_back(hub, cluster, "eve", job_id)
        found = ended(hub, job_id)
    finally:
        hub.set_policy(POLICY)
    assert (found["state"], found["cause"], found["exit_code"]) == ("failed", "preempted", None)
    assert (found["preemptible"], found["requeue"], found["attempt"]) == (True, False, 1)
    assert printed(hub, job_id) == printed(hub, job_id, offset=0) == "training\nsaving\n"
    finish(hub, cluster, owners)
    wait_for(lambda: reasons(hub, "eve") == ["preempted"])
