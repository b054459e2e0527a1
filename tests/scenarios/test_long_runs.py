"""Sweeps and long runs through a killed hub, a time limit and a lost node, on homes that one node mounts."""

import re
import sys
from pathlib import Path

import pytest

from gpuspawner.sandbox.nodes import T4, gpu_node, node
from tests.support import wait_for
from tests.support.jobs import (
    HELD,
    clearing_jobs,
    ended,
    finish,
    has_begun,
    home,
    job,
    job_pod,
    printed,
    runs,
    submit,
    until,
)

NODES = [gpu_node("t4", T4, 2), gpu_node("t4-b", T4, 2), node("cpu-a"), node("cpu-b")]
POLICY = {"jobs": {"enabled": True, "max_cpu_jobs": 2}, "limits": {"default": {"gpus": 2}}}
GUIDE = Path(__file__).parents[2] / "docs/guide/jobs/long-runs.md"


@pytest.fixture(scope="module")
def shared_hub(start_module_hub):
    return start_module_hub(POLICY, nodes=NODES)


@pytest.fixture
def hub(shared_hub):
    yield from clearing_jobs(shared_hub)
    assert "unknown prior version" not in shared_hub.log()


def test_a_killed_hub_loses_no_run_and_repeats_none(hub, cluster):
    script = (
        "echo $GPUSPAWNER_JOB >> ~/runs; until [ {n} -lt 12 -o -e ~/$GPUSPAWNER_JOB ]; do sleep 0.1; done"
    )
    sweep = submit(hub, "ada", ["sh", "-c", script], each={"n": list(range(1, 13))}, profile="t4")
    last = submit(hub, "ada", after=[f"{sweep}-1", sweep], profile="cpu")
    on_cpus = [submit(hub, "bob", profile="cpu") for _ in range(3)]
    for job_id in on_cpus[:2]:
        has_begun(hub, cluster, job_id)
    assert len({job_pod(hub, job_id)["spec"]["nodeName"] for job_id in on_cpus[:2]}) == 1  # with their home
    wait_for(lambda: job(hub, sweep)["counts"]["succeeded"])
    hub.set_policy({**POLICY, "jobs": {**POLICY["jobs"], "keep": "1s"}})
    try:
        hub.kill()  # with its runs at every stage
        hub.start()
        has_begun(hub, cluster, f"{sweep}-12")
        selector = f"gpuspawner/job in ({sweep}-1, {sweep}-2)"
        wait_for(
            lambda: not hub.core.list_namespaced_config_map(hub.namespace, label_selector=selector).items
        )
        wait_for(lambda: job(hub, sweep)["counts"]["succeeded"] == 11)
    finally:
        hub.set_policy(POLICY)
    hub.kill()
    (home(hub, cluster, "ada") / f"{sweep}-12").touch()
    hub.start()
    finish(hub, cluster, last)
    assert [run["exit_code"] for run in job(hub, sweep)["runs"]] == [0] * 12
    assert sorted(runs(hub, cluster, "ada")) == sorted([last, *(f"{sweep}-{n}" for n in range(1, 13))])
    assert job(hub, on_cpus[2])["code"] == "cpu_jobs_limit"
    finish(hub, cluster, on_cpus[0])
    has_begun(hub, cluster, on_cpus[2])


def test_the_signal_comes_while_the_hub_is_down_and_is_no_success(hub, cluster):
    script = """
    [ $GPUSPAWNER_ATTEMPT = 1 ] || { echo resumed; exit; }
    trap 'echo saved; exit 0' TERM; echo $GPUSPAWNER_JOB >> ~/runs; sleep 600 & wait
    """
    times = {"profile": "t4", "time": "63s", "signal_before": "1m"}
    again, once = (submit(hub, "cy", ["sh", "-c", script], retries=n, **times) for n in (1, 0))
    wait_for(lambda: all(job(hub, job_id)["started"] for job_id in (again, once)))
    hub.kill()
    wait_for(lambda: all(job_pod(hub, job_id)["status"]["phase"] == "Failed" for job_id in (again, once)))
    hub.start()
    assert (ended(hub, again)["cause"], job(hub, again)["attempt"]) == ("succeeded", 2)
    assert printed(hub, again) == "saved\ngpuspawner: Attempt 2 begins.\nresumed\n"
    assert ended(hub, once)["cause"] == "time limit" and "3 seconds" in job(hub, once)["message"]


def test_the_guides_pytorch_program_resumes_where_it_saved(hub, cluster):
    program = re.search(r"## Checkpoints in PyTorch.*?```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    # The first attempt would never end, and the second has no more to do than it finds.
    script = 'exec "$0" -c "$1" $((GPUSPAWNER_ATTEMPT == 1 ? 1000000000 : 1))'
    times = {"time": "1h", "signal_before": "5m", "retries": 1}
    job_id = submit(hub, "di", ["sh", "-c", script, sys.executable, program], profile="t4", **times)
    wait_for(lambda: "Starting at step 0" in printed(hub, job_id), 90)
    name = job_pod(hub, job_id)["metadata"]["name"]
    hub.core.create_namespaced_pod_eviction(name, hub.namespace, {"metadata": {"name": name}})
    assert wait_for(lambda: job(hub, job_id)["cause"], 90) == "succeeded"
    output = (home(hub, cluster, "di") / "gpu-jobs" / f"{job_id}.log").read_text()
    steps = re.findall(r"(\w+) at step (\d+)", output)
    saved = steps[1][1]
    assert steps == [("Starting", "0"), ("Saved", saved), ("Starting", saved), ("Finished", saved)]


def test_a_job_on_a_silent_node_is_retried_only_once_that_node_is_known_to_be_off(hub, cluster):
    job_id = submit(hub, "eve", profile="t4", retries=1)
    has_begun(hub, cluster, job_id)
    sweep = submit(hub, "eve", [*HELD, "{n}"], profile="t4", each={"n": [1]})  # beside it, with their home
    alone = submit(hub, "eve", profile="cpu")
    for one in (f"{sweep}-1", alone):
        has_begun(hub, cluster, one)
    pods = [job_pod(hub, one) for one in (job_id, f"{sweep}-1", alone)]
    silent = pods[0]["spec"]["nodeName"]

    def until_it_says_why():
        wait_for(lambda: f"{silent} does not answer" in (job(hub, job_id).get("message") or ""))

    try:
        hub.core.patch_node_status(
            silent, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        )
        for pod in pods:
            hub.core.delete_namespaced_pod(pod["metadata"]["name"], hub.namespace, grace_period_seconds=0)
        until_it_says_why()
        assert [ended(hub, one)["state"] for one in (sweep, alone)] == ["failed"] * 2
        assert hub.api("POST", f"gpu/jobs/{sweep}/retry").json()["code"] == "job_node_silent"
        hub.kill()
        hub.start()
        until_it_says_why()
        assert (job(hub, job_id)["attempt"], job_pod(hub, job_id)) == (1, None)
        assert (job(hub, sweep)["code"], job_pod(hub, f"{sweep}-1")) == ("job_node_silent", None)
        assert hub.api("POST", f"gpu/jobs/{alone}/retry").json()["code"] == "job_node_silent"
        hub.core.delete_node(silent)
        assert [until(hub, one, "running")["attempt"] for one in (job_id, f"{sweep}-1")] == [2, 2]
        finish(hub, cluster, job_id)
    finally:
        cluster.set_nodes(NODES)
