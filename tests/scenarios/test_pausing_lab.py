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
from tests.support.queueing import queue

POLICY = {
    "profiles": [{"slug": "cpu"}, {"slug": "a100", "gpu": {"model": "A100", "counts": [1, 4]}}],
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

    expect(cell(page, 2)).to_contain_text("# an edit that is not saved")
    assert contents(hub)["content"]["cells"][2]["source"] == "# notes"
    page.keyboard.press("Control+s")
    expect(page.locator(".lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
    assert contents(hub)["content"]["cells"][2]["source"] == "# an edit that is not saved"
    # With the cookie alone, as a download is.
    assert page.request.get(f"{hub.url}/user/ada/files/train.ipynb", max_redirects=0).status == 200


def test_changing_gpu_waits_for_a_running_cell_and_takes_the_variables_along(page, hub):
    press(notice(page), "Dismiss")
    run(page, 1, "runs.append(int(input()))")
    answer = cell(page, 1).locator(".jp-Stdin-input")
    expect(answer).to_be_visible()
    press(page, "Change GPU")
    dialog = page.get_by_role("dialog", name="Change GPU")
    expect(dialog).to_contain_text("8 of 8 free")
    dialog.get_by_role("radio", name="cpu").check()
    expect(dialog).to_contain_text("moved to the CPU")
    screenshot(page, "change-gpu")
    press(dialog, "Change GPU")
    expect(standing(page)).to_contain_text("when no cell is running")

    answer.fill("3")
    answer.press("Enter")
    expect(standing(page)).to_contain_text("Changing GPU")
    expect(run(page, 1, "runs.append(4)\nruns")).to_contain_text("[1, 2, 3, 4]")
    assert queue(hub)["running"] == []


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
