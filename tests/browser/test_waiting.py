"""The pending page in a real browser."""

from playwright.sync_api import expect

from gpuspawner.sandbox.nodes import A100, T4, gpu_node
from tests.support import wait_for
from tests.support.pages import log_in
from tests.support.queueing import join, line

ONE = {"profile": "t4"}


def test_the_place_in_line_falls_and_the_server_starts_by_itself(start_hub, browser):
    hub = start_hub(nodes=[gpu_node("t4", T4, 1), gpu_node("a100", A100, 1)])
    assert hub.spawn("holder", ONE).ready
    join(hub, "ahead", ONE)

    leaver = log_in(browser, hub, "leaver")
    leaver.goto(f"{hub.url}/hub/spawn/leaver/named?profile=t4")
    expect(leaver.locator("#progress-message")).to_contain_text("You are number 2 in line")

    page = log_in(browser, hub, "ada")
    expect(page.get_by_text("2 requests are in line")).to_be_visible()
    expect(page.get_by_text("Free now: A100 40 GB.")).to_be_visible()
    page.get_by_role("radio", name="T4").check()
    page.get_by_role("button", name="Start").click()
    message = page.locator("#progress-message")
    expect(message).to_contain_text("You are number 3 in line for T4 16 GB.")
    expect(message).to_contain_text("Estimated wait: unknown.")
    expect(page.get_by_text("waiting for its turn")).to_be_visible()
    expect(page.get_by_text("Your server is starting up")).to_be_hidden()

    leaver.get_by_role("button", name="Leave the line").click()
    wait_for(lambda: line(hub) == ["ahead", "ada"])
    expect(message).to_contain_text("You are number 2 in line")
    hub.stop("holder")
    expect(message).to_contain_text("You are number 1 in line")
    assert hub.follow("ahead").ready
    hub.stop("ahead")
    page.wait_for_url("**/user/ada/**")
