"""Pausing, resuming and switching through the hub's API, with real JupyterLab servers and kernels."""

from datetime import datetime

import pytest

from gpuspawner.sandbox.agent import PULL_ERROR_ANNOTATION, REAL_SERVER_ANNOTATION
from gpuspawner.sandbox.nodes import A100, T4, gpu_node
from tests.support import wait_for
from tests.support.kernels import Notebook
from tests.support.manifests import pod_of
from tests.support.queueing import backdate, entry, join, line, queue, until_ready, usage

T4_GPU, A100_GPU = {"profile": "t4"}, {"profile": "a100"}
POLICY = {
    "profiles": [
        {"slug": "t4", "gpu": {"model": "T4"}},
        {"slug": "a100", "gpu": {"model": "A100", "counts": [1, 2]}, "max_run_time": "1h"},
    ],
    "stop_grace": "8s",
}
# Only ada's servers are real.
CONFIG = f"""
def real_for_ada(spawner):
    if spawner.user.name == "ada":
        spawner.extra_annotations = {{{REAL_SERVER_ANNOTATION!r}: "yes"}}
c.Spawner.pre_spawn_hook = real_for_ada
"""
UNTIL_GO = "import os, time\nprint('began', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.05)\nos.remove('go')"


@pytest.fixture(scope="module")
def hub(start_module_hub):
    hub = start_module_hub(POLICY, CONFIG, nodes=[gpu_node("t4", T4, 1), gpu_node("a100", A100, 1)])
    hub.ada = hub.token("ada")
    assert hub.spawn("ada", T4_GPU).ready
    return hub


@pytest.fixture
def notebook(hub):
    return Notebook(f"{hub.url}/user/ada", hub.ada)


def ask(hub, method, route, token=None, **body):
    return hub.api(method, f"gpu/{route}?user=ada", token or hub.ada, json=body or None)


def standing(hub):
    return ask(hub, "GET", "pause").json()


def resume(hub, **body):
    assert ask(hub, "POST", "resume", **body).status_code == 202
    until_ready(hub, "ada")


def until_paused(hub):
    return wait_for(lambda: (now := standing(hub))["state"] == "paused" and now)


def endings(hub):
    return [row["reason"] for row in usage(hub, by="lease", user="ada") or () if row["reason"]]


def test_bad_requests_and_strangers_change_nothing(hub):
    bob = hub.token("bob")
    for method, route in [("POST", "pause"), ("GET", "pause"), ("POST", "resume"), ("POST", "switch")]:
        assert ask(hub, method, route, bob).status_code == 403
    refusals = {
        "bad_flag": ask(hub, "POST", "pause", force="yes"),
        "unknown_flag": ask(hub, "POST", "pause", forse=True),
        "pause_not_object": hub.api("POST", "gpu/pause", hub.ada, json=[1]),
        "pause_too_large": ask(hub, "POST", "switch", profile="x" * 20_000),
        "no_such_server": hub.api("POST", "gpu/pause?server=other", hub.ada),
        "pause_not_running": hub.api("POST", "gpu/pause", bob),
        "not_paused": hub.api("POST", "gpu/resume", bob),
        "switch_needs_options": ask(hub, "POST", "switch"),
        "no_such_profile": ask(hub, "POST", "switch", profile="h100"),
        "no_such_image": ask(hub, "POST", "switch", profile="a100", image="example.org/mine:1"),
        "over_limit": ask(hub, "POST", "switch", profile="a100", gpus=2),
        "no_switch": ask(hub, "DELETE", "switch"),
    }
    assert [response.json()["code"] for response in refusals.values()] == list(refusals)
    late = hub.api("POST", "gpu/pause?id=an-earlier-lease&force=true", hub.ada)
    assert late.status_code == 409 and "already stopped" in late.json()["message"]
    assert (standing(hub)["state"], queue(hub)["length"]) == ("running", 0)


def test_a_pause_asks_first_and_a_resume_brings_back_the_rest(hub, notebook):
    notebook.run("answer = [42]; rows = (n for n in range(3))")
    kernel = notebook.kernel()
    for refused in (ask(hub, "POST", "pause"), ask(hub, "POST", "switch", **A100_GPU)):
        assert (refused.status_code, refused.json()["names"]) == (409, ["rows"])
    assert notebook.run("print(next(rows))") == "0"

    assert ask(hub, "POST", "pause", force=True).ok
    assert "rows" in until_paused(hub)["paused"]["message"] and not pod_of(hub, "ada")
    wait_for(lambda: endings(hub) == ["paused"])

    # Someone else has the GPU meanwhile, and a resume that is given up leaves the state alone.
    assert hub.spawn("bob", T4_GPU).ready
    assert ask(hub, "POST", "resume").status_code == 202
    wait_for(lambda: (standing(hub)["waiting"] or {}).get("place") == 1)
    assert ask(hub, "DELETE", "resume").ok
    assert until_paused(hub)["problem"] is None
    hub.stop("bob")

    # A hub that is killed now finds a running server that is marked as paused, and must not stop it.
    assert ask(hub, "POST", "resume").status_code == 202
    pod = wait_for(lambda: (pod := pod_of(hub, "ada")) and pod["status"].get("podIP") and pod)
    assert ask(hub, "POST", "resume", fresh=True).json()["code"] == "too_late_for_fresh"
    hub.kill()
    hub.start()
    wait_for(lambda: (now := standing(hub))["state"] == "running" and now["paused"] is None)
    assert pod_of(hub, "ada")["metadata"]["uid"] == pod["metadata"]["uid"] and notebook.kernel() == kernel
    assert (notebook.run("print(answer)"), notebook.run("rows")) == ("[42]", "NameError")


def test_a_switch_waits_for_a_busy_kernel_only_so_long(hub, notebook):
    hub.set_policy(POLICY | {"pause": {"busy_wait": "2s"}})
    pod = pod_of(hub, "ada")["metadata"]["uid"]
    notebook.run(UNTIL_GO, until="began")
    assert ask(hub, "POST", "switch", **A100_GPU).status_code == 202
    assert hub.spawn("bob", A100_GPU).ready
    assert (standing(hub)["problem"]["code"], standing(hub)["switch"]) == ("still_busy", None)
    notebook.api("PUT", "contents/go", json={"type": "file", "format": "text", "content": ""})
    assert notebook.run("print(answer)") == "[42]" and pod_of(hub, "ada")["metadata"]["uid"] == pod
    hub.set_policy(POLICY)


def test_a_switch_from_a_running_cell_names_its_losses_while_it_is_still_in_line(hub, notebook):
    notebook.run(f"rows = (n for n in range(3))\n{UNTIL_GO}", until="began")
    assert ask(hub, "POST", "switch", **A100_GPU).json()["switch"]["losses"] == []
    notebook.api("PUT", "contents/go", json={"type": "file", "format": "text", "content": ""})
    [loss] = wait_for(lambda: standing(hub)["switch"]["losses"])
    assert (loss["name"], standing(hub)["switch"]["phase"]) == ("rows", "waiting")
    assert ask(hub, "POST", "switch", **A100_GPU, force=True).json()["switch"]["losses"] == []
    assert ask(hub, "DELETE", "switch").ok
    notebook.run("del rows")


def test_a_switch_keeps_its_place_through_a_kill_and_its_grant_through_a_cell(hub, notebook):
    assert ask(hub, "POST", "switch", **A100_GPU).json()["waiting"]["place"] == 1
    assert ask(hub, "DELETE", "switch").ok and not entry(hub, "ada")
    assert ask(hub, "POST", "switch", **A100_GPU).ok
    join(hub, "cy", A100_GPU)
    assert hub.api("POST", "gpu/actions", json={"action": "front", "user": "ada"}).ok
    assert line(hub) == ["ada", "cy"]
    hub.kill()
    hub.start()
    wait_for(lambda: line(hub) == ["ada", "cy"])

    notebook.run(f"{UNTIL_GO}\nanswer.append(43)", until="began")
    hub.stop("bob")
    wait_for(lambda: "no cell is running" in standing(hub)["switch"]["message"])
    notebook.api("PUT", "contents/go", json={"type": "file", "format": "text", "content": ""})
    wait_for(lambda: (now := standing(hub))["state"] == "running" and now["options"] == A100_GPU)
    assert notebook.run("print(answer)") == "[42, 43]"
    assert pod_of(hub, "ada")["spec"]["nodeName"] == "a100" and entry(hub, "cy")["place"] == 1
    wait_for(lambda: endings(hub).count("switched") == 1)
    hub.stop("cy")


def test_a_time_limit_saves_inside_its_grace_which_a_hung_kernel_cannot_extend(hub, notebook):
    hung = Notebook(notebook.url, hub.ada, "hung.ipynb")
    hung.run(f"import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\n{UNTIL_GO}", until="began")
    notebook.run(f"answer.append(44)\n{UNTIL_GO}", until="began")
    backdate(hub, "ada", 60)
    due = wait_for(lambda: next((row["stops_at"] for row in queue(hub)["running"] if row["warning"]), None))
    paused = until_paused(hub)["paused"]
    assert "its profile may run for" in paused["message"]
    assert {(loss["kind"], loss["notebook"]) for loss in paused["losses"]} >= {("kernel", "hung.ipynb")}
    # The stop comes at the keeper's first round after the deadline.
    assert 0 <= (datetime.fromisoformat(paused["at"]) - datetime.fromisoformat(due)).total_seconds() < 8
    resume(hub)
    assert notebook.run("print(answer)") == "[42, 43, 44]"


def test_the_state_outlasts_a_new_server_that_cannot_start(hub, notebook):
    def pulls_fail(cause):
        hub.core.patch_node("t4", {"metadata": {"annotations": {PULL_ERROR_ANNOTATION: cause}}})

    pulls_fail("manifest unknown: not found")
    assert ask(hub, "POST", "switch", **T4_GPU).ok
    assert until_paused(hub)["problem"]["code"] == "image_unavailable"
    pulls_fail(None)
    resume(hub)
    assert notebook.run("print(answer)") == "[42, 43, 44]" and standing(hub)["options"] == A100_GPU


def test_an_admins_stop_saves_and_starting_fresh_holds_only_once(hub, notebook):
    assert hub.api("POST", "gpu/actions", json={"action": "stop", "user": "ada", "reason": "a new fan"}).ok
    assert "“a new fan”" in until_paused(hub)["paused"]["message"]
    resume(hub)
    hub.stop("ada")
    assert standing(hub)["paused"]["kernels"] >= 1 and "a new fan" not in standing(hub)["paused"]["message"]
    resume(hub, fresh=True)
    assert notebook.run("answer") == "NameError" and standing(hub)["options"] == A100_GPU
    assert hub.api("DELETE", "users/ada/server", hub.ada).ok
    wait_for(lambda: standing(hub)["state"] == "stopped")
    assert "Traceback" not in hub.log()
