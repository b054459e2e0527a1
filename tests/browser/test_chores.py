"""An admin and a group's leader step in on the page, and those whom it affects learn why."""

import re

import pytest
from playwright.sync_api import expect

from gpuspawner.sandbox.nodes import A100, gpu_node, mig_node
from tests.support import wait_for
from tests.support.books import stored_books
from tests.support.gpus import exporter_down, running, unhealthy, until_state
from tests.support.jobs import cancel_all, submit, until
from tests.support.manifests import card
from tests.support.pages import part, visiting
from tests.support.queueing import join, line, queue, until_ready
from tests.support.scene import BIG, CONFIG, GROUP, NODES, SMALL, policy

CLASS = ["s1", "s2", "s3"]
SLICE = {"profile": "slice"}
ALL_NODES = [*NODES, mig_node("mig", {"1g.10gb": 3})]
as_both = pytest.mark.parametrize("who", ["admin", "leader"])


@pytest.fixture(scope="module")
def hub(start_module_hub):
    rules = policy()
    rules["profiles"] += [
        {"slug": "slice", "gpu": {"mig_profile": "1g.10gb"}},
        {"slug": "absent", "gpu": {"model": "L4"}},
    ]
    hub = start_module_hub(rules, CONFIG, nodes=ALL_NODES)
    for name in CLASS:
        hub.add_user(name, [GROUP])
    assert hub.spawn("holder", SMALL).ready
    return hub


@pytest.fixture
def visit(hub, browser):
    yield from visiting(browser, hub)
    rows = queue(hub)
    for row in (*rows["waiting"], *rows["running"]):
        if row["user"] != "holder" and not row["job"]:
            hub.stop(row["user"], row["server"])


def toast(page):
    return page.locator("#gpu-said")


def start(hub, users, options):
    for user in users:
        assert hub.begin_spawn(user, options).ok
    for user in users:
        until_ready(hub, user)
    wait_for(lambda: all(running(hub, user) for user in users))


@as_both
def test_stop_leaves_a_later_server_of_the_same_name_alone(hub, visit, who):
    start(hub, ["s1"], BIG)
    page = visit(who)
    page.get_by_role("button", name="Stop s1").press("Enter")
    hub.stop("s1")
    assert hub.spawn("s1", {"profile": "cpu"}).ready
    expect(page.get_by_role("button", name="Stop s1", include_hidden=True)).to_have_count(0)
    page.keyboard.press("Enter")
    expect(toast(page)).to_contain_text("already stopped")
    assert hub.server("s1")["ready"]
    expect(part(page, "Holders").locator(":scope:focus-within")).to_have_count(1)
    hub.stop("s1")


def test_a_double_click_moves_one_request_and_undo_puts_it_back(hub, visit):
    names = ["w1", "w2", "w3"]  # who have used nothing, so they wait in the order of arrival
    for name in names:
        join(hub, name, SMALL)
    page = visit("admin")
    button, first = (
        page.get_by_role("button", name="To back: w1"),
        part(page, "Queue").get_by_role("row").nth(1),
    )
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    # Or a busy machine could outlast the second for which the buttons are held.
    page.context.new_cdp_session(page).send("Animation.setPlaybackRate", {"playbackRate": 0})
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    expect(first).to_contain_text("w2")
    page.mouse.click(box["x"] + 5, box["y"] + 5)
    toast(page).get_by_role("button", name="Undo").click()
    expect(toast(page)).to_contain_text("Undid the move of w1")
    assert line(hub) == names


@as_both
def test_a_renamed_user_is_shown_and_reached_by_the_new_name(hub, visit, who):
    old, new = f"old-{who}", f"new-{who}"
    hub.add_user(old, [GROUP])
    start(hub, [old], BIG)
    join(hub, old, SMALL, "second")
    assert hub.api("PATCH", f"users/{old}", json={"name": new}).ok
    page = visit(who)
    page.get_by_role("button", name=f"Remove: {new}").click()
    page.get_by_role("dialog").get_by_role("button", name="Remove").click()
    expect(toast(page)).to_contain_text(f"Took {new}")
    if who == "admin":
        hub.kill()
        hub.start()
    page.get_by_role("button", name=f"Stop {new}").click()
    page.get_by_role("button", name="Stop the server").click()
    wait_for(lambda: not hub.server(new) and not hub.server(new, "second"))


@as_both
def test_a_class_is_found_by_its_group_and_acted_on_at_once(hub, visit, who):
    start(hub, [*CLASS, "outsider"], BIG)
    join(hub, "outsider", SMALL, "next")
    for name in CLASS[:2]:
        join(hub, name, SMALL, "next")
    page = visit(who)
    page.get_by_role("searchbox").fill("VISION")
    waiting, holders = part(page, "Queue"), part(page, "Holders")
    waiting.get_by_label("Choose all 2").check()
    if who == "admin":
        among_them = [name for name in line(hub) if name in CLASS]
        waiting.get_by_role("button", name="To front: the chosen").click()
        wait_for(lambda: line(hub) == [*among_them, "outsider"])
    waiting.get_by_role("button", name="Remove: the chosen").click()
    page.get_by_role("dialog").get_by_role("button", name="Remove").click()
    expect(toast(page)).to_contain_text("Took 2 requests out of line.")
    assert line(hub) == ["outsider"]
    if who == "leader":
        expect(page.locator(".gpu-stats")).to_contain_text(
            re.compile("2 by other users.*1waiting1 from other")
        )
        expect(waiting).to_contain_text("Nobody whom your role covers is waiting.")

    holders.get_by_label("Choose all 3").check()
    holders.get_by_role("button", name="Stop the chosen").click()
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_count(3)
    hub.stop("s3")
    page.get_by_label("Reason").fill("<b>Class is over")
    page.get_by_role("button", name="Stop them").click()
    expect(toast(page)).to_contain_text(re.compile("2 servers.*Not s3’s default server: .* already stopped"))
    wait_for(lambda: {row["user"] for row in queue(hub)["running"]} == {"holder", "outsider"})


def test_a_stopped_user_and_a_removed_waiter_read_why_on_the_hubs_own_pages(hub, visit):
    start(hub, ["s1"], BIG)
    join(hub, "s1", SMALL, "next")
    page, leader = visit("s1"), visit("leader")
    page.goto(f"{hub.url}/hub/spawn-pending/s1/next")
    expect(page.locator("#progress-message")).to_contain_text("number 1 in line")
    for button, reason in [("Remove: s1", "<b>Not today"), ("Stop s1", "<b>Exam")]:
        leader.get_by_role("button", name=button).click()
        leader.get_by_label("Reason").fill(reason)
        leader.keyboard.press("Enter")
    expect(page.locator("#progress-message")).to_have_text(re.compile("^Your request .*“<b>Not today”"))
    expect(page.get_by_role("link", name="Start again")).to_have_attribute("href", "/hub/spawn/s1/next")
    assert not re.search("starting up|Spawn failed|Stop Server", page.inner_text("body"))
    page.reload()
    expect(page.get_by_role("heading")).to_have_text("No longer in line")

    wait_for(lambda: not hub.server("s1"))
    for path, texts in [("user/s1/lab", ["<b>Exam"]), ("hub/home", ["<b>Exam", "Server next:"])]:
        page.goto(f"{hub.url}/{path}")
        expect(page.get_by_role("status")).to_contain_text(texts)


def test_the_toast_covers_no_button_and_works_above_a_dialog(hub, visit):
    start(hub, CLASS, BIG)
    covered = """() => [...document.querySelectorAll("#gpu-view .btn")].filter((button) => {
      const [a, b] = [button, document.getElementById("gpu-said")].map((one) => one.getBoundingClientRect());
      return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    }).length"""
    page = visit("admin")
    page.get_by_role("button", name="a100: ").click()
    node = page.get_by_role("dialog", name="Node a100")
    node.get_by_role("button", name="Stop s1").press("Enter")
    page.keyboard.press("Enter")
    expect(node.get_by_role("button", name="Stop s1")).to_have_count(0)
    expect(node.locator(":scope:focus-within")).to_have_count(1)
    toast(page).get_by_role("button", name="Dismiss").click()  # which the dialog's backdrop would intercept
    page.keyboard.press("Escape")

    page.evaluate("import('/hub/gpu/static/toast.js').then(({ say }) => say('So long. '.repeat(9), 'info'))")
    page.mouse.move(0, 0)
    for width in (1280, 700):
        page.set_viewport_size({"width": width, "height": 720})
        page.get_by_role("button", name="Stop s2").evaluate("(button) => button.scrollIntoView(false)")
        page.wait_for_function(f"() => ({covered})() === 0")


def test_an_admin_is_not_sent_to_their_administrator(hub, visit):
    assert card(hub, "s1", "absent")["reason"].endswith("tell your administrator.")
    page = visit("admin")
    page.goto(f"{hub.url}/hub/spawn")
    expect(page.get_by_text("This cluster has no L4")).to_contain_text("gpuspawner doctor")
    assert "your administrator" not in page.content() + hub.spawn("admin", {"profile": "absent"}).message


def test_a_failed_card_takes_no_work_until_an_admin_puts_it_back(hub, visit):
    start(hub, ["s1"], SLICE)
    page, leader = visit("admin"), visit("leader")
    with unhealthy(hub, "mig"):
        for one in (page, leader):
            expect(one.get_by_role("button", name=re.compile("mig: .*2 unhealthy"))).to_be_visible()
            expect(part(one, "Problems")).to_contain_text("XID 79")
        expect(leader.get_by_role("button", name="Put GPU")).to_have_count(0)
        with exporter_down(hub):
            assert join(hub, "s2", SLICE)["code"] == "nodes_closed"
            wait_for(lambda: stored_books(hub).incidents.failed_gpus)
            hub.kill()
            hub.start()
            wait_for(lambda: [row["code"] for row in queue(hub)["waiting"]] == ["nodes_closed"])
        assert hub.server("s1")["ready"]
        page.get_by_role("button", name="Put GPU 0 of mig back").click()
        page.get_by_role("button", name="Put it back").click()
        until_ready(hub, "s2")
        until_state(hub, "holder", "idle")  # so the error has been read again
        assert hub.spawn("s3", SLICE).ready
    expect(part(page, "Recent actions")).to_contain_text("admin put GPU 0 of mig back in service.")


def test_a_move_that_was_confirmed_outlasts_a_kill(hub):
    join(hub, "w1", SMALL)
    ids = [join(hub, "w2", SMALL)["id"], submit(hub, "w3", **SMALL)]
    wait_for(lambda: len(line(hub)) == 3)
    assert hub.api("POST", "gpu/actions", json={"action": "front", "ids": ids}).ok
    hub.kill()
    hub.start()
    wait_for(lambda: line(hub) == ["w2", "w3", "w1"])
    cancel_all(hub)
    for name in ("w1", "w2"):
        hub.stop(name)


def test_a_lost_node_is_named_with_its_work_until_it_is_dismissed(hub, visit, cluster):
    scaled_down = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    spare = gpu_node("scaled", A100, 1, taints=[scaled_down])
    cluster.set_nodes([*ALL_NODES, spare])
    start(hub, ["s1", "outsider"], BIG)
    until(hub, job := submit(hub, "s2", ["sleep", "600"], **BIG), "running")
    page, leader = visit("admin"), visit("leader")
    expect(page.get_by_role("button", name="scaled: ")).to_be_visible()
    for name in ("scaled", "a100"):
        cluster.core.delete_node(name)
    lost = part(page, "Lost nodes").locator(".alert")
    expect(lost).to_have_text([re.compile("^a100 left the cluster on")])
    wait_for(lambda: not hub.server("s1") and not hub.server("outsider"))
    wait_for(lambda: stored_books(hub).incidents.lost_nodes)

    hub.kill()
    cluster.core.delete_node("t4")
    hub.start()
    expect(lost).to_have_text([re.compile("t4 left .* hub was down.*holder’s"), re.compile("a100 left")])
    for name in ("s1’s default server (1 × A100 40 GB)", "outsider’s", f"s2’s job {job}"):
        expect(lost.last).to_contain_text(name)
    expect(part(leader, "Lost nodes").locator(".alert")).to_contain_text(["1 server or job of other users"])
    assert "outsider" not in leader.content()

    leader.get_by_role("button", name="Dismiss the loss of a100").click()
    expect(part(leader, "Lost nodes")).to_have_count(0)
    for name in ("a100", "t4"):
        page.get_by_role("button", name=f"Dismiss the loss of {name}").click()
    expect(part(page, "Lost nodes")).to_have_count(0)
    owner = visit("s1")
    owner.goto(f"{hub.url}/hub/home")
    expect(owner.get_by_role("status").first).to_contain_text("the node that it ran on was lost")
