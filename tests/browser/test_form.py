"""The spawn form in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.support import wait_for
from tests.support.manifests import GPU, add_tenant, card, gpus_of, pod_of, stop_all, wait_for_card
from tests.support.pages import log_in
from tests.support.queueing import usage

MARKUP = "<img src=x onerror=alert(1)>"
IMAGES = [
    {"name": "example.org/torch:1", "display_name": "Torch"},
    {"name": "example.org/jax:1", "display_name": "JAX"},
]
OWNERS = {"guaranteed": {"A100": 7}}
POLICY = {
    "limits": {"default": {"gpus": 2}, "groups": {MARKUP: {"total_gpus": 8}}},
    "profiles": [
        {"slug": "cpu", "display_name": "No GPU", "description": MARKUP},
        {"slug": "closed", "display_name": "Closed", "gpu": {}, "groups": ["others"]},
        {
            "slug": "a100",
            "display_name": "A100",
            "gpu": {"model": "A100", "counts": [1, 2, 4]},
            "images": IMAGES,
        },
    ],
}


@pytest.fixture(scope="module")
def shared_hub(start_module_hub):
    return start_module_hub(POLICY)


@pytest.fixture
def hub(shared_hub, start_hub):  # start_hub's teardown removes tenants
    wait_for_card(shared_hub, "ada", "a100", free=8)
    yield shared_hub
    stop_all(shared_hub)


def test_it_works_by_keyboard_without_javascript(browser, hub):
    page = log_in(browser, hub, "typist", java_script_enabled=False)
    expect(page.get_by_role("option", name="4 (over the limit)")).to_be_disabled()
    page.get_by_role("radio", name="No GPU").focus()
    # The first arrow skips the disabled card.
    for key in ("ArrowDown", "Tab", "ArrowDown", "Tab", "ArrowDown", "Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_url(lambda url: not url.endswith("/hub/spawn"))
    assert hub.follow("typist").ready
    pod = pod_of(hub, "typist")
    assert (gpus_of(pod), pod["spec"]["containers"][0]["image"]) == (2, "example.org/jax:1")


def test_it_refreshes_itself_and_keeps_what_the_user_chose(browser, hub, cluster):
    page = log_in(browser, hub, "watcher")
    count = page.get_by_role("combobox", name="GPUs")
    count.select_option("2")
    count.focus()
    expect(page.get_by_role("radio", name="A100")).to_be_checked()
    add_tenant(cluster, "one", "a100-1", {GPU: 4})
    expect(page.get_by_text("4 of 8 free")).to_be_visible()
    expect(count).to_have_value("2")
    expect(count).to_be_focused()
    expect(page.get_by_role("radio", name="A100")).to_be_checked()

    try:
        hub.set_policy({**POLICY, "limits": {"default": {"gpus": 0}}})
        expect(page.get_by_role("radio", name="A100")).to_be_disabled()
        expect(page.locator("[name=profile]:checked")).to_have_count(0)
    finally:
        hub.set_policy(POLICY)


def test_the_terms_follow_the_chosen_count_without_javascript(browser, hub):
    try:
        hub.set_policy({**POLICY, "limits": {"default": {"gpus": 2}, "groups": {"owners": OWNERS}}})
        wait_for(lambda: card(hub, "ada", "a100")["counts"][1]["borrowed"])
        page = log_in(browser, hub, "borrower", java_script_enabled=False)
        terms = page.get_by_text("With 2 GPUs: The GPUs are borrowed")
        expect(page.get_by_role("option", name="2 (borrowed)")).to_be_enabled()
        expect(terms).to_be_hidden()
        page.get_by_role("combobox", name="GPUs").select_option("2")
        expect(terms).to_be_visible()
        expect(terms).to_contain_text("with a warning 10 minutes before")
    finally:
        hub.set_policy(POLICY)


def test_it_says_when_a_gpu_is_taken_back_except_to_those_who_are_exempt(browser, hub):
    hub.add_user("boss", ["staff"])
    idle = {"enforce": True, "exempt_groups": ["staff"]}
    try:
        hub.set_policy({**POLICY, "idle": idle})
        page = log_in(browser, hub, "idler")
        expect(page.get_by_text("is idle for 10 minutes while someone waits")).to_have_count(1)
        patient = {"slug": "patient", "gpu": {}, "idle": {"pause_after": "20m"}, "max_run_time": "8h"}
        hub.set_policy({"profiles": [*POLICY["profiles"], patient], "idle": idle})
        expect(page.locator(".gpu-card").get_by_text("is idle for")).to_contain_text(["10 min", "20 min"])
        expect(page.get_by_text("It is stopped after 8 hours.")).to_have_count(1)
        assert card(hub, "boss", "a100")["idle_terms"] is None
        assert card(hub, "boss", "a100")["size"].endswith("of memory with 1 GPU")
    finally:
        hub.set_policy(POLICY)


SIZES = [
    {"name": "small", "cpu": 1, "memory": "2Gi"},
    {"name": "large", "cpu_per_gpu": 4, "memory_per_gpu": "16Gi"},
    {"name": "vast", "cpu": 4, "memory": "9Ti"},
    {"name": "staff", "cpu": 8, "memory": "32Gi", "groups": ["staff"]},
]
WITH_CHOICES = {**POLICY["profiles"][2], "sizes": SIZES, "image_patterns": ["example.org/lab/*"]}


def test_a_size_and_a_typed_image_are_chosen_remembered_and_checked_on_every_route(browser, hub):
    mine, theirs = "example.org/lab/mine:3", "example.org/other:1"
    try:
        hub.set_policy({**POLICY, "profiles": [WITH_CHOICES]})
        page = log_in(browser, hub, "chooser", java_script_enabled=False)
        expect(page.get_by_role("option", name="vast")).to_be_disabled()
        expect(page.get_by_role("option", name="staff")).to_have_count(0)
        expect(page.get_by_label("Its name")).to_be_hidden()
        page.get_by_role("combobox", name="GPUs").select_option("2")
        page.get_by_role("combobox", name="Size").select_option(label="large: 4 CPUs and 16 GB per GPU")
        page.get_by_role("combobox", name="Image").select_option(label="Other…")
        page.get_by_label("Its name").fill(mine)
        page.get_by_label("Its name").press("Enter")
        page.wait_for_url(lambda url: not url.endswith("/hub/spawn"))
        assert hub.follow("chooser").ready
        container = pod_of(hub, "chooser")["spec"]["containers"][0]
        assert container["image"] == mine
        assert [container["resources"]["requests"][name] for name in ("cpu", "memory")] == ["8", "32Gi"]
        hub.stop("chooser")

        page.goto(f"{hub.url}/hub/spawn")
        expect(page.get_by_role("combobox", name="Size")).to_have_value("large")
        expect(page.get_by_label("Its name")).to_have_value(mine)

        page.goto(f"{hub.url}/hub/spawn?profile=a100&image=example.org/lab/strangers:1")
        expect(page.get_by_text("A link cannot start the image")).to_be_visible()
        assert not hub.server("chooser")

        hub.set_policy({**POLICY, "profiles": [{**WITH_CHOICES, "image_patterns": ["example.org/new/*"]}]})
        assert hub.spawn("chooser").code == "image_not_allowed"  # by its saved options
        assert hub.spawn("chooser", {"size": "staff"}).code == "no_such_size"
        page.goto(f"{hub.url}/hub/spawn?profile=a100&image={theirs}")
        assert f"cannot run the image '{theirs}'" in hub.follow("chooser").message
        assert not hub.pods()
    finally:
        hub.set_policy(POLICY)


def test_it_fits_a_phone_and_shows_text_as_text(browser, hub):
    hub.add_user("mobile", [MARKUP])
    page = log_in(browser, hub, "mobile", viewport={"width": 340, "height": 700}, color_scheme="dark")
    expect(page.locator("#gpu-usage")).to_contain_text(f"Your group {MARKUP} holds 0")
    expect(page.locator("#gpu-form img")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_it_shows_the_price_and_remembers_the_account(browser, hub):
    limits = {"groups": {"course": {}, "nlp": {}, "spent": {"total_gpu_hours": 0}}}
    billing = {"limits": limits, "prices": {"A100": 1.2}, "currency": "EUR"}
    hub.set_policy(POLICY | billing | {"jobs": {"enabled": True}})
    hub.add_user("assistant", ["all-staff", "course", "nlp", "spent"])
    page = log_in(browser, hub, "assistant")
    expect(page.get_by_text("1.20 EUR an hour for each GPU.")).to_be_visible()
    menu = page.get_by_role("combobox", name="Account")
    expect(menu.get_by_role("option")).to_have_text(["course", "nlp", "spent (budget used up)"])
    menu.select_option("nlp")
    page.get_by_role("button", name="Start").click()
    page.wait_for_url(lambda url: not url.endswith("/hub/spawn"))
    assert hub.follow("assistant").ready
    assert [row["group"] for row in wait_for(lambda: usage(hub, by="group", user="assistant"))] == ["nlp"]

    hub.stop("assistant")
    page.goto(f"{hub.url}/hub/spawn")
    expect(menu).to_have_value("nlp")

    page.goto(f"{hub.url}/hub/gpu/jobs")
    page.get_by_label("Command or notebook").fill("true")
    page.get_by_label("Account").select_option("spent")
    page.get_by_role("button", name="Submit").click()
    expect(page.get_by_role("alert").filter(has_text="the budget of your group spent")).to_be_visible()
    hub.set_policy(POLICY)
