"""The status item and the stop warnings, in real JupyterLab on `gpuspawner demo`."""

import os
import re
import signal
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from playwright.sync_api import expect

from gpuspawner.sandbox.credentials import write_private
from tests.support import wait_for
from tests.support.client import new_session
from tests.support.jobs import cancel_all, submit
from tests.support.lab import open_lab, screenshot
from tests.support.queueing import backdate, queue

GROUP = "<img src=x onerror=alert(1)>"
POLICY = {
    "profiles": [{"slug": "a100", "gpu": {"model": "A100"}, "max_run_time": "8h"}],
    "limits": {"default": {"gpu_hours": 20}, "groups": {GROUP: {"total_gpu_hours": 100}}},
    "stop_grace": "30m",
}
LENDING = {
    "profiles": [{**POLICY["profiles"][0], "gpu": {"model": "A100", "counts": [1, 4]}}],
    "limits": {"groups": {"owners": {"gpus": 8, "guaranteed": {"A100": 8}}}},
}
# Read at each start of the hub, which the demo restarts when it dies.
CONFIG = """
import pathlib
from tests.support import wait_for
folder = pathlib.Path(__file__).parent
wait_for(lambda: not (folder / "down").exists())
if (folder / "no-api").exists():
    del c["GPUSpawnerHub"]  # undoes configure(c)
    c.JupyterHub.spawner_class = "gpuspawner"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("settings")


def set_policy(folder, **changes):
    write_private(folder / "policy.yaml", yaml.safe_dump(POLICY | changes))


@pytest.fixture(scope="module")
def hub(module_demo, folder):
    set_policy(folder, **LENDING)
    (folder / "config.py").write_text(CONFIG)
    hub = module_demo("--policy", folder / "policy.yaml", "--config", folder / "config.py")
    hub.add_user("ada", [GROUP])
    # A named server, since the default one's empty name would hide a name that is not passed on.
    assert hub.spawn("ada", {"profile": "a100"}, "thesis").ready
    return hub


def test_asking_is_not_activity(hub):
    """Before any browser opens it, since JupyterLab's own requests are."""
    session, prefix = new_session(), f"{hub.url}/user/ada/thesis"
    assert session.get(f"{prefix}/api/gpuspawner/status").status_code == 403
    assert session.post(f"{prefix}/api/gpuspawner/keep").status_code == 403
    stranger = {"Authorization": f"Bearer {hub.token('bob')}"}
    assert session.get(f"{prefix}/api/gpuspawner/status", headers=stranger).status_code == 403
    assert session.post(f"{prefix}/api/gpuspawner/keep", headers=stranger).status_code == 403
    session.headers["Authorization"] = f"Bearer {hub.token('ada')}"

    def by_the_server():
        return session.get(f"{prefix}/api/status").json()["last_activity"]

    def by_the_proxy():
        return hub.api("GET", "proxy").json()["/user/ada/thesis/"]["data"]["last_activity"]

    server, proxy = by_the_server(), by_the_proxy()
    for _ in range(3):
        assert session.get(f"{prefix}/api/gpuspawner/status").json()["server"]["server"] == "thesis"
    assert (by_the_proxy(), by_the_server()) == (proxy, server)

    assert session.get(f"{prefix}/api/contents").ok
    assert by_the_proxy() > proxy and by_the_server() > server


@pytest.fixture(scope="module")
def lab(hub, browser):
    # Time left must not depend on the researcher's clock.
    wrong_clock = "{ const now = Date.now; Date.now = () => now() + 3 * 3600e3; }"
    return open_lab(browser, hub, "ada", "thesis/lab", wrong_clock)


@pytest.fixture
def page(lab, hub, folder):
    yield lab
    assert [error for error in lab.errors if "gpuspawner" in error] == []
    set_policy(folder)
    expect(warning(lab)).to_be_hidden()
    expect(lab).not_to_have_title(re.compile("⚠"))


def item(page):
    return page.locator("#jp-main-statusbar .gpuspawner-item")


def warning(page):
    return page.get_by_role("region", name="Stop warning")


def set_load(hub, utilisation):
    assert new_session().post(f"{hub.details()['exporter']}/users/ada", data=str(utilisation)).ok


def test_a_borrowed_gpu_says_so_and_is_warned_only_while_its_owner_waits(page, hub):
    """Before the policy changes, since a GPU that is no longer borrowed never is again."""
    expect(item(page)).to_contain_text("· borrowed ·")
    assert "may be taken back" in item(page).get_attribute("title")
    hub.add_user("owner", ["owners"])
    for _ in range(2):
        submit(hub, "owner", ["sleep", "600"], profile="a100", gpus=4)
    expect(warning(page)).to_contain_text(re.compile("stops in (9|10) min.*The group owners needs"))
    expect(warning(page).get_by_role("button")).to_have_text(["Dismiss", "Save all", "Pause now"])
    expect(page).to_have_title(re.compile("^⚠"))
    cancel_all(hub)
    expect(warning(page)).to_be_hidden()
    wait_for(lambda: len(queue(hub)["running"]) == 1)


def test_the_status_bar_shows_gpu_budget_and_time_left(page, hub, folder):
    set_policy(folder)
    backdate(hub, "ada", 150, "thesis")
    set_load(hub, 87)
    text = r"^1 × A100 40 GB at 87% · budget 17\.[45] GPU-h · 5 h 2\d min left · home 0% full$"
    expect(item(page)).to_have_text(re.compile(text))
    details = item(page).get_attribute("title")
    assert "You hold 1 of the 1 GPU allowed." in details and "GPU memory: " in details
    expect(warning(page)).to_be_hidden()
    with page.expect_popup() as opened:
        item(page).click()
    assert opened.value.url == f"{hub.url}/hub/gpu"
    opened.value.close()


def test_a_home_that_fills_up_is_warned_of_until_room_is_made(page, hub, folder):
    set_policy(folder, homes={"warn_at": 1})
    card, data = page.get_by_role("region", name="Home"), hub.folder_of(hub.claims()[0]) / "data"
    with data.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, 110 * 2**20)
    expect(card).to_contain_text(re.compile(r"Your home is 1% full, with 11\d MB of 10 GB; delete files"))
    expect(item(page)).to_contain_text("home 1% full")
    data.unlink()
    expect(card).to_be_hidden()


def test_an_idle_server_is_warned_and_can_be_kept_as_often_as_the_policy_allows(page, hub, folder):
    idle = {"enforce": True, "window": "1s", "window_when_wanted": "1s", "keep_for": "1s", "max_keeps": 2}
    set_load(hub, 0)
    set_policy(folder, idle=idle)
    keep = warning(page).get_by_role("button", name="Keep it")
    expect(warning(page)).to_contain_text("You can keep it 2 more times.")
    expect(warning(page)).to_contain_text(re.compile("This server stops in 1[2-5] min.*idle"))
    expect(warning(page)).to_contain_text("Your variables will be saved first")
    screenshot(page, "jupyterlab")

    page.route("**/gpuspawner/keep*", lambda route: route.fulfill(body="A proxy's error page"), times=1)
    keep.click()
    expect(warning(page)).to_contain_text("Your server did not answer")

    keep.click()
    expect(page.get_by_text("you can do that once more")).to_be_visible()
    expect(warning(page)).to_contain_text("You can keep it once more.")
    set_policy(folder, idle=idle | {"keep_for": "1h"})
    with page.expect_response(re.compile("gpuspawner/keep")):
        keep.click()
    expect(warning(page)).to_be_hidden()
    (row,) = queue(hub)["running"]
    assert (row["warning"], row["keeps_left"]) == (None, 0) and row["kept_until"]

    headers = {"Authorization": f"Bearer {hub.token('ada')}"}
    again = new_session().post(f"{hub.url}/user/ada/thesis/api/gpuspawner/keep", headers=headers).json()
    assert not again["kept"] and "not about to be stopped" in again["message"]


def test_a_time_limit_is_warned_of_and_cannot_be_kept(page, hub, folder):
    backdate(hub, "ada", 150, "thesis")
    set_policy(folder, profiles=[{**POLICY["profiles"][0], "max_run_time": "2h"}])
    expect(warning(page)).to_contain_text("Its profile may run for 2 hours at most")
    expect(item(page)).to_contain_text(re.compile(r"stops in (2\d|30) min"))
    expect(page).to_have_title(re.compile("^⚠ [^⚠]"))
    expect(warning(page).get_by_role("button")).to_have_text(["Dismiss", "Save all", "Pause now"])

    warning(page).get_by_role("button", name="Dismiss").click()
    for _ in range(2):
        with page.expect_response(re.compile("gpuspawner/status")):
            pass
    expect(warning(page)).to_be_hidden()
    item(page).click()
    expect(warning(page)).to_be_visible()


def test_a_spent_budget_is_warned_of_with_markup_as_text(page, hub, folder):
    backdate(hub, "ada", 150, "thesis")
    set_policy(folder, limits={"groups": {GROUP: {"total_gpu_hours": 1}}})
    expect(warning(page)).to_contain_text(f"The budget of your group {GROUP}")
    expect(warning(page).locator("img")).to_have_count(0)
    expect(item(page)).to_contain_text("budget 0 GPU-h")
    expect(warning(page).get_by_role("button", name="Keep it")).to_be_hidden()


def module(hub, name):
    return f"{hub.url}/user/ada/thesis/lab/extensions/jupyterlab-gpuspawner/lib/{name}.js"


def test_a_dismissed_warning_comes_back_for_its_last_two_minutes(page, hub):
    script = """async (url) => {
      const warning = new (await import(url)).Warning({});
      return [600, 121, 120, 60].map((seconds) => {
        warning.draw({ warning: "Save your work.", stops_at: "noon" }, seconds, false);
        const shown = !warning.card.hidden;
        warning.card.querySelector("button").click();
        return shown;
      });
    }"""
    assert page.evaluate(script, module(hub, "warning")) == [True, False, True, False]


def test_maintenance_is_told_once_and_then_not_until_its_last_hour(page, hub, folder):
    start = datetime.now(UTC) + timedelta(days=3)
    times = {"start": start.isoformat(), "end": (start + timedelta(hours=4)).isoformat()}
    [row] = queue(hub)["running"]
    set_policy(folder, profiles=[{"slug": "a100", "gpu": {"model": "A100"}}])  # with no time limit
    planned = hub.api("POST", "gpu/maintenance", json={"node": row["node"], **times}).json()
    expect(warning(page)).to_contain_text(re.compile("stops in 2 days.*down for maintenance"))
    assert "⚠" not in page.title()
    warning(page).get_by_role("button", name="Dismiss").click()

    # A new Warning is what a reload, or another tab, starts with.
    script = """async ([url, server]) => {
      const warning = new (await import(url)).Warning({});
      return [86400, 3601, 3600].map((seconds) => (warning.draw(server, seconds, false), !warning.card.hidden));
    }"""
    [row] = queue(hub)["running"]
    assert page.evaluate(script, [module(hub, "warning"), row]) == [False, False, True]
    assert hub.api("DELETE", f"gpu/reservations/{planned['id']}").ok
    expect(item(page)).not_to_contain_text("stops in")


def test_times_are_rounded_down(page, hub):
    cases = {-5: "0 s", 59.9: "59 s", 119: "1 min", 3600: "1 h", 7199: "1 h 59 min", 259_199: "2 days"}
    script = "async ([url, times]) => times.map((await import(url)).durationText)"
    assert page.evaluate(script, [module(hub, "text"), list(cases)]) == list(cases.values())


def test_it_is_quiet_while_the_hub_is_down_and_on_a_hub_without_gpuspawner(page, hub, folder):
    """Last, because the server takes a quarter of an hour to ask such a hub again."""
    (folder / "down").touch()
    os.kill(hub.details()["hub_pid"], signal.SIGKILL)
    expect(item(page)).to_have_attribute("title", re.compile("The hub is not answering"))
    expect(item(page)).to_contain_text("A100")
    expect(warning(page)).to_be_hidden()

    (folder / "no-api").touch()
    (folder / "down").unlink()
    expect(item(page)).to_be_hidden()
