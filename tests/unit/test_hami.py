"""HAMi's nodes and pods, and the queue on cards that can be divided."""

import json
from dataclasses import replace
from fractions import Fraction
from random import Random

import pytest
from pydantic import ValidationError

from gpuspawner.diagnostics.census import take_census
from gpuspawner.diagnostics.gpu_map import Painter, pods_by_node
from gpuspawner.model.cluster.failed_gpus import FailedGpu
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.cluster.objects import read_node, read_pod
from gpuspawner.model.devices.divided import on_card
from gpuspawner.model.devices.gpu_types import share_resource
from gpuspawner.model.scheduling import selects
from gpuspawner.model.sources import hami
from gpuspawner.model.sources.asking import ask_source
from gpuspawner.model.usage.prices import card_price
from gpuspawner.sandbox.nodes import H100, T4, gpu_node, hami_node, node
from gpuspawner.scheduler.admission.availability import availability, gpu_totals
from gpuspawner.scheduler.admission.decision import decide
from gpuspawner.scheduler.admission.profiles import asked_gpus, with_gpus_of
from gpuspawner.scheduler.pods.placement import place, sized
from gpuspawner.scheduler.queue.own_servers import never_starts
from gpuspawner.scheduler.request import Request
from gpuspawner.scheduler.snapshot import Snapshot

from .builders import GPU, person, pod, policy, request
from .department import GRACE, HOUR, Department

PROFILES = [
    {"slug": "whole", "gpu": {"model": "H100", "counts": [1, 2]}},
    *({"slug": f"{size}", "gpu": {"model": "H100", "memory": f"{size}Gi"}} for size in (4, 10, 30, 60)),
]
MEMORY, PERCENTAGE, CORES = hami.MEMORY, hami.PERCENTAGE, hami.CORES


def registered(text, slots=20, **notes):
    return node("h", annotations={hami.REGISTER: text, **notes}, resources={GPU: slots})


def tenant(name, card, mib, cores=0):
    notes = {hami.ALLOCATED: f"GPU-h-{card},NVIDIA,{mib},{cores}:;"}
    return pod(name, "h", {GPU: 1, MEMORY: mib}, annotations=notes)


def free(inventory, **gpu):
    asked = request(counts=[1], **gpu)
    return availability(asked, Snapshot(policy(), inventory)).free


def two_shares(asked, containers=1):
    spec = {"containers": [{"resources": {"limits": {GPU: 2 // containers, MEMORY: 20480}}}] * containers}
    profile, count = with_gpus_of(request().profile, spec)
    return replace(asked, profile=profile, count=count, spec=spec, sized=True)


def cordoned(uuids):
    manifest = hami_node("h")
    manifest["metadata"]["annotations"][hami.CORDON] = uuids
    return manifest


def put_on_first_card(hub, work):
    hub._set_pod(work, replace(work.pod, requests={**work.pod.requests, on_card(GPU, "GPU-h-0"): 1}))
    hub.settle()


def lab(cards=2, **rules):
    return Department({"h": hami_node("h", H100, cards)}, profiles=PROFILES, **rules)


@pytest.mark.parametrize("tail", ["", ",0,hami-core"])
def test_the_older_annotation_reads_as_cards_and_not_as_slots(tail):
    text = "".join(f"GPU-{n},10,81559,100,NVIDIA-NVIDIA H100 80GB HBM3,0,true{tail}:" for n in range(8))
    inventory = Inventory.of([registered(text, 80)])
    ((gpu, total, unused),) = gpu_totals(inventory)
    assert (gpu.name, gpu.max_shares, total, unused) == ("H100 80 GB", 10, 8, 8)
    assert not inventory.nodes["h"].problems


def test_unhealthy_and_cordoned_cards_are_withdrawn():
    cards = json.loads(hami_node("h", T4, 4)["metadata"]["annotations"][hami.REGISTER])
    del cards[0]["health"]
    read = read_node(registered(json.dumps(cards), 30, **{hami.CORDON: " GPU-h-1, "}))
    assert (read.offers[0].units, read.withdrawn) == (2, ((GPU, 2),))
    assert read.problems[0].startswith("2 of 4 cards are unhealthy or cordoned")


@pytest.mark.parametrize("text", ["[", "[]", "[1]", "[{}]", "a,b:", "GPU-0,0,100,100,T4,0,true:", "{}"])
def test_an_annotation_that_cannot_be_read_offers_nothing(text):
    read = read_node(registered(text))
    assert not read.offers and hami.REGISTER in read.problems[0]


def test_the_annotation_does_not_outlast_its_plugin():
    text = hami_node("h")["metadata"]["annotations"][hami.REGISTER]
    assert not read_node(registered(text, 0)).offers
    assert read_node(registered(text, 2)).offers[0].type.source is None


@pytest.mark.parametrize(
    ("limits", "cards"),
    [
        ({GPU: 1}, 1),
        ({GPU: 2, MEMORY: 20480}, Fraction(1, 2)),
        ({MEMORY: "10240"}, Fraction(1, 8)),
        ({GPU: 1, MEMORY: "8k"}, Fraction(8000, 81920)),
        ({GPU: 1, MEMORY: 81559}, 1),
        ({GPU: 1, MEMORY: 0}, 1),
        ({GPU: 1, PERCENTAGE: 50}, Fraction(40779, 81920)),
        ({GPU: 1, PERCENTAGE: 50, MEMORY: 10240}, Fraction(1, 8)),
        ({GPU: 1, MEMORY: 10240, CORES: 100}, 1),
        ({CORES: 30}, 1),
    ],
)
def test_a_sites_own_request_counts_by_the_memory_that_it_takes(limits, cards):
    spec = {"containers": [{"resources": {"limits": limits}}]}
    profile, count = with_gpus_of(request().profile, spec)
    asked = Request(person(), profile, count, spec, ("ns", "p"), sized=True)
    answer = decide(asked, Snapshot(policy(), Inventory.of([hami_node("h")])))
    assert (answer.node, answer.cards) == ("h", cards)


@pytest.mark.parametrize(
    ("cluster", "answer"),
    [
        ([hami_node("h", count=1)], None),  # left to an autoscaler, like any of a site's that fits no node
        ([hami_node("h"), tenant("a", 0, 70000)], "nodes_full"),
        ([hami_node("h"), tenant("a", 0, 50000)], "h"),
    ],
)
def test_each_of_a_containers_shares_needs_a_card_of_its_own(cluster, answer):
    found = decide(
        two_shares(request()), Snapshot(policy(limits={"default": {"gpus": 4}}), Inventory.of(cluster))
    )
    assert (getattr(found, "code", None) or found.node) == answer


def test_two_containers_may_share_a_card():
    snapshot = Snapshot(policy(), Inventory.of([hami_node("h", count=1)]))
    assert decide(two_shares(request(), containers=2), snapshot).node == "h"


def test_two_shares_take_two_cards_from_their_grant_on_and_can_have_one_cleared():
    hub = lab(preemption={"over_limit": True})
    assert availability(two_shares(hub.request("ada", 1, "whole")), hub.allocator.granted()).free == 6
    spare = hub.ask("bob", 1, "whole", preemptible=True)
    place = hub.allocator.join(two_shares(hub.request("ada", 1, "whole")), lambda: None, hub.now)
    hub.allocator.serve()
    assert place.status.reason.code == "taking_back" and hub.warned == [spare]
    hub.wait(GRACE)
    assert place.outcome.assignment.node == "h" and hub.form("cy", 1, "whole").retryable


def test_a_slice_under_dynamic_mig_is_on_its_card():
    sliced = pod("a", "h", {GPU: 1}, annotations={hami.ALLOCATED: "GPU-h-0[3-0],NVIDIA,81559,100:;"})
    assert free(Inventory.of([hami_node("h", count=1), sliced])) == 0


def test_a_lease_on_a_cordoned_card_stays_borrowed():
    hub = lab(groups={"vision": {"guaranteed": {"H100": 2}}})
    put_on_first_card(hub, borrower := hub.ask("bob", 1, "whole"))
    hub.inventory.add(tenant("a", 1, 81559, cores=100))
    hub.inventory.add(cordoned("GPU-h-0"))
    hub.wait(120)
    assert hub.terms(borrower).borrowed == "lent"


def test_a_server_on_a_cordoned_card_is_not_in_the_way_of_its_owners_job():
    hub = lab()
    put_on_first_card(hub, server := hub.ask("ada", 1, "whole"))
    hub.inventory.add(cordoned("GPU-h-0"))
    job = hub.request("ada", 1, "whole", job=True)
    assert never_starts(job, hub.allocator.granted(), server.request.person.owner.server) is None


def test_a_share_that_has_no_card_yet_is_expected_where_hami_will_put_it():
    small = [tenant(f"small{n}", 0, 4096) for n in range(5)]
    inventory = Inventory.of([hami_node("h"), *small, tenant("large", 1, 40960)])
    assert free(inventory, memory="50Gi") == 1
    inventory.add(pod("new", "h", {GPU: 1, MEMORY: 30720}))
    assert free(inventory, memory="50Gi") == 0


def test_a_cordoned_card_that_is_in_use_is_missed_only_once():
    inventory = Inventory.of([cordoned("GPU-h-0"), tenant("a", 0, 81559, cores=100)])
    assert (free(inventory), gpu_totals(inventory)[0][1:]) == (1, (1, 1))
    painter = Painter(inventory, policy(), {}, {}, False)
    (row,) = painter.node(inventory.nodes["h"], pods_by_node(inventory)["h"])["gpus"]
    assert [(block["state"], block["units"]) for block in row["blocks"]] == [("tenant", 1), ("free", 1)]
    (units,) = take_census(inventory, policy(), {}, {}, True).units.values()
    assert +units == {"free": 1}
    inventory.add(tenant("b", 1, 81559, cores=100))
    assert free(inventory) == 0


def test_a_pod_for_a_plugins_node_is_kept_from_hamis_webhook():
    def labels(name, *nodes):
        inventory, manifest = Inventory.of(nodes), pod("p", None, {GPU: 1})
        ask_source(manifest, inventory.nodes[name].offers[0].type, "id", inventory.offers)
        return manifest["metadata"].get("labels")

    both = hami_node("h"), gpu_node("plugin")
    assert labels("plugin", *both) == {"hami.io/webhook": "ignore"}
    assert labels("h", *both) is labels("plugin", gpu_node("plugin")) is None


def test_a_share_fits_on_one_card_and_not_in_their_sum():
    inventory = Inventory.of([hami_node("h"), tenant("a", 0, 50000), tenant("b", 1, 60000)])
    assert [free(inventory, memory=size) for size in ("10Gi", "30Gi", "40Gi")] == [5, 1, 0]
    assert free(inventory) == 0
    assert decide(request(counts=[1], memory="40Gi"), Snapshot(policy(), inventory)).retryable
    assert decide(request(counts=[1], memory="90Gi"), Snapshot(policy(), inventory)).code == "no_such_gpu"


def test_a_card_takes_only_so_many_pods_and_one_with_all_its_cores_is_whole():
    inventory = Inventory.of([hami_node("h", shares=3), tenant("a", 0, 100), tenant("b", 1, 100, cores=100)])
    assert free(inventory, memory="1Gi") == 2


def test_a_failed_card_closes_its_node_until_that_very_card_is_cordoned():
    manifest = hami_node("h", count=3)
    manifest["metadata"]["annotations"][hami.CORDON] = "GPU-h-0"
    inventory = Inventory.of([manifest])
    for uuid, shares in (("GPU-h-0", 2), ("GPU-h-1", 0)):
        inventory.set_failed_gpus([FailedGpu(uuid, "h", "0", 79, 0)])
        assert free(inventory, memory="60Gi") == shares


def test_a_share_is_priced_by_its_cards_memory_and_not_its_own():
    (card,) = Inventory.of([hami_node("h")]).offers
    share = replace(card, model="NVIDIA H100 PCIe").share(40 * 1024)
    assert card_price({"H100 80GB": 4, "H100 40GB": 1}, share.model, share.name) == 4


def test_an_init_containers_card_is_not_counted():
    manifest = tenant("a", 0, 1000)
    manifest["spec"]["initContainers"] = [{"resources": {"limits": {GPU: 1}}}]
    manifest["metadata"]["annotations"][hami.ALLOCATED] = "GPU-h-1,NVIDIA,81559,100:;GPU-h-0,NVIDIA,1000,0:;"
    assert read_pod(manifest).gpus == {share_resource(1000): 1}


def test_a_share_is_asked_for_in_hamis_terms_and_kept_off_other_nodes():
    inventory = Inventory.of([hami_node("h"), hami_node("t", T4), gpu_node("plugin", H100)])
    asked = request(counts=[1], model="H100 80GB", memory="20Gi")
    answer, spec = decide(asked, Snapshot(policy(), inventory)), asked.spec
    spec["containers"][0]["resources"] = sized({"limits": {PERCENTAGE: 10, CORES: 25}}, answer)
    limits = spec["containers"][0]["resources"]["limits"]
    assert limits.items() >= {GPU: "1", MEMORY: "20480", CORES: 25}.items() and PERCENTAGE not in limits
    assert asked_gpus(spec) == (answer.type.resource, 1)
    assert (answer.type.name, answer.cards) == ("20 GB share of H100 80 GB", Fraction(1, 4))
    place(spec, asked, answer, inventory, policy())
    assert [name for name, one in inventory.nodes.items() if selects(spec, name, one.labels)] == ["h"]


@pytest.mark.parametrize("gpu", [{"counts": [1, 2]}, {"sharing": "mig"}, {"resource": GPU}])
def test_a_share_goes_with_no_other_way_of_asking(gpu):
    with pytest.raises(ValidationError):
        policy(profiles=[{"slug": "p", "gpu": {"memory": "10Gi", **gpu}}])


def test_the_map_and_the_metrics_count_a_divided_card_once():
    inventory = Inventory.of([hami_node("h", count=3), tenant("a", 0, 10240), tenant("b", 0, 10240)])
    drawn = Painter(inventory, policy(), {}, {}, False).node(
        inventory.nodes["h"], pods_by_node(inventory)["h"]
    )
    assert [(row["type"], [(b["state"], b["units"]) for b in row["blocks"]]) for row in drawn["gpus"]] == [
        ("H100 80 GB", [("divided", 1), ("free", 2)]),
        ("10 GB share of H100 80 GB", [("tenant", 1), ("tenant", 1)]),
    ]
    (units,) = take_census(inventory, policy(), {}, {}, True).units.values()
    assert +units == {"other_tenant": 1, "free": 2}


def test_shares_count_as_fractions_of_a_limit_and_queue_for_a_card():
    hub = lab(1, gpus=1)
    first, second = hub.ask("ada", profile="30"), hub.ask("ada", profile="30")
    assert hub.ask("ada", profile="30").code == "limit_in_use"
    third = hub.ask("bob", profile="30")
    assert (first.node, second.node, third.code) == ("h", "h", "gpus_in_use")
    hub.restart()
    hub.end(first)
    assert third.node == "h"


@pytest.mark.parametrize("large", ["whole", "60"])
def test_small_shares_cannot_pass_a_large_request_for_ever(large):
    hub = lab(1)
    small = [hub.ask(f"user{n}", profile="10") for n in range(3)]
    waiter = hub.ask("ada", profile=large)
    late = hub.ask("bob", profile="10")
    assert not (waiter.node or late.node)
    for one in small:
        hub.end(one)
        assert waiter.node or not late.node
    assert waiter.node == "h"


def test_shares_are_only_lent_a_guaranteed_card_and_give_it_back():
    hub = lab(1, groups={"vision": {"guaranteed": {"H100": 1}}})
    shares = [hub.ask(name, profile="10") for name in ("ada", "bob")]
    assert [hub.terms(one).borrowed for one in shares] == ["lent", "lent"]
    member = hub.ask("vision-cy", profile="whole")
    assert hub.warned == shares
    hub.wait(GRACE)
    assert hub.running == [member]


def test_a_class_of_shares_has_its_card_on_time_and_cannot_book_a_guaranteed_one():
    hub = lab(2, groups={"vision": {"guaranteed": {"H100": 1}}})
    assert hub.book(5 * HOUR, profile="10", count=8).code == "booking_too_large"
    assert hub.book(5 * HOUR, profile="10", count=7) is None
    member, other = hub.ask("vision-cy", profile="whole"), hub.ask("ada", profile="whole")
    assert [hub.terms(one).borrowed for one in (member, other)] == [None, "lent"]
    hub.wait(5 * HOUR)
    students = [hub.ask(f"course-s{n}", profile="10") for n in range(7)]
    assert hub.running == [member, *students]


@pytest.mark.parametrize("seed", range(10))
def test_no_card_is_ever_granted_beyond_its_memory_or_its_slots(seed):
    """Pods are given cards as HAMi's binpack policy does, and the hub must never ask for one that has none."""
    random, inventory, cards = Random(seed), Inventory.of([hami_node("h", count=3, shares=4)]), [{}, {}, {}]
    for step in range(150):
        size = random.choice([4, 10, 30, 60, None])
        mib = size * 1024 if size else H100.memory_mib
        fitting = [c for c in cards if len(c) < 4 and sum(c.values()) + mib <= H100.memory_mib]
        assert bool(free(inventory, **({"memory": f"{size}Gi"} if size else {}))) == bool(fitting)
        if fitting and random.random() < 0.6:
            card = max(fitting, key=lambda card: sum(card.values()) / H100.memory_mib + len(card) / 4)
            card[name := f"p{step}"] = mib
            index = next(n for n, one in enumerate(cards) if one is card)
            inventory.add(tenant(name, index, mib, cores=0 if size else 100))
        elif card := random.choice(cards):
            inventory.set_pod(("other", card.popitem()[0]), None)
