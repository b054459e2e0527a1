"""Pausing, resuming and changing GPU from one tab of real JupyterLab, which is never reloaded."""

import re

import pytest
import yaml
from playwright.sync_api import expect

from gpuspawner.sandbox.credentials import write_private
from tests.support import wait_for
from tests.support.client import new_session
from tests.support.jobs import cancel_all, submit
from tests.support.lab import open_lab, screenshot
from tests.support.manifests import pod_of
from tests.support.queueing import queue

SIZES = [{"name": "small", "cpu": 1, "memory": "2Gi"}, {"name": "large", "cpu": 2, "memory": "8Gi"}]
POLICY = {
    "profiles": [
        {"slug": "cpu", "display_name": "CPU only", "sizes": SIZES, "image_patterns": ["example.org/lab/*"]},
        {"slug": "a100", "display_name": "A100", "gpu": {"model": "A100", "counts": [1, 4]}},
    ],
    "limits": {"default": {"gpus": 4}},
}
# Each adds to `runs`, so a cell that ran twice would show in every later answer.
CELLS = [
    "import os\nruns, first = [1], os.getpid()\nruns",
    "runs.append(2)\nruns, os.getpid() != first",
    "# notes",
]


def set_policy(hub, **changes):
    write_private(hub.policy_file, yaml.safe_dump(POLICY | changes))


def contents(hub, method="GET", **options):
    url = f"{hub.url}/user/ada/api/contents/train.ipynb"
    response = new_session().request(method, url, headers=hub.as_ada, **options)
    assert response.ok, response.text
    return response.json()


@pytest.fixture(scope="module")
def hub(module_demo, tmp_path_factory):
    policy_file = tmp_path_factory.mktemp("settings") / "policy.yaml"
    write_private(policy_file, yaml.safe_dump(POLICY))
    hub = module_demo("--policy", policy_file)
    assert hub.spawn("ada", {"profile": "a100", "gpus": 4}).ready
    hub.policy_file, hub.as_ada = policy_file, {"Authorization": f"Bearer {hub.token('ada')}"}
    blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    notebook = {
        "cells": [{**blank, "source": source} for source in CELLS],
        "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    contents(hub, "PUT", json={"type": "notebook", "content": notebook})
    return hub


@pytest.fixture(scope="module")
def lab(hub, browser):
    page = open_lab(browser, hub, "ada", "lab/tree/train.ipynb")
    expect(page.locator("#jp-main-statusbar")).to_contain_text("| Idle")
    page.evaluate("""() => {
      window.dialogs = [];
      new MutationObserver(() => document.querySelectorAll(".jp-Dialog").forEach((d) => dialogs.push(d.innerText)))
        .observe(document.body, { childList: true });
    }""")
    return page


@pytest.fixture
def page(lab):
    yield lab
    assert lab.evaluate("window.dialogs") == [], "JupyterLab opened a dialog, or the page was reloaded"
    ours = [error for error in lab.errors if "jupyterlab-gpuspawner" in error]
    assert [error for error in ours if not error.startswith("WebSocket connection")] == []


def cell(page, index):
    return page.locator(".jp-Notebook .jp-Cell").nth(index)


def edit(page, index, source):
    cell(page, index).locator(".cm-content").fill(source)


def run(page, index, source=None):
    """The cell's output."""
    if source:
        edit(page, index, source)
    cell(page, index).locator(".cm-content").press("Control+Enter")
    return cell(page, index).locator(".jp-OutputArea")


def standing(page):
    return page.get_by_role("region", name="Server", exact=True)


def notice(page):
    return page.get_by_role("region", name="After the resume")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def test_a_cell_resumes_a_server_that_was_paused_for_a_waiter_and_edits_are_kept(page, hub):
    expect(run(page, 0)).to_contain_text("[1]")
    edit(page, 2, "# an edit that is not saved")
    for user in ("bob", "cleo"):
        hub.add_user(user)
        submit(hub, user, ["sleep", "600"], profile="a100", gpus=4)
    set_policy(hub, idle={"enforce": True, "pause_after": "1s"})
    expect(standing(page)).to_contain_text(re.compile("^Paused.*idle"))
    screenshot(page, "paused")
    set_policy(hub)
    wait_for(lambda: {row["user"] for row in queue(hub)["running"]} == {"bob", "cleo"})

    output = run(page, 1)
    expect(standing(page)).to_contain_text("You are number 1 in line for 4 × A100")
    press(standing(page), "Leave the line")
    expect(output).to_contain_text("This cell was not run.")

    for _ in range(2):  # as an impatient user does
        run(page, 1)
    expect(standing(page)).to_contain_text(re.compile("number 1 in line.*Your cell will run"))
    cancel_all(hub)
    expect(output).to_contain_text("([1, 2], True)")
    expect(notice(page)).to_contain_text(re.compile("train.ipynb: .*runs.* came back"))
    press(notice(page), "Dismiss")

    expect(cell(page, 2)).to_contain_text("# an edit that is not saved")
    assert contents(hub)["content"]["cells"][2]["source"] == "# notes"
    page.keyboard.press("Control+s")
    expect(page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
    assert contents(hub)["content"]["cells"][2]["source"] == "# an edit that is not saved"
    # With the cookie alone, as a download is.
    assert page.request.get(f"{hub.url}/user/ada/files/train.ipynb", max_redirects=0).status == 200


def test_changing_gpu_waits_for_a_running_cell_and_takes_the_variables_along(page, hub):
    run(page, 1, "runs.append(int(input()))")
    answer = cell(page, 1).locator(".jp-Stdin-input")
    expect(answer).to_be_visible()
    press(page, "Change GPU")
    dialog = page.get_by_role("dialog", name="Change GPU")
    expect(dialog).to_contain_text("8 of 8 free")
    dialog.get_by_role("radio", name="CPU only").check()
    expect(dialog).to_contain_text("moved to the CPU")
    screenshot(page, "change-gpu")
    dialog.get_by_label("Size").select_option("large")
    dialog.get_by_label("Your own image").fill("example.org/other:1")
    press(dialog, "Change GPU")
    expect(dialog.get_by_role("alert")).to_contain_text("cannot run the image")
    dialog.get_by_label("Your own image").fill("example.org/lab/mine:1")
    press(dialog, "Change GPU")
    expect(standing(page)).to_contain_text("when no cell is running")

    answer.fill("3")
    answer.press("Enter")
    expect(standing(page)).to_contain_text("Changing GPU")
    expect(run(page, 1, "runs.append(4)\nruns")).to_contain_text("[1, 2, 3, 4]")
    assert queue(hub)["running"] == []
    container = pod_of(hub, "ada")["spec"]["containers"][0]
    assert (container["image"], container["resources"]["limits"]["memory"]) == (
        "example.org/lab/mine:1",
        "8Gi",
    )


def test_a_pause_names_a_generator_and_a_cell_that_needs_it_is_not_run(page):
    expect(run(page, 0, "batches = (n for n in runs)\n'made'")).to_contain_text("made")
    press(page, "Pause")
    dialog = page.get_by_role("dialog", name="Pause, and lose these?")
    expect(dialog.get_by_role("listitem")).to_have_text([re.compile("batches in train.ipynb: .*generator")])
    press(dialog, "Pause anyway")
    expect(standing(page)).to_contain_text("Run a cell to resume.")

    output = run(page, 1, "runs.append(5)\nnext(batches)")
    expect(output).to_contain_text("This cell was not run, because batches did not come back.")
    expect(notice(page)).to_contain_text(re.compile("not everything came back.*batches: .*generator"))
    expect(run(page, 1, "runs, 'batches' in dir()")).to_contain_text("([1, 2, 3, 4], False)")


def test_only_a_token_in_the_header_becomes_a_login_cookie(page, hub):
    url = f"{hub.url}/user/ada/api/gpuspawner/login"
    (xsrf,) = [one["value"] for one in page.context.cookies(url) if one["name"] == "_xsrf"]
    assert page.request.post(url, headers={"X-XSRFToken": xsrf}).status == 400
    refused = new_session().post(url, headers={"Authorization": f"Bearer {hub.token('bob')}"})
    assert refused.status_code == 403 and not any("ada" in name for name in refused.cookies.get_dict())


# What a tab saw before its kernel went: "send a", "begin a" and "end a" are about the cell a.
HISTORIES = {
    "hello, send a": {"again": ["a"], "failed": []},
    "hello, send a, begin a, end a, send b, send c": {"again": ["b", "c"], "failed": []},
    "hello, send a, begin a, send b": {"again": [], "failed": ["a", "b"]},
    "hello, begin theirs, send a": {"again": [], "failed": ["a"]},
    "hello, begin theirs, end theirs, send a": {"again": ["a"], "failed": []},
    "hello, send a, disconnect, hello": {"again": [], "failed": ["a"]},
    "send a": {"again": [], "failed": ["a"]},  # to a kernel that was busy when the page loaded
}


def test_a_cell_is_sent_again_only_if_the_kernel_cannot_have_begun_it(page, hub):
    script = """async ([url, histories]) => {
      const { Requests } = await import(url);
      return histories.map((history) => {
        const [again, failed] = [[], []];
        const requests = new Requests((m) => m.header.msg_type === "error" && failed.push(m.parent_header.msg_id));
        const hear = (channel, msg_type, msg_id, content) =>
          requests.hear(JSON.stringify({ channel, header: { msg_type }, parent_header: { msg_id }, content }), "");
        for (const [step, id] of history.split(", ").map((text) => text.split(" "))) {
          const cell = { header: { msg_type: "execute_request", msg_id: id }, content: { store_history: true } };
          if (step === "send") requests.add(JSON.stringify(cell), "", true);
          if (step === "hello") hear("shell", "kernel_info_reply");
          if (step === "disconnect") requests.loseSight();
          if (step === "begin") hear("iopub", "execute_input", id);
          if (step === "end") hear("shell", "execute_reply", id);
          if (step === "end") hear("iopub", "status", id, { execution_state: "idle" });
        }
        requests.loseKernel();
        requests.flush((data) => again.push(JSON.parse(data).header.msg_id));
        return { again, failed };
      });
    }"""
    url = f"{hub.url}/user/ada/lab/extensions/jupyterlab-gpuspawner/lib/cells.js"
    assert page.evaluate(script, [url, list(HISTORIES)]) == list(HISTORIES.values())


def test_an_open_tab_says_why_an_admin_stopped_it_with_or_without_a_save(lab, hub):
    """Last, because a tab cannot come back from a stop that saved nothing."""
    card = standing(lab)

    def stop(reason):
        assert hub.api("POST", "gpu/actions", json={"action": "stop", "user": "ada", "reason": reason}).ok

    stop("Exam")
    expect(card).to_contain_text(re.compile("Paused.*an administrator asked for it .“Exam”"))
    press(card, "Resume")
    expect(card).to_be_hidden()

    token = lab.evaluate("JSON.parse(document.getElementById('jupyter-config-data').textContent).token")
    set_policy(hub, pause={"enabled": False})
    assert hub.api("GET", "gpu/queue").ok  # which reads the policy
    stop("<b>Repair")
    expect(card).to_contain_text(re.compile("Stopped.*“<b>Repair”"))
    expect(notice(lab)).to_be_hidden()
    card.get_by_role("button", name="Start again").click(trial=True)
    screenshot(lab, "stopped")
    assert hub.api("POST", "users/ada/server", token).status_code in (403, 404)
    assert hub.api("POST", "gpu/jobs", token, json={"command": "true"}).status_code == 403
    assert hub.begin_spawn("ada", {"profile": "a100"}).ok
    wait_for(lambda: hub.api("GET", "gpu/pause", token).status_code == 403)
