"""Budgets, time limits, and the notices that go with them and with the queue."""

import itertools
import json

import pytest

from tests.support import wait_for
from tests.support.gpus import running
from tests.support.manifests import card, offered, pod_of, stop_all
from tests.support.queueing import backdate, join, queue, until_ready, usage

A100, SLICE = {"profile": "a100"}, {"profile": "slice"}
POLICY = {
    "profiles": [
        {"slug": "cpu"},
        {"slug": "a100", "gpu": {"model": "A100"}},
        {"slug": "short", "gpu": {"model": "T4"}, "max_run_time": "1h"},
        {"slug": "slice", "gpu": {"mig_profile": "3g.40gb"}},
    ],
    "limits": {
        "default": {"gpu_hours": 10},
        "groups": {"poor": {"total_gpu_hours": 1}, "rich": {"total_gpu_hours": 99}},
    },
    "budgets": {"window": "2d", "weights": {"A100": 2}},
    "stop_grace": "3s",
}


@pytest.fixture(scope="module")
def shared_hub(start_module_hub, inbox):
    address = f"json://127.0.0.1:{inbox[0]}"
    config = f'c.GPUSpawner.notice_url = "{address}/{{user}}"\nc.GPUSpawner.notice_urls = {{"vip": "{address}/pager"}}'
    return start_module_hub(POLICY, config)


@pytest.fixture
def hub(shared_hub, inbox):
    inbox[1].clear()
    yield shared_hub
    stop_all(shared_hub)
    shared_hub.set_policy(POLICY)


def test_the_form_shows_used_left_and_when_it_recovers(hub):
    assert hub.spawn("thrifty", A100).ready
    backdate(hub, "thrifty", 120)
    hub.stop("thrifty")
    (budget,) = offered(hub, "thrifty")["budgets"]
    assert (round(budget["used"], 1), round(budget["left"], 1)) == (4, 6)
    assert budget["text"].endswith("it starts to recover in 46 hours.")
    assert "of 10 GPU-hours per 2 days" in hub.login("thrifty").get(f"{hub.url}/hub/spawn").text


def test_running_out_gives_a_warning_then_a_stop_whose_reason_is_seen_on_return(hub, inbox):
    assert hub.spawn("spender", A100).ready and hub.spawn("bystander", A100).ready
    backdate(hub, "spender", 360)
    cause = "because your budget (10 GPU-hours per 2 days) is used up"
    path, text = wait_for(lambda: inbox[1])[0]
    assert path == "/spender" and cause in text
    wait_for(lambda: not hub.server("spender"))
    assert hub.server("bystander")["ready"]

    hub.set_policy({**POLICY, "stop_grace": "1h"})
    backdate(hub, "bystander", 360)
    stops_at = wait_for(lambda: running(hub, "bystander")["stops_at"])
    assert usage(hub)  # which waits until all is written
    hub.restart()
    assert wait_for(lambda: running(hub, "bystander").get("stops_at")) == stops_at and len(inbox[1]) == 2
    assert cause in offered(hub, "spender")["notes"][0]
    assert usage(hub, by="lease", user="spender")[0]["reason"] == "budget"
    refusal = hub.spawn("spender", A100).message
    assert (
        "is used up; try again in 43 hours" in refusal and card(hub, "spender", "a100")["reason"] in refusal
    )
    assert hub.spawn("spender", {"profile": "cpu"}).ready


def test_a_warning_is_shown_and_is_withdrawn_when_the_budget_is_raised(hub):
    hub.set_policy({**POLICY, "stop_grace": "1h"})
    assert hub.spawn("lucky", A100).ready
    backdate(hub, "lucky", 360)
    assert "will be stopped in 60 minutes" in wait_for(lambda: queue(hub)["running"][0]["warning"])
    assert offered(hub, "lucky")["notes"][0].startswith("Your default server will be stopped")
    hub.set_policy({**POLICY, "limits": {"users": {"lucky": {"gpu_hours": 50}}}})
    wait_for(lambda: queue(hub)["running"][0]["warning"] is None)


def test_a_lease_charges_one_group_and_its_budget_binds_every_member(hub):
    hub.add_user("both", ["poor", "rich"])
    for user in ("first", "second"):
        hub.add_user(user, ["poor"])
    assert hub.spawn("first", A100).ready
    backdate(hub, "first", 60)
    assert (
        "The budget of your group poor (1 GPU-hours per 2 days) is used up"
        in hub.spawn("second", A100).message
    )
    assert hub.spawn("both", A100).ready
    assert usage(hub, by="group", user="both")[0]["group"] == "rich"


def test_the_user_chooses_among_the_groups_that_could_pay_and_the_choice_is_remembered(hub):
    profiles = [{"slug": "a100", "gpu": {"model": "A100"}}, {"slug": "lab", "gpu": {}, "groups": ["nlp"]}]
    hub.set_policy({"profiles": profiles, "limits": {"groups": {"course": {}, "nlp": {}}}})
    hub.add_user("assistant", ["all-staff", "course", "nlp"])
    hub.add_user("student", ["course"])

    def charged(options, server=""):
        assert hub.spawn("assistant", options, server).ready
        lease = pod_of(hub, "assistant", server)["metadata"]["annotations"]["gpuspawner/lease"]
        hub.stop("assistant", server)
        return json.loads(lease)["charged_group"]

    assert charged(A100) == "nlp"  # the smaller
    assert charged(A100 | {"account": "course"}, "teaching") == "course"
    assert charged({"profile": "lab"}) == "nlp"
    assert charged(A100) == "course"
    refusal = hub.spawn("assistant", {"profile": "lab", "account": "course"})
    assert (
        refusal.code == "no_such_account" and "cannot be charged to 'course'; choose nlp" in refusal.message
    )
    assert hub.spawn("student", A100 | {"account": "nlp"}).code == "no_such_account"


def test_a_profiles_time_limit_stops_the_server(hub):
    assert hub.spawn("runner", {"profile": "short"}).ready
    backdate(hub, "runner", 61)
    wait_for(lambda: not hub.server("runner"))
    assert "its profile may run for 60 minutes at most" in offered(hub, "runner")["notes"][0]
    assert usage(hub, by="lease", user="runner")[0]["reason"] == "time limit"


def test_only_those_who_waited_are_told_that_their_server_is_ready_and_only_where_the_admin_says(hub, inbox):
    assert hub.spawn("holder", SLICE).ready
    users = ["holder", "a,b@evil", "vip", "patient"]
    for user in users[1:]:
        join(hub, user, {**SLICE, "notice_url": "json://127.0.0.1:1/mine"})
    for leaving, next_ in itertools.pairwise(users):
        hub.stop(leaving)
        until_ready(hub, next_)
    wait_for(lambda: len(inbox[1]) == 2)
    assert sorted(path for path, _ in inbox[1]) == ["/pager", "/patient"]
    assert all(text.startswith("Your server is ready") for _, text in inbox[1])


def test_without_the_keeper_a_key_that_only_it_can_enforce_is_a_mistake(start_hub):
    hub = start_hub(
        POLICY, "c.pop('GPUSpawnerHub')\nc.JupyterHub.spawner_class = 'gpuspawner'"
    )  # no configure(c)
    assert hub.spawn("ada", A100).code == "bad_policy"
    assert (
        "limits.default.gpu_hours: only the keeper can enforce this; add gpuspawner.configure(c)" in hub.log()
    )
