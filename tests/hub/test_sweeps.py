"""Sweeps, dependencies, retries and jobs without GPUs, on a real hub."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuspawner.model.jobs.blocking import WINDOW
from gpuspawner.sandbox.nodes import A100, T4, gpu_node, node
from tests.support import wait_for
from tests.support.jobs import (
    HELD,
    RWX,
    clearing_jobs,
    ended,
    finish,
    has_begun,
    home,
    job,
    job_pod,
    jobs,
    post,
    runs,
    submit,
    until,
)
from tests.support.queueing import cli, queue, usage

NODES = [gpu_node("t4", T4, 2), gpu_node("a100", A100, 2), node("cpu")]
POLICY = {
    "profiles": [{"slug": "cpu"}, {"slug": "any", "gpu": {}}, {"slug": "t4", "gpu": {"model": "T4"}}],
    "limits": {"users": {"big": {"gpus": 4}}},
    "jobs": {"enabled": True, "max_cpu_jobs": 1},
}
# Fails if its first argument is "bad", until the home has a file that says otherwise.
PICKY = ["sh", "-c", 'echo $GPUSPAWNER_JOB >> ~/runs; echo "$1"; [ "$1" != bad -o -e ~/fixed ]', "sh"]


@pytest.fixture(scope="module")
def shared_hub(start_module_hub, inbox):
    notices = f'c.GPUSpawner.notice_url = "json://127.0.0.1:{inbox[0]}/{{user}}"'
    return start_module_hub(POLICY, RWX + notices, nodes=NODES)


hub = pytest.fixture(clearing_jobs)


def retry(hub, job_id, user):
    return hub.api("POST", f"gpu/jobs/{job_id}/retry", hub.token(user))


def states(hub, sweep):
    return [run["state"] for run in job(hub, sweep)["runs"]]


def test_a_pipeline_ends_at_a_failed_run_and_goes_on_after_a_retry(hub, cluster, inbox):
    odd = "a b; touch ~/x {word}"
    sweep = submit(hub, "ada", [*PICKY, "{word}"], name="lr", each={"word": [odd, "bad"]}, max_running=1)
    second = submit(hub, "ada", [*PICKY, "second"], name="next", after=["lr"], profile="cpu")
    third = submit(hub, "ada", [*PICKY, "third"], after=["next"])
    anyway = submit(hub, "ada", [*PICKY, "anyway"], after_any=[second], profile="cpu")
    assert ended(hub, sweep)["counts"].items() >= {"succeeded": 1, "failed": 1, "waiting": 0}.items()
    assert f"after lr ({sweep}), which did not succeed" in ended(hub, second)["message"]
    assert f"after next ({second})" in ended(hub, third)["message"]
    assert ended(hub, anyway)["state"] == "succeeded"
    assert [row["id"] for row in jobs(hub, hub.token("ada"))] == [sweep, second, third, anyway]
    assert [run["values"] for run in job(hub, sweep)["runs"]] == [{"word": odd}, {"word": "bad"}]
    assert hub.api("GET", f"gpu/jobs/{sweep}-1/log").text == f"{odd}\n"
    wait_for(lambda: any(f"Your sweep lr ({sweep}): failed" in text for _, text in inbox[1]))
    assert not any(f"{sweep}-2" in text for _, text in inbox[1])

    (home(hub, cluster, "ada") / "fixed").touch()
    assert retry(hub, "next", "ada").json()["code"] == "dependency_failed"
    assert [retry(hub, name, "ada").status_code for name in ("lr", "next")] == [201, 201]
    assert (ended(hub, second)["state"], states(hub, sweep)) == ("succeeded", ["succeeded"] * 2)
    assert runs(hub, cluster, "ada") == [f"{sweep}-1", f"{sweep}-2", anyway, f"{sweep}-2", second]
    assert retry(hub, "lr", "ada").json()["code"] == "nothing_to_retry"
    history = [f"{sweep}-1", f"{sweep}-2", f"{sweep}-2"]
    wait_for(lambda: [row["job"] for row in usage(hub, by="lease", user="ada")] == history)

    hub.add_user("bob")
    assert post(hub, "bob", after=[sweep]).json()["code"] == "no_such_dependency"
    assert retry(hub, third, "bob").status_code == 404
    assert hub.api("GET", "gpu/jobs/lr", hub.token("bob"), params={"user": "ada"}).status_code == 404


def test_a_large_sweep_has_few_jobs_stays_on_one_type_and_is_cancelled_whole(hub, cluster):
    order = {"each": {"n": list(range(1000))}, "profile": "any", "request_id": "click"}
    hub.add_user("big")
    with ThreadPoolExecutor() as pool:
        (sweep,) = set(pool.map(lambda _: submit(hub, "big", [*HELD, "{n}"], **order), range(2)))
    blocked = submit(hub, "big", after=[sweep])
    wait_for(lambda: job(hub, sweep)["counts"]["running"] == 2 and len(queue(hub)["waiting"]) == WINDOW)
    assert len({run["gpu_type"] for run in job(hub, sweep)["runs"] if run["state"] == "running"}) == 1
    records = cluster.core.list_namespaced_config_map(hub.namespace, label_selector="gpuspawner/job").items
    assert sum(sweep in one.metadata.name for one in records) == 2 + WINDOW
    row = job(hub, blocked)
    assert (row["state"], row["place"], row["code"]) == ("waiting", None, "waits_for_jobs")

    assert hub.api("DELETE", f"gpu/jobs/{sweep}-500").json()["state"] == "cancelled"
    assert hub.api("DELETE", f"gpu/jobs/{sweep}").json()["counts"]["cancelled"] == 1000
    some = hub.api("GET", f"gpu/jobs/{sweep}?state=cancelled&offset=997&limit=2").json()["runs"]
    assert [run["id"] for run in some] == [f"{sweep}-998", f"{sweep}-999"]
    assert hub.api("GET", f"gpu/jobs/{sweep}?state=running").json()["runs"] == []
    assert {hub.api("GET", f"gpu/jobs/{sweep}?{bad}").status_code for bad in ("state=x", "limit=-1")} == {400}
    assert "which was cancelled" in ended(hub, blocked)["message"]
    assert retry(hub, f"{sweep}-700", "big").status_code == 201
    finish(hub, cluster, f"{sweep}-700")
    assert ended(hub, sweep)["counts"]["cancelled"] == 999


def test_a_job_waits_for_one_that_is_still_saving_and_again_when_both_are_retried(hub, cluster):
    saves = "trap 'until [ -e ~/saved ]; do sleep 0.1; done; exit' TERM; " + HELD[2]
    first = submit(hub, "flo", ["sh", "-c", saves], profile="t4")
    second = submit(hub, "flo", ["false"], after_any=[first], profile="cpu")
    has_begun(hub, cluster, first)
    assert hub.api("DELETE", f"gpu/jobs/{first}").json()["state"] == "cancelled"
    assert job(hub, second)["code"] == "waits_for_jobs"
    (home(hub, cluster, "flo") / "saved").touch()
    assert ended(hub, second)["cause"] == "failed"
    assert [retry(hub, job_id, "flo").status_code for job_id in (first, second)] == [201, 201]
    wait_for(lambda: job(hub, second)["code"] == "waits_for_jobs")


def test_a_sweep_outlasts_a_lost_answer_and_a_full_quota_and_can_be_cancelled_meanwhile(hub, cluster):
    first = submit(hub, "gil", profile="cpu")
    sweep, other = (submit(hub, "gil", ["true", "{n}"], each={"n": [1, 2]}, after=[first]) for _ in range(2))
    name = f"gpujob-{sweep}-run1"  # as if the hub had made it, and not heard back
    hub.core.create_namespaced_config_map(hub.namespace, {"metadata": {"name": name}})
    hard = {"count/configmaps": "1"}
    hub.core.create_namespaced_resource_quota(
        hub.namespace, {"metadata": {"name": "few"}, "spec": {"hard": hard}}
    )
    try:
        wait_for(lambda: hub.core.read_namespaced_resource_quota("few", hub.namespace).status.used)
        finish(hub, cluster, first)
        assert ended(hub, f"{sweep}-1")["state"] == "succeeded"
        wait_for(lambda: job(hub, sweep)["code"] == job(hub, other)["code"] == "quota_in_use")
        assert hub.api("DELETE", f"gpu/jobs/{other}").json()["state"] == "cancelled"
    finally:
        hub.core.delete_namespaced_resource_quota("few", hub.namespace)
    assert ended(hub, sweep)["state"] == "succeeded"


def test_jobs_without_gpus_wait_behind_their_own_limit(hub, cluster):
    first, second = (submit(hub, "cy", profile="cpu") for _ in range(2))
    has_begun(hub, cluster, first)
    assert "nvidia.com/gpu" not in str(job_pod(hub, first)["spec"]["containers"][0]["resources"])
    assert (job(hub, second)["code"], job(hub, second)["place"]) == ("cpu_jobs_limit", None)
    finish(hub, cluster, first)
    finish(hub, cluster, second)


def test_an_evicted_job_is_retried_until_it_has_no_retries_left(hub, cluster):
    def evict():
        name = job_pod(hub, job_id)["metadata"]["name"]
        cluster.core.create_namespaced_pod_eviction(name, hub.namespace, {"metadata": {"name": name}})

    job_id = submit(hub, "di", profile="t4", retries=1)
    has_begun(hub, cluster, job_id)
    evict()
    wait_for(lambda: runs(hub, cluster, "di") == [job_id] * 2)
    assert until(hub, job_id, "running")["attempt"] == 2
    evict()
    assert (ended(hub, job_id)["cause"], job(hub, job_id)["attempt"]) == ("removed", 2)


def test_the_command_runs_lists_and_retries_a_sweep_by_its_name(hub, cluster):
    token = hub.token("typist")
    ran = cli(
        hub, token, "run", "--wait", "--name", "words", "--each", "word=good,bad", "--", *PICKY, "{word}"
    )
    assert ran.returncode == 1 and "2 runs, each for 1 x" in ran.stderr
    assert ran.stdout.splitlines()[1::2] == ["good", "bad"]
    assert cli(hub, token, "jobs").stdout.count("1 succeeded, 1 failed") == 1
    rows = [line.split()[1:3] for line in cli(hub, token, "jobs", "words").stdout.splitlines()[-2:]]
    assert rows == [["good", "succeeded"], ["bad", "failed"]]
    (home(hub, cluster, "typist") / "fixed").touch()
    assert cli(hub, token, "jobs", "retry", "words").returncode == 0
    waited = cli(hub, token, "jobs", "wait", "words")
    assert waited.returncode == 0 and "has ended: 2 succeeded." in waited.stderr
