"""The CPU time of one pass over a long queue, on a large cluster whose GPUs are all taken.

python -m benchmarks.queue_pass cluster.json --pods 10000 --waiters 1000

The real allocator does the work, but the snapshot is filled from the file, with no API server.
"""

import argparse
import json
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import NamedTuple

from gpuspawner.model.annotations import LEASE, Account, HubIdentity, Lease, Owner, Terms, job_name
from gpuspawner.model.cluster.inventory import Inventory
from gpuspawner.model.devices.gpu_types import GpuType
from gpuspawner.model.policy.schema import Policy
from gpuspawner.model.scheduling import Json
from gpuspawner.model.times import HOUR, iso
from gpuspawner.scheduler.allocator import Allocator, Place
from gpuspawner.scheduler.queue.cycle import least_lease
from gpuspawner.scheduler.queue.entries import Waiter
from gpuspawner.scheduler.queue.timers import AT_ONCE
from gpuspawner.scheduler.quota import Person
from gpuspawner.scheduler.request import Request, SoleHome

from . import results
from .timetable import timetable

HUB = HubIdentity("hub", "hub", "lab")
LEASES = 500
PASSES = 21
_BORN = datetime(2026, 1, 1, tzinfo=UTC)
_NOW = datetime(2026, 10, 6, 10, 5, tzinfo=UTC).timestamp()  # fixed, so that runs can be compared
_COUNTS = {1: 70, 2: 15, 4: 10, 8: 5}  # in per cent of requests
_GROUPS = [f"team-{number}" for number in range(10)]
_JOB_SHARE = (
    0.2  # of waiters. Half of their owners have a server running, whose home ties the job to its node.
)


class Passes(NamedTuple):
    """The CPU seconds of each."""

    first: list[float]  # with nothing cached and nobody warned, until none asks for another at once
    later: list[list[float]]  # the same, each time after a pod has given back its GPU


def _policy(inventory: Inventory, lending: bool) -> Policy:
    """A profile for any GPU and one for each model. Half of the groups have a total."""
    most = {gpu.model: max(offer.units for offer in on.values()) for gpu, on in inventory.offers.items()}
    profiles = [
        {"slug": f"p{number}", "gpu": {"model": model, "counts": [n for n in _COUNTS if n <= units]}}
        for number, (model, units) in enumerate([(None, max(most.values())), *most.items()])
    ]
    totals = {group: {"total_gpus": 100} for group in _GROUPS[::2]}
    content: Json = {"profiles": profiles, "limits": {"default": {"gpus": 8}, "groups": totals}}
    if lending:
        model = max(inventory.offers, key=lambda gpu: len(inventory.offers[gpu])).model
        totals |= {group: {"guaranteed": {model: 8}} for group in _GROUPS[1::2]}
        content |= {"preemption": {"min_run_time": "4h"}, "pools": _pools(inventory)}
        content["reservations"] = timetable([profile["slug"] for profile in profiles[:3]], _NOW)
    return Policy.model_validate(content)


def _pools(inventory: Inventory) -> list[Json]:
    """The nodes of the two rarest models are autoscaled. Both pools are at their ceilings."""
    rarest = sorted(inventory.offers.items(), key=lambda item: len(item[1]))[:2]
    return [
        {
            "name": f"pool-{number}",
            "model": gpu.model,
            "labels": {key: value for key, value in next(iter(on.values())).selector if value},
            "gpus_per_node": max(offer.units for offer in on.values()),
            "max_gpus": sum(offer.units for offer in on.values()),
        }
        for number, (gpu, on) in enumerate(rarest)
    ]


def _owner(number: int) -> Owner:
    return Owner(HUB.name, f"user-{number}", Account(number, _BORN))


def _spec(owner: Owner | None, gpus: dict[str, int]) -> Json:
    requests = {"cpu": "100m", "memory": "256Mi"} | {name: str(units) for name, units in gpus.items()}
    volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": owner.user}}] if owner else []
    return {"containers": [{"name": "main", "resources": {"requests": requests}}], "volumes": volumes}


def _tenant(name: str, node: str, gpus: dict[str, int]) -> Json:
    metadata = {"name": name, "namespace": "tenant"}
    return {"kind": "Pod", "metadata": metadata, "spec": _spec(None, gpus) | {"nodeName": node}}


def _server(number: int, node: str, gpu: GpuType, started: float, lending: bool) -> Json:
    owner, groups = _owner(number), frozenset({_GROUPS[number % len(_GROUPS)]})
    lease = Lease(owner.user, owner, gpu.cards, gpu, "p0", groups, "lab")
    if lending:
        lease = replace(lease, terms=Terms("lent" if number % 2 else None, min_run_time=4 * HOUR))
    notes = owner.annotations() | {LEASE: lease.annotation()}
    return {
        "kind": "Pod",
        "metadata": {"name": owner.user, "namespace": "lab", "uid": owner.user, "annotations": notes},
        "spec": _spec(owner, {gpu.resource: 1}) | {"nodeName": node},
        "status": {"phase": "Running", "startTime": iso(started)},
    }


def _fill(inventory: Inventory, pods: int, random: Random, now: float, lending: bool) -> list[GpuType]:
    """One pod for each GPU, and the rest without. Returns the types of this hub's leases, by user."""
    units = [
        (name, gpu) for gpu, on in inventory.offers.items() for name in on for _ in range(on[name].units)
    ]
    random.shuffle(units)
    ours = min(LEASES, len(units) // 2)
    for number, (node, gpu) in enumerate(units):
        if number < ours:
            inventory.add(_server(number, node, gpu, now - random.uniform(0, 48 * HOUR), lending))
        else:
            inventory.add(_tenant(f"gpu-{number}", node, {gpu.resource: 1}))
    names = list(inventory.nodes)
    for number in range(pods - len(units)):
        inventory.add(_tenant(f"cpu-{number}", names[number % len(names)], {}))
    return [gpu for _, gpu in units[:ours]]


def _requests(waiters: int, held: list[GpuType], policy: Policy, random: Random) -> list[Request]:
    jobs, everyone = int(waiters * _JOB_SHARE), range(len(held) + waiters)
    tied = min(jobs // 2, len(held))
    members = {
        g: frozenset(_owner(n).user for n in everyone[i :: len(_GROUPS)]) for i, g in enumerate(_GROUPS)
    }
    by_model = {profile.gpu.model: profile for profile in policy.profiles if profile.gpu}
    requests = []
    for index in range(waiters):
        number = index if index < tied else len(held) + index
        owner, group = _owner(number), _GROUPS[number % len(_GROUPS)]
        person = Person(owner, frozenset({group}), {group: members[group]}, random.expovariate(1 / 50))
        # A third take any GPU. The rest name a model, the common ones more often.
        model = (held[number] if index < tied else random.choice(held)).model
        profile = by_model[None if random.random() < 1 / 3 else model]
        assert profile.gpu
        (count,) = random.choices(profile.gpu.counts, [_COUNTS[n] for n in profile.gpu.counts])
        job = f"j{index}" if index < jobs else None
        pod, home = ("lab", job_name(job) if job else owner.user), SoleHome(("lab", owner.user), False)
        limit = HOUR * random.choice([1, 4, 24]) if job else None
        requests.append(
            Request(person, profile, count, _spec(owner, {}), pod, home=home, job=job, job_time=limit)
        )
    return requests


def _timed(allocator: Allocator) -> tuple[float, float | None]:
    began = time.process_time()
    due = allocator.serve()
    return time.process_time() - began, due


def _until_settled(allocator: Allocator) -> list[float]:
    passes = [_timed(allocator)]
    while (due := passes[-1][1]) and due <= _NOW + AT_ONCE:
        passes.append(_timed(allocator))
    return [took for took, _ in passes]


def measure(nodes: list[Json], pods: int = 10_000, waiters: int = 1000, lending: bool = False) -> Passes:
    inventory, random, now = Inventory.of(nodes), Random(0), _NOW
    policy = _policy(inventory, lending)
    held = _fill(inventory, pods, random, now, lending)
    allocator = Allocator(inventory, HUB, lambda: (policy, None), lambda: now)
    snapshot = allocator.granted()
    for number, request in enumerate(_requests(waiters, held, policy, random)):
        # Not by `join`, which makes a pass for each.
        request = snapshot.follow_home(request)
        waiter = Waiter(
            str(number),
            request,
            least_lease(request, snapshot),
            now - random.uniform(0, 2 * HOUR if lending else HOUR),
        )
        allocator.places[waiter.id] = Place(waiter, lambda: None)
    first = _until_settled(allocator)
    if len(allocator.places) != waiters and not lending:
        raise RuntimeError(f"Only {len(allocator.places)} of {waiters} requests wait; check the nodes.")
    with_gpus, times = [key for key, pod in inventory.pods.items() if pod.gpus], []
    for key in random.sample(with_gpus, min(PASSES, len(with_gpus))):
        inventory.set_pod(key, None)
        times.append(_until_settled(allocator))
    return Passes(first, times)


def run(nodes: list[Json], pods: int = 10_000, waiters: int = 1000) -> None:
    for lending, name in [(False, "limits alone"), (True, "everything on")]:
        first, releases = measure(nodes, pods, waiters, lending)
        later = [took for passes in releases for took in passes]
        results.figure(f"A pass over {waiters:,} waiters, {name}", later, None)
        results.figure("  the worst", [max(later)], 0.05)
        results.figure("  the longest until all is settled", [max(map(sum, releases))], None)
        results.figure(f"  the worst of the {len(first)} after a restart", [max(first)], 0.05)
        results.figure("  until all is settled after a restart", [sum(first)], None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cluster", type=Path, help="what trace_to_cluster.py wrote")
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--waiters", type=int, default=1000)
    options = parser.parse_args()
    run(json.loads(options.cluster.read_text())["items"], options.pods, options.waiters)


if __name__ == "__main__":
    main()
