"""Owners get their GPUs back, a class gets its GPUs on time, and a node is cleared for maintenance."""

import math
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuspawner.model.annotations import parse_time
from gpuspawner.model.times import iso
from gpuspawner.sandbox.nodes import A100, T4, gpu_node
from tests.support import wait_for
from tests.support.jobs import RWX, clearing_jobs, finish, has_begun, job, runs, submit
from tests.support.manifests import pod_of
from tests.support.queueing import entry, join, queue, until_ready, until_the_keeper_has_asked, usage

NODES = [gpu_node("a100", A100, 1), gpu_node("t4", T4, 4)]
POLICY = {
    "profiles": [{"slug": "a100", "gpu": {"model": "A100"}}, {"slug": "t4", "gpu": {"model": "T4"}}],
    "limits": {"default": {"gpus": 4}, "groups": {"vision": {"guaranteed": {"A100": 1}}}},
    "jobs": {"enabled": True},
}
ON_A100, ON_T4 = {"profile": "a100"}, {"profile": "t4"}
LEAD = 5  # the seconds before a booking's start at which borrowers are stopped
IN_LINE = 5  # the progress of a spawn that waits


@pytest.fixture(scope="module")
def shared_hub(start_module_hub, inbox):
    notices = f"c.GPUSpawner.notice_url = 'json://127.0.0.1:{inbox[0]}/{{user}}'\n"
    return start_module_hub(POLICY, RWX + notices, nodes=NODES)


hub = pytest.fixture(clearing_jobs)


def set_grace(hub, seconds):
    loads = hub.log().count("Loaded the GPU policy")
    hub.set_policy({**POLICY, "preemption": {"grace": f"{seconds}s"}})
    wait_for(lambda: hub.log().count("Loaded the GPU policy") > loads)


def running(hub, user):
    return next((row for row in queue(hub)["running"] if row["user"] == user), {})


def moment(text):
    return parse_time(text).timestamp()


def book(hub, route, seconds_ahead, **fields):
    start = math.ceil(time.time() + seconds_ahead)
    response = hub.api("POST", f"gpu/{route}", json={"start": iso(start), "for": "1h", **fields})
    assert response.status_code == 201, response.text
    return start, response.json()["id"]


def reasons(hub, user):
    return [row["reason"] for row in usage(hub, by="lease", user=user) or ()]


def test_a_borrower_is_told_warned_and_stopped_for_a_member_across_a_kill(hub, inbox):
    def notices(text):
        return [notice for path, notice in inbox[1] if path == "/bob" and text in notice]

    def card(user):
        cards = hub.api("GET", "gpu/profiles", params={"user": user}).json()["profiles"]
        return next(card for card in cards if card["slug"] == "a100")["counts"][0]

    set_grace(hub, 8)
    hub.add_user("ada", ["vision"])
    hub.add_user("bob")
    assert card("bob")["borrowed"] and not card("ada")["borrowed"]
    assert "may be taken back" in card("bob")["terms"]
    assert hub.spawn("bob", ON_A100).ready
    assert wait_for(lambda: running(hub, "bob"))["borrowed"]

    cause = "the group vision needs its guaranteed GPUs back"
    assert join(hub, "ada", ON_A100)["code"] == "taking_back"
    assert cause in wait_for(lambda: running(hub, "bob")["warning"])
    hub.stop("ada")
    wait_for(lambda: not running(hub, "bob")["warning"] and notices("will not be stopped"))
    assert len(wait_for(lambda: notices(cause))) == 1 and hub.server("bob")["ready"]

    asked = time.time()
    join(hub, "ada", ON_A100)
    joined = time.time()
    stops_at = wait_for(lambda: running(hub, "bob")["stops_at"])
    assert asked + 7 <= moment(stops_at) <= joined + 8
    wait_for(lambda: len(notices(cause)) == 2)
    hub.kill()
    hub.start()
    # The new hub does not begin the grace afresh, so the member waits only for its rest and a spawn.
    told = {stops_at, None}
    wait_for(lambda: told.add(running(hub, "bob").get("stops_at")) or hub.server("ada").get("ready"))
    assert told == {stops_at, None}
    assert moment(wait_for(lambda: running(hub, "ada"))["since"]) >= moment(stops_at)
    assert not running(hub, "ada")["borrowed"] and not hub.server("bob")
    wait_for(lambda: reasons(hub, "bob") == ["preempted"])
    hub.stop("ada")


def test_a_class_starts_with_no_wait_and_its_borrowers_finish_later(hub, cluster):
    set_grace(hub, 1)
    students = [f"student{n}" for n in range(4)]
    for student in students:
        hub.add_user(student, ["course"])
    start, booking = book(hub, "reservations", LEAD + 6, groups=["course"], profile="t4", count=4)
    jobs = [submit(hub, "cy", **ON_T4) for _ in students]
    for job_id in jobs:
        has_begun(hub, cluster, job_id)

    wait_for(lambda: time.time() >= start)
    with ThreadPoolExecutor(len(students)) as pool:
        spawns = list(pool.map(lambda student: hub.spawn(student, ON_T4), students))
    assert all(spawn.ready for spawn in spawns)
    assert not [event for spawn in spawns for event in spawn.events if event.get("progress") == IN_LINE]
    assert {(job(hub, job_id)["state"], job(hub, job_id)["attempt"]) for job_id in jobs} == {("waiting", 2)}

    assert hub.api("DELETE", f"gpu/reservations/{booking}").ok
    for student in students:
        hub.stop(student)
    for job_id in jobs:
        has_begun(hub, cluster, job_id)
    assert [finish(hub, cluster, job_id)["attempt"] for job_id in jobs] == [2] * 4
    assert sorted(runs(hub, cluster, "cy")) == sorted(jobs * 2)


def test_maintenance_requeues_a_job_stops_a_server_and_keeps_its_node_empty(hub, cluster):
    set_grace(hub, 1)
    job_id = submit(hub, "di", **ON_T4)
    assert hub.spawn("eve", ON_T4).ready
    has_begun(hub, cluster, job_id)
    start, booking = book(hub, "maintenance", LEAD + 2, node="t4")
    wait_for(lambda: re.search("To '' of 'eve': .*down for maintenance", hub.log()))
    assert join(hub, "fay", ON_T4)["code"] == "node_in_maintenance"
    wait_for(lambda: reasons(hub, "eve") == reasons(hub, "di") == ["maintenance"])

    wait_for(lambda: time.time() >= start)
    assert not [pod for pod in hub.pods() if pod["status"]["phase"] in ("Pending", "Running")]
    assert not hub.server("eve")
    assert entry(hub, "fay")["code"] == job(hub, job_id)["code"] == "node_in_maintenance"

    assert hub.api("DELETE", f"gpu/reservations/{booking}").ok
    until_ready(hub, "fay")
    assert finish(hub, cluster, job_id)["attempt"] == 2
    hub.stop("fay")


def test_the_ledger_learns_why_a_server_went_although_the_hub_was_killed_as_it_did(hub):
    set_grace(hub, 3)
    hub.add_user("hal", ["vision"])
    assert hub.spawn("gil", ON_A100).ready
    his = f"metadata.name={pod_of(hub, 'gil')['metadata']['name']}"
    join(hub, "hal", ON_A100)
    stops_at = moment(wait_for(lambda: running(hub, "gil").get("stops_at")))
    until_the_keeper_has_asked(hub, 2)
    assert usage(hub)  # which waits for the ledger's writes
    hub.kill()
    wait_for(lambda: time.time() > stops_at + 1)
    hub.core.delete_collection_namespaced_pod(hub.namespace, field_selector=his, grace_period_seconds=0)
    hub.start()
    wait_for(lambda: reasons(hub, "gil") == ["preempted"])
    until_ready(hub, "hal")
    hub.stop("hal")
