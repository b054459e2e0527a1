"""Jobs on several nodes, with the real Job controller: all of their pods start, stop and come back together."""

import pytest
from kubernetes.client import NetworkingV1Api, RbacAuthorizationV1Api

from gpuspawner.sandbox.devices import REJECT_ANNOTATION
from gpuspawner.sandbox.nodes import T4, gpu_node
from tests.support import wait_for
from tests.support.jobs import (
    RWX,
    clearing_jobs,
    ended,
    home,
    job,
    job_pods,
    post,
    runs,
    submit,
    until,
)
from tests.support.manifests import add_tenant, bind, remove_pod
from tests.support.queueing import cli, ended_leases

NODES = [gpu_node("left", T4, 2), gpu_node("right", T4, 2)]
POLICY = {
    "profiles": [{"slug": "t4", "gpu": {"model": "T4", "counts": [1, 2]}}],
    "limits": {"default": {"gpus": 4}},
    "preemption": {"over_limit": True, "grace": "5m"},
    "jobs": {"enabled": True},
}
CONFIG = """
def hook(spawner):
    if spawner.user.name == "single":
        spawner.storage_access_modes = ["ReadWriteOnce"]
c.Spawner.pre_spawn_hook = hook
def first_pods_have_no_scheduler(spawner, pod):  # so that a tenant is sure to come between two bindings
    if spawner.user.name == "unlucky" and not hasattr(spawner, "has_tried"):
        pod.spec.scheduler_name, spawner.has_tried = "nobody", True
    return pod
c.KubeSpawner.modify_pod_hook = first_pods_have_no_scheduler
"""
# Notes its attempt and rank, and exits with the code that is put in a file for its rank.
HELD = """
echo $GPUSPAWNER_ATTEMPT.$PET_NODE_RANK >> ~/runs
echo "rank $PET_NODE_RANK of $PET_NNODES with $PET_NPROC_PER_NODE"
until [ -s ~/exit$PET_NODE_RANK ]; do sleep 0.05; done
exit $(cat ~/exit$PET_NODE_RANK)
"""


@pytest.fixture(scope="module")
def shared_hub(start_module_hub):
    return start_module_hub(POLICY, RWX + CONFIG, nodes=NODES)


hub = pytest.fixture(clearing_jobs)


def gang(hub, user, script=HELD, **fields):
    return submit(hub, user, ["sh", "-c", script], **{"nodes": 2, "gpus": 2, **fields})


def pods(hub, job_id):
    found = [pod for pod in job_pods(hub) if pod["metadata"]["labels"]["gpuspawner/job"] == job_id]
    return sorted(found, key=lambda pod: pod["spec"]["hostname"])


def live(hub, job_id):
    return [pod for pod in pods(hub, job_id) if pod["status"]["phase"] in ("Pending", "Running")]


def have_run(hub, cluster, user, *starts):
    wait_for(lambda: job_pods(hub) and sorted(runs(hub, cluster, user)) == list(starts), what=f"{starts}")


def begun(hub, cluster, user, script=HELD, **fields):
    job_id = gang(hub, user, script, **fields)
    until(hub, job_id, "running")
    have_run(hub, cluster, user, "1.0", "1.1")
    return job_id


def let_exit(hub, cluster, user, **codes):
    for name, code in codes.items():
        (home(hub, cluster, user) / name).write_text(str(code))


def network(hub, cluster, job_id):
    own = {"label_selector": f"gpuspawner/job={job_id}"}
    policies = NetworkingV1Api(cluster.api_client).list_namespaced_network_policy(hub.namespace, **own)
    return [*hub.core.list_namespaced_service(hub.namespace, **own).items, *policies.items]


def log(hub, job_id, **params):
    return hub.api("GET", f"gpu/jobs/{job_id}/log", params=params).text


def leases(hub, user):
    return sorted((row["node"], row["reason"]) for row in ended_leases(hub, user))


def test_it_succeeds_only_when_all_have_and_each_has_its_log_and_its_lease(hub, cluster):
    job_id = begun(hub, cluster, "ada")
    assert job(hub, job_id)["node_names"] == [pod["spec"]["nodeName"] for pod in pods(hub, job_id)]
    service, policy = network(hub, cluster, job_id)
    assert service.spec.cluster_ip == "None"
    assert policy.spec.policy_types == ["Ingress"]  # or it would be the first to limit their egress
    let_exit(hub, cluster, "ada", exit0=0)
    wait_for(lambda: len(live(hub, job_id)) == 1)
    assert job(hub, job_id)["state"] == "running"
    let_exit(hub, cluster, "ada", exit1=0)
    until(hub, job_id, "succeeded")
    for rank, name in enumerate([f"{job_id}.log", f"{job_id}.rank1.log"]):
        assert f"rank {rank} of 2 with 2\n" in (home(hub, cluster, "ada") / "gpu-jobs" / name).read_text()
        assert log(hub, job_id, rank=rank).startswith(f"rank {rank} of 2 with 2\n")
    assert "from 0 to 1" in log(hub, job_id, rank=2)
    wait_for(lambda: leases(hub, "ada") == [("left", "job: succeeded"), ("right", "job: succeeded")])


def test_one_failure_stops_all_while_the_hub_is_down_and_its_error_is_shown(hub, cluster):
    job_id = begun(hub, cluster, "bob", retries=1)
    hub.kill()
    let_exit(hub, cluster, "bob", exit1=3)
    wait_for(lambda: not live(hub, job_id), what="the Job controller to stop the other")
    hub.start()
    found = ended(hub, job_id)
    assert (found["cause"], found["exit_code"], found["failed_rank"]) == ("failed", 3, 1)
    assert f"{job_id}.rank1.log" in found["message"]
    assert "Rank 1 failed first. Its output ends:\nrank 1 of 2" in log(hub, job_id)
    shown = cli(hub, hub.token("bob"), "jobs", "logs", job_id)
    assert "rank 1 of 2" in shown.stdout and "Rank 1 failed first" in shown.stderr


def test_no_command_starts_if_a_tenant_takes_one_of_its_nodes(hub, cluster):
    job_id = gang(hub, "unlucky")
    wait_for(lambda: len(pods(hub, job_id)) == 2)
    bind(hub, pods(hub, job_id)[0], "left")
    second = pods(hub, job_id)[1]["metadata"]["name"]
    wait_for(lambda: pods(hub, job_id)[0]["status"]["phase"] == "Running")
    assert job(hub, job_id)["state"] == "starting"
    add_tenant(cluster, "thief", "right", {"nvidia.com/gpu": 1})
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}
    hub.core.patch_namespaced_pod_status(second, hub.namespace, {"status": {"conditions": [condition]}})
    wait_for(lambda: job(hub, job_id)["place"] == 1)
    wait_for(lambda: not (pods(hub, job_id) or network(hub, cluster, job_id)))
    assert runs(hub, cluster, "unlucky") == []

    def reject(message):
        cluster.core.patch_node("right", {"metadata": {"annotations": {REJECT_ANNOTATION: message}}})

    reject("the device plugin is restarting")
    remove_pod(cluster, "tenants", "thief")
    wait_for(lambda: "turned your job away" in (job(hub, job_id)["message"] or ""))
    assert runs(hub, cluster, "unlucky") == []
    reject(None)
    have_run(hub, cluster, "unlucky", "1.0", "1.1")


def test_all_are_taken_back_with_their_whole_grace_and_come_back_after_the_last_has_saved(hub, cluster):
    saves = "trap 'until [ -e ~/saved$PET_NODE_RANK ]; do sleep 0.05; done; exit 1' TERM\n" + HELD
    job_id = begun(hub, cluster, "cy", saves, preemptible=True)
    owners = submit(hub, "di")
    wait_for(
        lambda: [p["metadata"].get("deletionGracePeriodSeconds") for p in pods(hub, job_id)] == [300] * 2
    )
    let_exit(hub, cluster, "cy", saved0=1)
    wait_for(lambda: len(pods(hub, job_id)) == 1)
    hub.restart()
    assert wait_for(lambda: job(hub, job_id))["attempt"] == 1
    let_exit(hub, cluster, "cy", saved1=1)
    until(hub, owners, "running")
    assert until(hub, job_id, "waiting")["attempt"] == 2
    wait_for(lambda: leases(hub, "cy") == [("left", "preempted"), ("right", "preempted")])
    hub.api("DELETE", f"gpu/jobs/{owners}")
    have_run(hub, cluster, "cy", "1.0", "1.1", "2.0", "2.1")
    hub.api("DELETE", f"gpu/jobs/{job_id}")
    wait_for(lambda: not (pods(hub, job_id) or network(hub, cluster, job_id)), what="nothing to be left")


def evict(hub, pod):
    name = pod["metadata"]["name"]
    hub.core.create_namespaced_pod_eviction(name, hub.namespace, {"metadata": {"name": name}})


def test_the_eviction_of_one_pod_stops_all_and_a_retry_waits_for_the_last(hub, cluster):
    saves = "[ $PET_NODE_RANK = 1 ] || trap 'until [ -e ~/saved ]; do sleep 0.05; done; exit 1' TERM\n" + HELD
    job_id = begun(hub, cluster, "eve", saves, retries=1)
    evict(hub, pods(hub, job_id)[1])
    until(hub, job_id, "waiting")
    wait_for(lambda: ["deletionTimestamp" in pod["metadata"] for pod in pods(hub, job_id)] == [True])
    assert job(hub, job_id)["attempt"] == 1
    let_exit(hub, cluster, "eve", saved=1)
    have_run(hub, cluster, "eve", "1.0", "1.1", "2.0", "2.1")
    evict(hub, pods(hub, job_id)[1])
    assert "evicted" in ended(hub, job_id)["message"]
    wait_for(lambda: not live(hub, job_id))


@pytest.mark.parametrize(
    ("user", "fields", "words"),
    [
        ("fay", {"nodes": 3}, "needs 3 running nodes with 1 T4 16 GB GPU each, and only 2 have that"),
        ("fay", {"nodes": 3, "gpus": 2}, "needs 6 GPUs but your limit is 4"),
        ("fay", {"nodes": 0}, "from 1 to 128"),
        ("fay", {"nodes": 2, "command": ["a.ipynb"]}, "A notebook runs on one node"),
        ("single", {"nodes": 2}, "Your home can be mounted on only one node at a time"),
    ],
)
def test_what_could_never_run_is_refused_at_once(hub, user, fields, words):
    assert words in post(hub, user, **fields).json()["message"]


def test_a_hub_without_the_rights_says_so_and_still_runs_other_jobs(hub, cluster):
    rbac = RbacAuthorizationV1Api(cluster.api_client)
    role = rbac.read_namespaced_role("hub", hub.namespace)
    role.rules = [rule for rule in role.rules if rule.resources != ["networkpolicies"]]
    rbac.replace_namespaced_role("hub", hub.namespace, role)
    wait_for(lambda: "may not make the Service and the NetworkPolicy" in post(hub, "gus", nodes=3).text)
    until(hub, submit(hub, "gus", ["true"]), "succeeded")
