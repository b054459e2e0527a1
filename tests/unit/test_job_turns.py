"""How jobs take turns and fill gaps, on the real allocator and a virtual clock."""

from dataclasses import replace

import pytest

from gpuspawner.messages.reasons import sentence
from gpuspawner.model.annotations import JOB, LEASE
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.reasons import Reason, Refused
from gpuspawner.model.times import DAY, HOUR, iso
from gpuspawner.sandbox.nodes import A100, T4, gpu_node
from gpuspawner.scheduler.allocator import Allocator
from gpuspawner.scheduler.holdings import Assumption
from gpuspawner.scheduler.request import SoleHome

from .builders import GPU, HUB, as_job, person, pod, policy, request
from .department import Department


class Lab:
    def __init__(self, *nodes, limit=1, **content):
        self.time, self.places = 10.0**9, {}
        self.inventory = Inventory.of(gpu_node(f"n{i}", A100, gpus) for i, gpus in enumerate(nodes))
        rules = policy(limits={"default": {"gpus": limit}}, **content)
        self.allocator = Allocator(self.inventory, HUB, lambda: (rules, None), lambda: self.time)

    def ask(self, name, count=1, seconds=None, job=True, home=None):
        """The first letter of `name` is its user."""
        asked = replace(request(person(name[0], server="" if job else name), count), home=home)
        self.time += 1
        self.places[name] = self.allocator.join(
            as_job(asked, name, seconds) if job else asked, lambda: None, self.time
        )

    def running(self):
        return [name for name, place in self.places.items() if isinstance(place.outcome, Assumption)]

    def end(self, name, after=60):
        self.time += after
        self.allocator.release(self.places.pop(name).outcome)
        self.allocator.serve()

    def drain(self, after=60):
        order = []
        while self.running():
            order.append(self.running()[0])
            self.end(order[-1], after)
        return order


@pytest.mark.parametrize("limit", [1, 8])
def test_two_sweeps_alternate_however_long_the_first_has_waited(limit):
    lab = Lab(1, limit=limit)
    for n in range(50):
        lab.ask(f"a{n}")
    lab.time += DAY
    for n in range(3):
        lab.ask(f"b{n}")
    order = lab.drain()
    assert [name for name in order if name[0] == "a"] == [f"a{n}" for n in range(50)]
    assert "".join(name[0] for name in order[:8]) in ("abababaa", "aabababa")


def test_gpus_that_come_free_together_are_dealt_round():
    lab = Lab(4, limit=4)
    lab.ask("z", 4)
    for name in ("a1", "a2", "a3", "a4", "b1", "c1"):
        lab.ask(name)
    lab.end("z")
    assert lab.running() == ["a1", "a2", "b1", "c1"]


def test_a_large_job_is_not_starved_by_its_owners_small_ones():
    lab = Lab(4, 4, limit=4)
    for name, count in [("a1", 1), ("a2", 4), ("a3", 1)]:
        lab.ask(name, count)
    assert lab.running() == ["a1"]
    assert lab.drain() == ["a1", "a2", "a3"]


def test_the_owners_server_goes_before_their_jobs_even_within_the_limit():
    lab = Lab(1, limit=4)
    for name in ("z", "a1", "a2"):
        lab.ask(name)
    lab.ask("a-server", job=False)
    assert lab.drain() == ["z", "a-server", "a1", "a2"]


def test_waiting_jobs_neither_fill_the_queue_nor_need_it():
    lab = Lab(1, queue={"max_length": 1})
    for name in ("a1", "a2", "a3"):
        lab.ask(name)
    lab.ask("b-server", job=False)
    with pytest.raises(Refused, match="queue_full"):
        lab.ask("c-server", job=False)
    lab = Lab(1, queue={"enabled": False})
    for name in ("a1", "b1"):
        lab.ask(name)
    assert lab.drain() == ["a1", "b1"]


def test_a_job_outwaits_a_server_and_then_gives_up():
    lab = Lab(1)
    for name in ("z", "a1"):
        lab.ask(name)
    lab.time += 2 * DAY
    lab.time = lab.allocator.serve()
    lab.allocator.serve()
    assert lab.places["a1"].outcome == Reason("waited_too_long", longest=7 * DAY)


def test_a_sweep_that_takes_longer_than_the_longest_wait_runs_to_its_end():
    lab = Lab(1)
    for n in range(10):
        lab.ask(f"a{n}")
    order = []
    while lab.running():
        order += lab.running()
        lab.time += 2 * DAY
        lab.allocator.serve()
        lab.end(order[-1])
    assert len(order) == 10


def test_a_job_that_only_its_owners_server_keeps_out_says_so_and_holds_no_node():
    lab = Lab(2, limit=4)
    lab.ask("a-server", job=False)
    lab.ask("a1", 2)
    assert lab.places["a1"].status.reason.code == "server_has_gpus"
    lab.ask("b1")
    assert lab.drain() == ["a-server", "b1", "a1"]


@pytest.mark.parametrize(
    ("occupant", "filler", "fills"),
    [
        (HOUR, HOUR / 2, True),
        (HOUR, 2 * HOUR, False),
        (HOUR, None, False),
        (None, 3 * HOUR, True),  # within the hold, which is all that is known
        (None, 5 * HOUR, False),
        (DAY, 5 * HOUR, False),
    ],
)
def test_a_job_fills_a_held_node_only_if_it_ends_in_time(occupant, filler, fills):
    lab = Lab(4, limit=4, queue={"hold": "4h"})
    lab.ask("z", seconds=occupant)
    lease = lab.places.pop("z").outcome.lease
    notes = {**lease.owner.annotations(), LEASE: lease.annotation()}
    manifest = pod("z-pod", "n0", {GPU: 1}, namespace="ns", annotations=notes, labels={JOB: "z"})
    manifest["spec"]["activeDeadlineSeconds"], manifest["status"]["startTime"] = occupant, iso(lab.time)
    lab.inventory.add(manifest)
    lab.allocator.saw(lab.inventory.pods["ns", "z-pod"])
    lab.ask("big", 4, job=False)
    for user in "cdef":
        lab.ask(user, seconds=filler)
    assert lab.running() == (["c", "d", "e"] if fills else [])


def test_jobs_that_share_a_home_on_one_node_at_a_time_are_granted_the_same_node():
    lab = Lab(2, 2, limit=4)
    for name in ("y", "z"):
        lab.ask(name, 2)
    for name in ("a1", "a2", "a3"):
        lab.ask(name, home=SoleHome(("ns", "home"), one_pod=False))
    lab.allocator.release(lab.places.pop("y").outcome)
    lab.end("z")
    assert len({lab.places[name].outcome.assignment.node for name in lab.running()}) == 1
    assert lab.running() == ["a1", "a2"]


def test_a_job_beside_its_home_starts_once_its_groups_total_for_that_model_allows():
    lab = Lab(4)
    lab.inventory.add(gpu_node("t4", T4, 1))
    rules = policy(limits={"default": {"gpus": 4}, "groups": {"g": {"total_gpus_by_model": {"A100": 2}}}})
    allocator, home = Allocator(lab.inventory, HUB, lambda: (rules, None)), SoleHome(("ns", "home"), False)
    own, other = (request(person(name, ["g"]), model="A100") for name in "ab")
    job = as_job(replace(request(own.person), home=home), "a1")
    _, held, waits = (
        allocator.join(asked, lambda: None, 9e9) for asked in (replace(own, home=home), other, job)
    )
    assert waits.outcome is None
    allocator.leave(held)
    allocator.serve()
    assert waits.outcome.assignment.node == "n0"


def test_jobs_run_one_at_a_time_on_a_home_for_one_pod():
    lab = Lab(4, limit=4)
    for name in ("a1", "a2"):
        lab.ask(name, home=SoleHome(("ns", "home"), one_pod=True))
    cause = Reason("home_serves_one_pod", holder=("job", "a1"))
    assert lab.places["a2"].status.reason == Reason("waits_for_home", cause=cause)
    assert lab.drain() == ["a1", "a2"]


def test_what_is_kept_for_a_groups_waiter_does_not_read_as_held():
    lab = Department({"n": 8}, groups={"nlp": {"total_gpus": 4}})
    first, _ = lab.ask("nlp-ada", 2, job=True), lab.ask("nlp-bob", 4, job=True)
    assert "already holds 2, with more kept for a member" in sentence(lab.form("nlp-cy"))
    lab.end(first)
    lab.ask("nlp-ada", 4, job=True)
    assert "already holds 4;" in sentence(lab.form("nlp-cy"))
