"""Jobs on a real hub, API server, scheduler and Job controller. Their commands run as local processes."""

import json

import nbformat
import pytest

from gpuspawner.sandbox.devices import REJECT_ANNOTATION
from gpuspawner.sandbox.nodes import A100, T4, gpu_node, node
from tests.support import wait_for
from tests.support.homes import give, volumes
from tests.support.jobs import (
    RWX,
    cancel_all,
    ended,
    finish,
    has_begun,
    home,
    job,
    job_pod,
    jobs,
    post,
    printed,
    runs,
    submit,
    until,
    without_usage,
)
from tests.support.manifests import (
    add_claim,
    add_tenant,
    card,
    env_of,
    mounts_of,
    pod_of,
    remove_pod,
    wait_for_card,
)
from tests.support.queueing import cli, join, queue, until_ready, usage

NODES = [gpu_node("t4", T4, 1), gpu_node("a100", A100, 4), node("cpu")]
POLICY = {
    "profiles": [
        {"slug": "cpu", "images": [{"name": "plain:1"}, {"name": "mine:2"}]},
        {"slug": "t4", "gpu": {"model": "T4"}},
        {"slug": "a100", "gpu": {"model": "A100", "counts": [1, 2, 4]}, "max_run_time": "8h"},
        {"slug": "staff", "gpu": {}, "groups": ["staff"]},
        {"slug": "broken", "gpu": {"model": "A100"}, "images": [{"name": "nowhere.invalid/x:1"}]},
    ],
    "limits": {"users": {"big": {"gpus": 4}, "spent": {"gpu_hours": 0}, "thrifty": {"gpu_hours": 0.0003}}},
    "mounts": [{"path": "/home/jovyan/data", "host_path": "/srv/data", "groups": ["vision"]}],
    "jobs": {"enabled": True, "max_queued": 5},
    "stop_grace": "1s",
}
CONFIG = """
c.KubeSpawner.uid = 1234
c.KubeSpawner.profile_list = [{"display_name": "old", "kubespawner_override": {"mem_limit": "4G"}}]
c.KubeSpawner.extra_labels = {"hub.jupyter.org/network-access-hub": "true"}
c.KubeSpawner.extra_containers = [{"name": "helper", "image": "helper"}]
def hook(spawner):
    if spawner.user.name == "banned":
        from tornado.web import HTTPError
        raise HTTPError(403, "Sign the usage agreement first.")
    spawner.environment = {"FOR_A_JOB": str(spawner.job is not None)}
c.Spawner.pre_spawn_hook = hook
def first_pod_has_no_scheduler(spawner, pod):  # so that a tenant is sure to come before the binding
    if spawner.user.name == "unlucky" and not hasattr(spawner, "has_tried"):
        pod.spec.scheduler_name, spawner.has_tried = "nobody", True
    return pod
c.KubeSpawner.modify_pod_hook = first_pod_has_no_scheduler
"""


@pytest.fixture(scope="module")
def shared_hub(start_module_hub, inbox):
    notices = f'c.GPUSpawner.notice_url = "json://127.0.0.1:{inbox[0]}/{{user}}"'
    return start_module_hub(POLICY, RWX + CONFIG + notices, nodes=NODES)


@pytest.fixture
def hub(shared_hub):
    yield shared_hub
    cancel_all(shared_hub)
    for row in queue(shared_hub)["running"]:
        if not row["job"]:
            shared_hub.stop(row["user"], row["server"])
    assert "Traceback" not in shared_hub.log()


def notebook_token(hub, user, options=None):
    assert hub.spawn(user, options or {"profile": "cpu"}).ready
    return env_of(pod_of(hub, user)["spec"]["containers"][0])["JUPYTERHUB_API_TOKEN"]


def test_a_job_gets_what_a_notebook_gets_but_its_token(hub, cluster):
    hub.add_user("ada", ["vision"])
    notebook_token(hub, "ada", {"profile": "cpu", "image": "mine:2"})
    job_id = submit(hub, "ada", profile="a100", memory="3G", cpus=1.5)
    until(hub, job_id, "running")
    pod, server = job_pod(hub, job_id), pod_of(hub, "ada")
    assert pod["metadata"]["ownerReferences"][0]["kind"] == "Job"
    (container,), own = pod["spec"]["containers"], server["spec"]["containers"][0]
    assert container["image"] == "mine:2"
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1", "memory": "3Gi"}
    assert container["resources"]["requests"]["cpu"] == "1500m"
    assert (
        container["securityContext"] == own["securityContext"] and own["securityContext"]["runAsUser"] == 1234
    )
    assert pod["spec"]["securityContext"] == server["spec"]["securityContext"]
    assert pod["spec"]["automountServiceAccountToken"] is False
    assert pod["spec"]["activeDeadlineSeconds"] == 8 * 3600
    assert [(c["name"], c["restartPolicy"]) for c in pod["spec"]["initContainers"]] == [("helper", "Always")]
    for path in ("/home/jovyan", "/home/jovyan/data"):
        assert mounts_of(pod)[path] == mounts_of(server)[path]
    labels = server["metadata"]["labels"].items() - {("hub.jupyter.org/servername", "")}
    assert labels <= pod["metadata"]["labels"].items()  # which network policies select on
    assert not [name for name in env_of(container) if "TOKEN" in name]
    assert (env_of(container)["FOR_A_JOB"], env_of(own)["FOR_A_JOB"]) == ("True", "False")

    hub.stop("ada")
    assert card(hub, "ada", "a100")["free"] == 3
    assert finish(hub, cluster, job_id)["exit_code"] == 0
    assert card(hub, "ada", "a100")["free"] == 4
    assert (home(hub, cluster, "ada") / "gpu-jobs" / f"{job_id}.log").read_text() == f"{job_id}\n"
    (lease,) = wait_for(lambda: [r for r in usage(hub, by="lease", user="ada") if r["reason"]])
    assert lease["reason"] == "job: succeeded"


def test_a_job_is_sized_within_a_profile_of_kubespawners_own(hub):
    assert "at most 4 GB" in post(hub, "old-hand", profile="old", memory="5G").json()["message"]
    job_id = submit(hub, "old-hand", profile="old", memory="1G", cpus=2)
    (container,) = wait_for(lambda: job_pod(hub, job_id))["spec"]["containers"]
    assert container["resources"] == {"limits": {"memory": "1Gi"}, "requests": {"cpu": "2", "memory": "1Gi"}}
    assert env_of(container)["MEM_LIMIT"] == str(2**30)


def test_wait_streams_the_output_and_gives_the_jobs_code_and_arguments_stay_arguments(hub):
    words = ["$(HOME)", "$$", "a b; touch x", "`id`", "--wait", "*", "", "ünï\n"]
    script = "import sys, json; print(json.dumps(sys.argv[1:])); sys.exit(7)"
    result = cli(hub, hub.token("bob"), "run", "--wait", "--", "python", "-c", script, *words)
    assert result.returncode == 7, result.stderr
    assert json.loads(result.stdout) == words
    assert "exited with code 7" in result.stderr
    assert "no server was running to take a snapshot" in result.stderr


def test_a_job_is_charged_to_the_account_that_it_names_and_so_is_the_next(hub):
    hub.add_user("payer", ["alpha", "beta"])
    for flags in (["--account", "beta"], []):
        result = cli(hub, hub.token("payer"), "run", "--wait", *flags, "--", "true")
        assert result.returncode == 0, result.stderr
    assert [(row["group"], row["leases"]) for row in usage(hub, by="group", user="payer")] == [("beta", 2)]
    assert post(hub, "payer", account="staff").json()["code"] == "no_such_account"


def test_each_way_of_ending_reads_differently_and_sends_a_notice(hub, cluster, inbox):
    orders = {
        "failed": {"command": ["no-such-program"]},
        "out of memory": {"command": ["sh", "-c", "kill -9 $$"]},  # as the kernel would
        "time limit": {"time": "1s"},
        "not started": {"profile": "broken"},
        "node lost": {"profile": "t4"},
        "removed": {},
        "budget": {},
    }
    users = {cause: "thrifty" if cause == "budget" else cause.replace(" ", "-") for cause in orders}
    ids = {
        cause: submit(hub, users[cause], **{"profile": "a100", **order}) for cause, order in orders.items()
    }
    assert hub.spawn("node-lost", {"profile": "cpu"}).ready
    has_begun(hub, cluster, ids["removed"])
    hub.core.delete_namespaced_pod(job_pod(hub, ids["removed"])["metadata"]["name"], hub.namespace)
    has_begun(hub, cluster, ids["node lost"])
    cluster.core.delete_node("t4")
    try:
        results = {cause: ended(hub, job_id) for cause, job_id in ids.items()}
    finally:
        cluster.set_nodes(NODES)
    assert {cause: found["cause"] for cause, found in results.items()} == {cause: cause for cause in orders}
    assert results["not started"]["code"] == "image_unavailable"
    assert results["failed"]["exit_code"] == 127
    assert "Cannot run no-such-program" in hub.api("GET", f"gpu/jobs/{ids['failed']}/log").text
    for cause, found in results.items():
        wait_for(lambda c=cause, f=found: any(p == f"/{users[c]}" and f["message"] in t for p, t in inbox[1]))
    wait_for(lambda: not queue(hub)["running"], what="every GPU to be released")
    assert runs(hub, cluster, "removed") == [ids["removed"]]
    assert hub.server("node-lost")["ready"]


def test_a_sweep_drains_in_turn_behind_other_users_and_its_owners_server(hub, cluster):
    sweep = [submit(hub, "cy", profile="t4") for _ in range(6)]
    refused = post(hub, "cy", profile="t4")
    assert refused.json()["code"] == "too_many_jobs"
    assert job(hub, sweep[1])["code"] == "earlier_jobs_first"
    assert card(hub, "di", "t4")["line"] == 0
    other = submit(hub, "di", profile="t4")
    assert job(hub, other)["place"] == 1
    assert join(hub, "cy", {"profile": "a100"})["code"] == "jobs_use_limit"

    finish(hub, cluster, sweep[0])
    until_ready(hub, "cy")
    finish(hub, cluster, other)
    assert job(hub, sweep[1])["code"] == "server_uses_limit"
    assert card(hub, "di", "t4")["free"] == 1
    hub.stop("cy")
    for job_id in sweep[1:3]:
        finish(hub, cluster, job_id)
    assert runs(hub, cluster, "cy")[:3] == sweep[:3]


def test_a_job_that_loses_its_gpu_to_another_tenant_goes_back_in_line_and_runs_once(hub, cluster):
    job_id = submit(hub, "unlucky", profile="t4")
    name = wait_for(lambda: job_pod(hub, job_id))["metadata"]["name"]
    add_tenant(cluster, "thief", "t4", {"nvidia.com/gpu": 1})
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}
    hub.core.patch_namespaced_pod_status(name, hub.namespace, {"status": {"conditions": [condition]}})
    wait_for(lambda: job(hub, job_id)["place"] == 1 and not job_pod(hub, job_id))
    remove_pod(cluster, "tenants", "thief")
    finish(hub, cluster, job_id)
    assert runs(hub, cluster, "unlucky") == [job_id]


def test_a_full_quota_and_a_node_that_turns_pods_away_fail_no_job_of_a_sweep(hub, cluster):
    def reject(message):
        cluster.core.patch_node("t4", {"metadata": {"annotations": {REJECT_ANNOTATION: message}}})

    quota = {"metadata": {"name": "small"}, "spec": {"hard": {"requests.nvidia.com/gpu": "1"}}}
    hub.core.create_namespaced_resource_quota(hub.namespace, quota)
    try:
        wait_for(lambda: hub.core.read_namespaced_resource_quota("small", hub.namespace).status.used)
        assert ended(hub, submit(hub, "big", profile="a100", gpus=2))["code"] == "quota_too_small"
        first = submit(hub, "big", profile="a100")
        until(hub, first, "running")
        sweep = [submit(hub, "big", profile="t4") for _ in range(3)]
        wait_for(lambda: job(hub, sweep[0])["code"] == "quota_in_use")
        reject("the device plugin is restarting")
    finally:
        hub.core.delete_namespaced_resource_quota("small", hub.namespace)
    try:
        wait_for(lambda: any("turned your job away" in (job(hub, x)["message"] or "") for x in sweep))
    finally:
        reject(None)
    for _ in sweep:
        running = wait_for(lambda: next((x for x in sweep if job(hub, x)["state"] == "running"), None))
        finish(hub, cluster, running)
    assert sorted(runs(hub, cluster, "big")) == sorted([first, *sweep])


def test_a_job_that_a_node_turns_away_goes_to_another(hub, cluster):
    cluster.set_nodes(
        [*NODES, gpu_node("broken", T4, 1, annotations={REJECT_ANNOTATION: "it has no driver"})]
    )
    try:
        wait_for_card(hub, "lee", "t4", free=2)
        job_id = submit(hub, "lee", profile="t4")
        assert finish(hub, cluster, job_id)["node"] == "t4"
        assert "broken" in {row["node"] for row in usage(hub, by="lease", user="lee")}
    finally:
        cluster.set_nodes(NODES)


def test_a_sidecar_that_crashes_does_not_end_the_job(hub, cluster):
    job_id = submit(hub, "eve", profile="a100")
    has_begun(hub, cluster, job_id)
    pod = job_pod(hub, job_id)
    (sidecar,) = pod["status"]["initContainerStatuses"]
    state = {"waiting": {"reason": "CrashLoopBackOff"}, "running": None}
    crashed = {"status": {"initContainerStatuses": [{**sidecar, "state": state, "ready": False}]}}
    hub.core.patch_namespaced_pod_status(pod["metadata"]["name"], hub.namespace, crashed)
    assert finish(hub, cluster, job_id)["exit_code"] == 0


def test_a_notebook_runs_into_a_copy_that_is_kept_when_a_cell_fails(hub, cluster):
    assert hub.spawn("fay", {"profile": "cpu"}).ready
    folder = home(hub, cluster, "fay") / "my project"
    folder.mkdir()
    sources = ["import os; print(os.path.basename(os.getcwd()), 6 * 7)", "1 / 0", "print('never')"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    original = b"\xef\xbb\xbf" + nbformat.writes(notebook).replace("\n", "\r\n").encode()
    (folder / "Train.IPYNB").write_bytes(original)
    (folder / "random.py").write_text("raise SystemExit('shadowed')")
    found = ended(hub, submit(hub, "fay", "'my project/Train.IPYNB'"))
    assert (found["cause"], found["notebook"]) == ("failed", f"my project/Train.{found['id']}.ipynb")
    log = hub.api("GET", f"gpu/jobs/{found['id']}/log").text
    assert log.startswith("my project 42\n") and "ZeroDivisionError" in log
    cells = nbformat.read(folder.parent / found["notebook"], 4).cells
    assert [[out.output_type for out in cell.outputs] for cell in cells] == [["stream"], ["error"], []]
    assert (folder / "Train.IPYNB").read_bytes() == original


def test_a_notebooks_token_manages_its_owners_jobs_and_nobody_elses(hub, cluster):
    mine, theirs = notebook_token(hub, "gus"), notebook_token(hub, "<b>hal")
    assert hub.api("GET", "user", mine).json()["scopes"] == [
        "access:servers!server=gus/",
        "read:users:activity!user=gus",
        "read:users:groups!user=gus",
        "read:users:name!user=gus",
        "users:activity!user=gus",
    ]
    job_id = cli(hub, mine, "run", "sh", "-c", "echo secret; sleep 600").stdout.strip()
    wait_for(lambda: hub.api("GET", f"gpu/jobs/{job_id}/log", mine).text == "secret\n")
    routes = [
        ("GET", f"gpu/jobs/{job_id}"),
        ("GET", f"gpu/jobs/{job_id}/log"),
        ("DELETE", f"gpu/jobs/{job_id}"),
    ]
    for token in (theirs, hub.token("<b>hal"), hub.token("gus", ["read:users:activity!user"])):
        assert [hub.api(*route, token).status_code for route in routes] == [404] * 3
        assert hub.api("POST", "gpu/jobs?user=gus", token, json={"command": ["id"]}).status_code == 403
        assert job_id not in hub.api("GET", "gpu/jobs?user=gus", token).text
    for route in [*routes, ("GET", "gpu/jobs"), ("POST", "gpu/jobs")]:
        assert hub.api(*route, "").status_code == 403
    assert hub.spawn("gus", {"profile": "cpu"}, "other").ready
    assert hub.api("POST", "gpu/jobs", mine, json={"command": ["id"], "server": "other"}).status_code == 403
    forged = hub.login("gus").delete(f"{hub.url}/hub/api/gpu/jobs/{job_id}")
    assert forged.status_code == 403 and job(hub, job_id)["state"] == "running"

    assert [found["id"] for found in jobs(hub, mine)] == [job_id]
    assert "echo secret" in cli(hub, mine, "jobs").stdout
    assert "You cancelled it" in cli(hub, mine, "jobs", "cancel", "--all").stdout
    wait_for(lambda: not job_pod(hub, job_id))
    assert without_usage(cli(hub, mine, "jobs", "logs", job_id).stdout) == "secret\n"
    assert "You have no job" in cli(hub, theirs, "jobs", "logs", job_id).stderr


@pytest.mark.parametrize(
    ("user", "fields", "code"),
    [
        ("ivy", {"profile": "a100", "gpus": 2}, "over_limit"),
        ("ivy", {"profile": "staff"}, "profile_restricted"),
        ("ivy", {"after": ["nothing"]}, "no_such_dependency"),
        ("ivy", {"profile": "t4", "signal_before": "1m"}, "signal_needs_time"),
        ("ivy", {"profile": "a100", "signal_before": "8h"}, "signal_too_early"),
        (
            "ivy",
            {"profile": "staff", "command": ["echo", "{n}"], "each": {"n": [1, 2]}},
            "profile_restricted",
        ),
        ("ivy", {"profile": "a100", "time": "9h"}, "job_time_too_long"),
        ("ivy", {"profile": "t4", "memory": "9T"}, "size_over_profile"),
        ("ivy", {"cpus": 9000}, "size_over_profile"),
        ("ivy", {"profile": "t4", "image": "evil:1"}, "no_such_image"),
        ("ivy", {"profile": "t4", "size": "large"}, "no_such_size"),
        ("ivy", {"env": {"NVIDIA_VISIBLE_DEVICES": "all"}}, "job_env_forbidden"),
        ("ivy", {"env": {"WANDB_PROJECT": "x"}}, "job_env_needs_server"),
        ("ivy", {"volumes": []}, "job_unknown_field"),
        ("ivy", {"server": "nowhere"}, "no_such_server"),
        ("spent", {}, "budget_spent"),
        ("banned", {}, "Sign the usage agreement first."),  # a hook's own refusal has no code
    ],
)
def test_what_could_never_run_is_refused_at_once_and_leaves_nothing(hub, user, fields, code):
    before = len(hub.core.list_namespaced_config_map(hub.namespace).items)
    response = post(hub, user, **fields)
    body = response.json()
    assert 400 <= response.status_code < 500 and body.get("code", body["message"]) == code
    assert len(hub.core.list_namespaced_config_map(hub.namespace).items) == before


def test_a_job_has_a_size_and_its_servers_typed_image_only_where_its_profile_allows(hub):
    sizes = [{"name": "small", "cpu": 1, "memory": "1Gi"}, {"name": "large", "cpu": 2, "memory": "4Gi"}]
    typing = {"sizes": sizes, "image_patterns": ["example.org/lab/*"]}
    cpu, t4, a100 = POLICY["profiles"][:3]
    hub.set_policy(POLICY | {"profiles": [cpu | typing, t4, a100 | typing]})

    def container(**fields):
        job_id = submit(hub, "typist", **fields)
        found = wait_for(lambda: job_pod(hub, job_id))["spec"]["containers"][0]
        cancel_all(hub)
        return found["image"], found["resources"]["limits"]["memory"]

    try:
        assert hub.spawn("typist", {"profile": "cpu", "image": "example.org/lab/x:1"}).ready
        assert container(size="large") == ("example.org/lab/x:1", "4Gi")
        assert container(profile="a100", memory="3G") == ("example.org/lab/x:1", "3Gi")
        assert container(profile="t4")[0] != "example.org/lab/x:1"
        refusals = [{"image": "example.org/x:1"}, {"memory": "5G"}, {"size": "small", "memory": "2G"}]
        codes = [post(hub, "typist", profile="a100", **fields).json()["code"] for fields in refusals]
        assert codes == ["image_not_allowed", "size_over_profile", "size_over_profile"]
    finally:
        hub.set_policy(POLICY)


def test_a_job_has_its_owners_gift_or_says_that_another_node_has_it(hub):
    add_claim(hub, "claim-alumna", "alumna")  # which is ReadWriteOnce
    hub.add_user("big")
    assert give(hub, "claim-alumna", "--to", "big").returncode == 0
    first = submit(hub, "big", profile="t4")
    until(hub, first, "running")
    assert "/home/jovyan/from-alumna" in mounts_of(job_pod(hub, first))
    second = submit(hub, "big", ["true"], profile="a100")
    assert ended(hub, second)["state"] == "succeeded"
    assert "are not in ~/from-alumna this time, because another server or job" in printed(hub, second)
    volumes(hub, "take-back", "claim-alumna", "-n", hub.namespace)


def test_deleting_a_user_ends_their_jobs_and_keeps_their_home(hub, cluster):
    running, waiting = submit(hub, "jo"), submit(hub, "jo")
    has_begun(hub, cluster, running)
    folder = home(hub, cluster, "jo")
    assert hub.api("DELETE", "users/jo").ok
    assert [job(hub, job_id)["state"] for job_id in (running, waiting)] == ["cancelled"] * 2
    assert home(hub, cluster, "jo") == folder and running in runs(hub, cluster, "jo")
    assert jobs(hub, hub.token("jo")) == []


def test_jobs_can_be_turned_off_and_ended_ones_are_forgotten(hub, cluster):
    job_id = submit(hub, "kit", ["echo", "kept"])
    ended(hub, job_id)
    hub.set_policy({**POLICY, "jobs": {"enabled": False, "keep": "1s"}})
    try:
        assert post(hub, "kit").json()["code"] == "jobs_off"
        wait_for(lambda: not job(hub, job_id) and not job_pod(hub, job_id))
        assert (home(hub, cluster, "kit") / "gpu-jobs" / f"{job_id}.log").read_text() == "kept\n"
    finally:
        hub.set_policy(POLICY)
