"""What is cached, packed or skipped for speed gives the same answer as doing it all afresh."""

import gc
import json
import math
import operator
import weakref
from collections import Counter
from dataclasses import replace
from fractions import Fraction
from itertools import product
from random import Random

import msgspec
import pytest

from gpuspawner.hub.web.page.sharing import SharedAnswer, encoded, joined
from gpuspawner.kube.api import Page
from gpuspawner.model.cluster import packed
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.objects import read_pod
from gpuspawner.model.devices.gpu_types import GpuType
from gpuspawner.model.times import HOUR
from gpuspawner.sandbox.nodes import A100, T4, gpu_node
from gpuspawner.scheduler import calendar
from gpuspawner.scheduler.admission import lending
from gpuspawner.scheduler.admission.availability import availability
from gpuspawner.scheduler.admission.decision import decide
from gpuspawner.scheduler.admission.profiles import default_profiles
from gpuspawner.scheduler.allocator import Allocator
from gpuspawner.scheduler.calendar import Calendar, Commitment, LastLayouts
from gpuspawner.scheduler.coverage import coverage_of
from gpuspawner.scheduler.layouts import Ground, Tenancy, fill
from gpuspawner.scheduler.queue import preemption
from gpuspawner.scheduler.queue.takeable import Takeable
from gpuspawner.scheduler.queue.timers import AT_ONCE
from gpuspawner.scheduler.request import SoleHome
from gpuspawner.scheduler.snapshot import Snapshot
from gpuspawner.scheduler.uptake import Uptake, uptake_of
from gpuspawner.scheduler.victims import Search

from .builders import GPU, HUB, as_job, person, pod, policy, request
from .department import Department

WHOLE, HALF = GpuType(GPU, "T4"), GpuType(GPU, "T4", sharing="mps", replicas=2)


def laid_out_on_every_slot(capacities, tenancies, commitments):
    room, own = dict(capacities), {one: Counter() for one in (*commitments, None)}
    for slot, units, _, under in tenancies:
        own.setdefault(under, Counter())[slot] += min(units, max(0, room[slot]))
        room[slot] -= units
    choosiest, spare = sorted(commitments, key=lambda one: (len(one.slots), -one.block)), dict(room)
    results = [fill(one, one.block, spare, own[one]) for one in choosiest]
    split = sum(result.missing + result.split for result in results)
    if any(result.missing for result in results):
        results = [fill(one, 1, room, own[one]) for one in choosiest]
        spare = {slot: min(units, spare[slot]) for slot, units in room.items()}
    return {one: r.missing for one, r in zip(choosiest, results, strict=True) if r.missing}, split, spare


@pytest.mark.parametrize("seed", range(40))
def test_layouts_that_share_steps_and_skip_slots_are_those_made_on_every_slot(seed):
    chance = Random(seed)
    capacities = {(f"n{n:02}", GPU): chance.choice([1, 2, 4, 8]) for n in range(chance.choice([4, 15, 60]))}
    slots = list(capacities)
    places = [dict.fromkeys(some, chance.choice([WHOLE, HALF])) for some in (slots, slots[::2], slots[:5])]
    most = [{}, {slot: chance.randint(0, 8) for slot in slots}]
    commitments = [
        Commitment(str(n), chance.choice([Fraction(3, 2), 8, 20]), chance.choice(places), block, most=limits)
        for n in range(12)
        for block, limits in [chance.choice([(1, most[0]), (1, most[1]), (4, {}), (8, {})])]
    ]

    def tenancy():
        return Tenancy(
            chance.choice(slots), chance.choice([1, 2]), 1, chance.choice([None, *commitments[:2]])
        )

    tenancies = [tenancy() for _ in range(len(slots) // 2)]
    ground = Ground(capacities, tenancies, {})
    for _ in range(30):
        moment, new = [*commitments[:2], *chance.sample(commitments[2:], 2)], chance.choice([None, tenancy()])
        missing, split, spare, _ = ground.lay_out(moment, new)
        expected = laid_out_on_every_slot(capacities, [*tenancies, *([new] if new else [])], moment)
        assert (missing, split, dict(spare)) == expected


def test_pods_without_gpus_are_a_sum_on_their_node_however_they_change():
    chance, inventory, live = Random(0), Inventory(), {}
    sizes = [{}, {"cpu": "0"}, {"cpu": "250m", "memory": "1Gi"}, {"ephemeral-storage": "1Ti"}, {GPU: 1}]
    for _ in range(500):
        name, phase = f"p{chance.randrange(12)}", chance.choice(["Running", "Running", "Succeeded"])
        inventory.add(manifest := pod(name, chance.choice(["a", "b"]), chance.choice(sizes), phase))
        live["other", name] = read_pod(manifest)
        assert all(inventory.pod(key) == one for key, one in live.items())
        assert inventory.pods == {key: one for key, one in live.items() if one and one.gpus}
        for node in "ab":
            here = (Counter(one.requests) for one in live.values() if one and one.node == node)
            assert +inventory.requested.get(node, Counter()) == sum(here, Counter())


def test_a_packed_table_answers_as_a_dictionary_does(monkeypatch):
    monkeypatch.setattr(packed, "_BUCKETS", 2)
    chance, table, plain = Random(0), packed.PackedTable(), {}
    words = ["", "a", "aa", "a a", "é"]
    for _ in range(1000):
        key, before, copy = (chance.choice(words), chance.choice(words)), dict(plain), table.copy()
        if chance.random() < 0.5:
            plain[key] = chance.choice(words)
            table.put(key, plain[key])
        else:
            assert table.pop(key) == plain.pop(key, None)
        assert sorted((one, table.get(one)) for one in table) == sorted(plain.items())
        assert sorted(table.named("a")) == sorted(one for one in plain if one[1] == "a")
        assert {one: copy.get(one) for one in copy} == before


def test_a_dumped_pod_with_an_impossible_name_is_counted_like_any_other():
    inventory = Inventory.of([pod(name, "a", {"cpu": 1}) for name in ("p\tq", "p", "p\n", "p\tq")])
    assert inventory.requested["a"]["pods"] == 3 and inventory.hosts_of({"p"}) == {"p": "a"}


def test_the_objects_of_a_page_are_gone_before_a_collection_can_age_them():
    items = [pod(f"p{n}", "a", {"cpu": 1}) | {"more": [[] for _ in range(100)]} for n in range(100)]
    text = json.dumps({"metadata": {}, "items": items})
    gc.collect()
    before = gc.get_stats()
    assert all(map(operator.eq, msgspec.json.decode(text, type=Page), items))
    assert gc.get_stats() == before


def test_pods_without_gpus_give_the_garbage_collector_nothing_to_visit():
    inventory = Inventory.of([pod("first", "a", {"cpu": 1})])
    gc.collect()
    before = len(gc.get_objects())
    for number in range(2000):
        inventory.add(pod(f"p{number}", "a", {"cpu": 1}))
    assert len(gc.get_objects()) - before < 200 and inventory.requested["a"]["pods"] == 2001


def test_the_nodes_with_a_label_follow_every_change():
    chance, inventory = Random(0), Inventory()
    for _ in range(100):
        name = chance.choice("abcd")
        if chance.random() < 0.3:
            inventory.set_node(("", name), None)
        else:
            inventory.add(gpu_node(name, T4, chance.choice([1, 2]), labels={"pool": chance.choice("xy")}))
        in_x = [node for node in inventory.nodes.values() if node.labels["pool"] == "x"]
        assert inventory.labelled({"pool": "x"}) == in_x


def test_a_home_is_followed_alike_with_and_without_a_whole_snapshot():
    rules, now = policy(limits={"default": {"gpus": 8}}), [0.0]
    inventory = Inventory.of([gpu_node(f"n{n}", A100, 1) for n in range(3)])
    allocator = Allocator(inventory, HUB, lambda: (rules, None), lambda: now[0])
    servers = [replace(request(who=person(name)), pod=("ns", name)) for name in "abc"]
    servers = [replace(one, home=SoleHome(one.pod, False)) for one in servers]
    jobs = [as_job(one, f"j{number}") for number, one in enumerate(servers)]

    def tied():
        followed = [allocator.follow_home(job) for job in jobs]
        assert followed == [allocator.granted().follow_home(job) for job in jobs]
        return [bool(one.home_affinity) for one in followed]

    grants = [allocator.join(one, lambda: None, 0).outcome for one in servers[:2]]
    assert tied() == [True, True, False]
    allocator.note_attaching("cpu", as_job(servers[2], "cpu"))
    allocator.expect_pod(grants[0], True)
    allocator.release(grants[0])
    assert tied() == [False, True, True]
    now[0] += HOUR
    allocator.release(grants[1])
    assert tied() == [False, False, True]


@pytest.mark.parametrize("seed", range(6))
def test_terms_are_the_same_with_and_without_short_cuts(seed, monkeypatch):
    def day():
        chance = Random(seed)
        classes = [
            {"name": f"c{n}", "groups": ["course"], "profile": "class", "count": chance.choice([4, 8])}
            | {"when": f"daily {2 * n:02}:00-{2 * n + 1:02}:00", "timezone": "UTC"}
            for n in range(12)
        ]
        guarantee = {"vision": {"guaranteed": {"A100": 4}}}
        lab = Department({f"n{n}": 4 for n in range(7)}, groups=guarantee, reservations=classes)
        for number in range(26):
            user = chance.choice(["", "", "vision-"]) + f"u{number}"
            lab.ask(user, chance.choice([1, 1, 2]), seconds=chance.choice([None, None, HOUR, 5 * HOUR]))
        return [(work.node, work.pod and lab.terms(work), work.code) for work in lab.work]

    with monkeypatch.context() as large:
        large.setattr(calendar, "FEW_SLOTS", 3 if seed % 2 else 100)
        quick = day()
    monkeypatch.setattr(LastLayouts, "put", lambda *_: None)
    monkeypatch.setattr(LastLayouts, "first_alike", lambda _, moment: moment)
    assert day() == quick and any(terms and terms.borrowed for _, terms, _ in quick)


@pytest.mark.parametrize("seed", range(4))
def test_victims_are_the_same_with_and_without_short_cuts(seed, monkeypatch):
    def day():
        chance, seen = Random(seed), []
        groups = {"vision": {"guaranteed": {"A100": 4}}, "nlp": {"guaranteed": {"A100": 4}, "total_gpus": 5}}
        sizes = {f"n{n}": chance.choice([2, 4]) for n in range(6)}
        lab = Department(sizes, groups=groups, preemption={"min_run_time": "1h"})
        lab.book(3 * HOUR, count=3)
        for number in range(30):
            user = chance.choice(["", "", "vision-", "nlp-"] if number > 12 else [""]) + f"u{number}"
            lab.ask(user, chance.choice([1, 1, 2, 4]), job=chance.random() < 0.3)
            lab.wait(600)
            seen.append([(work.node, work.code, work.pod and lab.deadline(work)) for work in lab.work])
        assert any(work.stops for work in lab.work)
        return seen

    quick = day()
    monkeypatch.setattr(Takeable, "worth_taking", lambda _, leases, *__: list(leases))
    monkeypatch.setattr(Search, "_is_needed_by_others", lambda *_: False)
    monkeypatch.setattr(Calendar, "may_claim", lambda *_: True)
    monkeypatch.setattr(Snapshot, "_forget_derived", forget_everything)
    assert day() == quick


class Settling(Department):
    def after_cycle(self):
        """No time passes between cycles that follow at once."""
        for _ in range(50):
            self.due = self.allocator.serve() or math.inf
            if self.due > self.now + AT_ONCE:
                return
        raise AssertionError("The cycles do not come to an end.")


@pytest.mark.parametrize("seed", range(3))
def test_waiters_who_lose_their_rooms_to_each_other_settle_alike_in_one_cycle_and_in_many(seed, monkeypatch):
    def day(most_searches):
        monkeypatch.setattr(preemption, "_MOST_SEARCHES", most_searches)
        chance, seen = Random(seed), []
        lab = Settling({f"n{n}": 2 for n in range(8)}, preemption={"min_run_time": "1h"})
        for number in range(16):
            lab.ask(f"u{number}")
            lab.wait(1)
        for number in range(6):
            lab.ask(f"large{number}", 2)
        while not lab.warned:
            lab.wait(60)
        for name in chance.sample(sorted({work.node for work in lab.warned}), 3):
            lab.inventory.add(pod(f"on-{name}", name, {GPU: 1}))
            lab.settle()
            seen.append([(work.node, work.code, work.pod and lab.deadline(work)) for work in lab.work])
            lab.wait(60)
        lab.wait(HOUR)
        return seen, [(work.node, work.starts, work.stops) for work in lab.work]

    assert day(1) == day(100)


def test_students_who_wait_for_their_class_to_be_cleared_do_not_keep_others_from_being_warned():
    lab = Settling({"n1": 8, "n2": 8, "n3": 4}, groups={"vision": {"guaranteed": {"A100": 4}}})
    assert not lab.book(HOUR, count=16)
    borrowers = [lab.ask(f"u{number}") for number in range(20)]
    while not lab.warned:
        lab.wait(10)
    students = [lab.ask(f"course-{number}", profile="class") for number in range(12)]
    assert {one.code for one in [*students, lab.ask("vision-ada", 4)]} == {"taking_back"}
    assert lab.warned == borrowers


def test_nobody_takes_a_free_gpu_from_a_waiter_whose_search_is_put_off():
    lab = Settling({f"n{n}": 2 for n in range(5)}, preemption={"min_run_time": "1h"})
    ending = [lab.ask(f"u{number}") for number in range(10)][::2]
    lab.allocator.restoring = True  # so that one cycle finds all of the waiters, and a GPU on each node
    large = [lab.ask(f"large{number}", 2) for number in range(5)]
    lab.now += 1
    small = lab.ask("small")
    lab.now += 24 * HOUR
    lab.end(*ending)
    lab.allocator.restoring = False
    lab.settle()
    assert {one.code for one in large} == {"taking_back"} and not small.pod


def test_a_lease_that_leaves_the_uptake_as_it_is_would_count_towards_nothing():
    lab = Department({"n1": 4, "n2": 4}, groups={"vision": {"guaranteed": {"A100": 3}}})
    for number, count in enumerate([1, 1, 2, 1, 2]):
        lab.ask(f"vision-{number}", count)
        lab.wait(1)
    snapshot, kept = lab.allocator.granted(), []
    before = uptake_of(snapshot)
    for one in list(snapshot.allocations):
        with snapshot.simulate([one]):
            quick, afresh = uptake_of(snapshot), Uptake(snapshot)
            assert (quick.used, quick.within) == (afresh.used, afresh.within)
            kept.append(quick is before)
    assert kept == [False, False, False, True, True]


def forget_everything(snapshot, _):
    snapshot.derived_from_members, snapshot.derived_from_promises = {}, {}


def test_limits_are_the_same_from_the_few_leases_that_bear_on_them():
    lab = Department({"n1": 4, "n2": 4}, groups={"vision": {"total_gpus": 5, "guaranteed": {"A100": 4}}})
    for user, count in [
        ("u1", 4),
        ("u2", 2),
        ("vision-ada", 2),
        ("vision-ben", 2),
        ("vision-ben", 2),
        ("u2", 1),
    ]:
        lab.ask(user, count)
    people = [work.request.person for work in lab.work]
    people += [replace(people[0], owner=replace(people[0].owner, user="renamed"))]
    people += [replace(people[2], members={"vision": frozenset({"u2"})})]
    assert lab.waiting and lab.warned
    for who in people:
        few, whole = lab.allocator.limits_snapshot(who), lab.allocator.snapshot(who, None)
        assert few.caps(who) == whole.caps(who) and len(few.leases) < len(whole.leases)


def test_a_snapshot_and_what_was_derived_from_it_go_without_the_garbage_collector():
    lab = Department({"n1": 4}, groups={"vision": {"guaranteed": {"A100": 2}}})
    lab.ask("vision-ada", 1)
    snapshot = lab.allocator.snapshot(lab.work[0].request.person, None)
    assert not any(coverage_of(snapshot).missing()) and uptake_of(snapshot).within
    left = [weakref.ref(one) for one in (snapshot, coverage_of(snapshot), uptake_of(snapshot))]
    del snapshot
    assert not any(one() for one in left)


def test_open_pages_share_an_answer_only_until_they_would_ask_again():
    now, content = [0.0], {"nodes": [{"name": 'a"b'}], "doubt": None}
    shared = SharedAnswer(lambda: now[0])
    assert shared.recent() is None
    shared.keep(0, 0.05, encoded(content))
    shared.keep(-1, 0.05, encoded({"begun": "earlier, and finished later"}))
    now[0] = 4.9
    assert json.loads(joined(shared.recent()[1])) == content
    now[0] = 5
    assert shared.recent() is None


def test_pages_ask_less_often_while_many_are_open():
    now = [0.0]
    shared = SharedAnswer(lambda: now[0])
    for viewer in [*range(20), 0]:
        shared.note_viewer(viewer)
    assert (shared.refresh_seconds(0), shared.refresh_seconds(9)) == (10, 60)
    now[0] = HOUR
    assert shared.refresh_seconds(0) == 3


def busy_department(chance):
    images = [{"name": "torch:1"}, {"name": "jax:1"}]
    lab = Department(
        {"a": 4, "b": 4, "c": 2, "t": 4},
        profiles=[
            {"slug": "a100", "gpu": {"model": "A100", "counts": [2, 1, 3, 5]}, "images": images},
            {"slug": "any", "gpu": {"counts": [1, 2, 4]}},
        ],
        groups={"vision": {"guaranteed": {"A100": chance.choice([2, 3])}}},
        pools=[{"name": "more", "model": "A100", "gpus_per_node": 2, "max_gpus": 2, "labels": {"pool": "a"}}]
        * (chance.random() < 0.2),
    )
    for n in range(chance.randint(0, 2)):
        lab.ask(f"early{n}", chance.choice([1, 2]))
    for _ in range(2):
        lab.book(chance.choice([0, 300, HOUR]), profile="a100", count=chance.choice([1, 2, 3]))
    if chance.random() < 0.3:
        lab.book(HOUR, node=chance.choice("abc"))
    for n in range(chance.randint(0, 6)):
        lab.ask(chance.choice([f"u{n}", f"vision-{n}", f"course-{n}"]), chance.choice([1, 2, 4]))
    return lab


def test_each_choice_of_a_form_gets_the_answer_that_it_gets_alone(monkeypatch):
    seen = set()
    labs, chance = [busy_department(Random(seed)) for seed in range(25)], Random(0)
    for (seed, lab), user in product(enumerate(labs), ["u0", "vision-new", "course-new"]):
        who = lab.request(user).person
        shared = lab.allocator.snapshot(who, None)
        for profile in lab.policy.profiles:
            asked = lab.request(user, profile=profile.slug, seconds=chance.choice([None, 600]))
            asked = replace(asked, person=who, images=tuple(profile.images))
            found = availability(asked, shared)
            choices = [(replace(asked, count=count), answer) for count, answer in found.counts.items()]
            choices += [(replace(asked, images=(image,)), answer) for image, answer in found.images]
            with monkeypatch.context() as slowly:
                slowly.setattr(lending, "_may_be_needed", lambda *_: True)
                for alone, answer in choices:
                    assert answer == decide(alone, lab.allocator.snapshot(who, None)), (seed, user)
                    seen.add(getattr(answer, "code", None) or answer.terms.borrowed or bool(answer.pool))
    assert {False, True, "lent", "taking_back", "gpus_reserved", "node_in_maintenance", "over_limit"} <= seen


@pytest.mark.parametrize("lengths", [(HOUR, 5 * HOUR), (5 * HOUR, HOUR)])
def test_a_node_that_is_withheld_twice_names_the_later_end(lengths):
    lab = Department({"a": 4}, bookings={"release_after": "1d"})
    for length in lengths:
        assert lab.book(0, length, count=2) is None
    assert lab.form("ada", 4).params == {"until": lab.now + 5 * HOUR}


def test_a_default_profiles_counts_follow_the_largest_node():
    inventory = Inventory.of([gpu_node("small", T4, 2)])

    def counts():
        return default_profiles(inventory, {}, True)[1].gpu.counts

    assert counts() == [1, 2]
    inventory.add(gpu_node("large", T4, 4))
    assert counts() == [1, 2, 3, 4]
    inventory.set_node(("", "large"), None)
    assert counts() == [1, 2]
