"""Early pauses, and pausing by command and from the hub's pages, with real JupyterLab on `gpuspawner demo`."""

import json
import re

import pytest
import yaml
from playwright.sync_api import expect

from gpuspawner.sandbox.credentials import write_private
from gpuspawner.sandbox.nodes import A100, T4, gpu_node
from tests.support import wait_for
from tests.support.client import TIMEOUT, new_session
from tests.support.gpus import make_busy, make_idle, running
from tests.support.jobs import ended, submit, until
from tests.support.kernels import Notebook
from tests.support.manifests import card
from tests.support.pages import log_in
from tests.support.queueing import cli, entry, queue, until_ready, until_the_keeper_has_asked, usage

NODES = [gpu_node("a100", A100, 1), gpu_node("t4", T4, 1, replicas=2)]
PROFILES = [
    {"slug": "cpu"},
    {"slug": "a100", "gpu": {"model": "A100"}},
    {"slug": "share", "gpu": {"model": "T4"}},
]
CONFIG = """
c.GPUSpawner.keeper_interval = c.GPUSpawner.utilisation_interval = 0.5
c.GPUSpawner.notice_url = "json://127.0.0.1:%d/{user}"
c.JupyterHub.authenticate_prometheus = False
"""
GENERATOR = "answer = 42; rows = (n for n in range(3))"
# It uses no CPU, and runs until it is interrupted.
WAITS = "import threading; print('began', flush=True); threading.Event().wait()"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("settings")


def set_idle(folder, **idle):
    rules = {"profiles": PROFILES, "idle": {"enforce": True, "pause_after": "1s", **idle}}
    write_private(folder / "policy.yaml", yaml.safe_dump(rules))


@pytest.fixture(scope="module")
def hub(module_demo, folder, inbox):
    set_idle(folder)
    (folder / "config.py").write_text(CONFIG % inbox[0])
    (folder / "cluster.json").write_text(json.dumps({"kind": "List", "items": NODES}))
    files = {"--policy": "policy.yaml", "--config": "config.py", "--cluster": "cluster.json"}
    return module_demo(*(word for flag, name in files.items() for word in (flag, folder / name)))


def notebook_of(hub, user):
    until_ready(hub, user)
    return Notebook(f"{hub.url}/user/{user}", hub.token(user))


def until_paused(hub, user):
    wait_for(lambda: hub.api("GET", f"gpu/pause?user={user}").json()["state"] == "paused", what="a pause")


def test_on_a_shared_card_a_waiter_pauses_only_a_server_that_is_quiet_and_loses_nothing(hub, folder, inbox):
    assert all(hub.begin_spawn(user, {"profile": "share"}).ok for user in ("ada", "bob"))
    ada, bob = notebook_of(hub, "ada"), notebook_of(hub, "bob")
    bob.run(GENERATOR)
    ada.run(f"answer = 42; {WAITS}", until="began")
    assert "idle for 1 second while someone waits, it may be paused" in card(hub, "cy", "share")["idle_terms"]

    waiter, refusal = submit(hub, "cy", ["true"], profile="share"), "is idle, but is not paused"
    wait_for(lambda: refusal in hub.log())
    until_the_keeper_has_asked(hub, times=5)
    assert hub.server("ada")["ready"] and not running(hub, "ada")["idle_since"]
    row = running(hub, "bob")
    assert row["idle_since"] and (row["state"], row["warning"]) == ("unknown", None)

    set_idle(folder, window_when_wanted="1s", grace="1h")
    assert "while someone was waiting" in wait_for(lambda: running(hub, "bob")["warning"])
    assert ada.api("POST", f"kernels/{ada.kernel()}/interrupt").ok
    until_paused(hub, "ada")
    assert ended(hub, waiter)["state"] == "succeeded"
    wait_for(lambda: not running(hub, "bob")["warning"])
    assert hub.log().count(refusal) == 1 and bob.run("print(next(rows))") == "0"

    cause = "because its GPU has been idle for over 1 second while someone was waiting."
    assert any(path == "/ada" and f"was paused, {cause}" in text for path, text in inbox[1])
    [lease] = usage(hub, by="lease", user="ada")
    assert (lease["reason"], lease["measured_hours"]) == ("paused when idle", 0)
    metrics = new_session().get(f"{hub.url}/hub/metrics", timeout=TIMEOUT).text
    assert 'gpuspawner_reclaims_total{action="paused"} 1.0' in metrics
    assert cause in cli(hub, hub.token("ada"), "status").stdout

    # The long window stops the other with nobody waiting, and saves what it can.
    set_idle(folder, window="1s", grace="1s")
    until_paused(hub, "bob")
    set_idle(folder)
    assert "starting with its variables" in cli(hub, hub.token("ada"), "resume").stdout
    assert notebook_of(hub, "ada").run("print(answer)") == "42"
    hub.stop("ada")


def test_a_measured_server_is_paused_only_once_both_its_gpu_and_its_cells_rest(hub):
    assert hub.spawn("dan", {"profile": "a100"}).ready
    dan = notebook_of(hub, "dan")
    dan.run(WAITS, until="began")
    waiter = submit(hub, "cy", ["true"], profile="a100")
    until_the_keeper_has_asked(hub, times=6)
    assert running(hub, "dan")["state"] == "idle"

    make_busy(hub, "dan")
    assert dan.api("POST", f"kernels/{dan.kernel()}/interrupt").ok
    until_the_keeper_has_asked(hub, times=6)
    make_idle(hub, "dan")
    assert ended(hub, waiter)["state"] == "succeeded"
    until_paused(hub, "dan")


def test_the_commands_and_the_pages_pause_resume_and_switch(hub, browser):
    holder = submit(hub, "cy", profile="a100")
    assert hub.spawn("eve", {"profile": "cpu"}).ready and until(hub, holder, "running")
    eve, token = notebook_of(hub, "eve"), hub.token("eve")
    eve.run(GENERATOR)
    for command in (["pause"], ["switch", "--profile", "a100"]):
        refused = cli(hub, token, *command)
        assert refused.returncode == 1 and re.search("rows in work.ipynb: .*--force", refused.stderr, re.S)
    assert "number 1 in line" in cli(hub, token, "switch", "--profile", "a100", "--force").stdout
    assert "switching: You are in line" in cli(hub, token, "status").stdout

    page, admin = log_in(browser, hub, "eve", "gpu/mine"), log_in(browser, hub, "admin", "gpu/cluster")
    server = page.get_by_role("article", name="Default server")
    expect(server).to_contain_text(re.compile("Running.*Switching to 1 × A100.*Number 1 in line"))
    expect(admin.get_by_role("button", name="To front: the switch of eve")).to_be_visible()
    admin.context.close()
    server.get_by_role("button", name="Cancel the switch").click()
    wait_for(lambda: not entry(hub, "eve"))
    assert cli(hub, token, "switch", "--cancel").returncode == 1

    server.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_contain_text(["rows"])
    page.get_by_role("button", name="Pause all the same").click()
    expect(server).to_contain_text(re.compile("Paused1 kernel saved.*could not be saved: rows"))
    server.get_by_role("button", name="Resume").click()
    assert notebook_of(hub, "eve").run("print(answer); rows") == "42\nNameError"

    assert "once no cell is running" in eve.run("!gpuspawner pause")
    until_paused(hub, "eve")
    page.goto(f"{hub.url}/hub/spawn")
    expect(page.get_by_text("Its variables are saved, and come back")).to_be_visible()
    page.get_by_label("Start fresh").check()
    page.get_by_role("button", name="Start").click()
    page.wait_for_url("**/spawn-pending/**")
    page.context.close()
    assert notebook_of(hub, "eve").run("answer") == "NameError" and not queue(hub)["waiting"]
