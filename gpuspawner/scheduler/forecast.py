"""The cluster and the queue, as `queue/estimates.py` plays them forward."""

import math
from collections import Counter
from collections.abc import Iterable

from ..model.cluster.objects import Pod
from ..model.usage.records import Record, Usage
from .allocator import Allocator
from .calendar import withheld_until
from .deadlines import run_time_limit
from .queue.entries import Placement, Waiter
from .queue.estimates import Bounds, SimulatedLease, SimulatedNode, estimate
from .snapshot import Snapshot
from .uptake import uptake_of


def estimate_waits(
    placements: frozenset[Placement],
    allocator: Allocator,
    running: Iterable[tuple[Pod, Record]],
    usage: Usage,
) -> dict[str, Bounds]:
    """The range of the wait of each waiter who competes for `placements`."""
    snapshot, line = allocator.withholding(allocator.granted()), allocator.line_for(placements)
    inventory, now = snapshot.inventory, snapshot.now
    leases: dict[Placement, list[SimulatedLease]] = {placement: [] for placement in placements}
    for pod, record in running:
        lease = pod.notebook and pod.notebook.lease
        warning = allocator.preemptions.get(lease.id) if lease else None
        for resource, units in pod.gpus.items():
            if (record.node, resource) in leases:
                own = pod.notebook and pod.notebook.time_limit
                limit = own or run_time_limit(record, snapshot.policy) or math.inf
                limit = min(limit, warning.at - record.start) if warning else limit
                leases[record.node, resource].append(SimulatedLease(units, now - record.start, limit))
    granted = Counter[Placement]()
    for one in allocator.starting(snapshot):
        if (placement := (one.node or "", one.lease.type.resource)) in leases:
            granted[placement] += one.units
            leases[placement].append(SimulatedLease(one.units, 0, one.ends - now if one.ends else math.inf))
    loads, names = [], set()
    for (name, resource), found in sorted(leases.items()):
        node = inventory.nodes.get(name)
        if node and not node.closed_for(resource) and (offer := node.offer(resource)):
            free = inventory.free_on(node, {})[resource] - granted[name, resource]
            load = SimulatedNode(max(0, free), tuple(found))
            loads.append(_with_withheld(load, (name, resource), snapshot))
            names.add(offer.type.name)
    requests = [
        SimulatedLease(w.request.count, 0, w.request.time_limit or math.inf, nodes=w.request.nodes)
        for w in line
    ]
    ranges = estimate(loads, requests, usage.durations(names))
    # A wait of nothing means that something is in the way which is not simulated, such as memory.
    found_bounds = {
        waiter.id: bounds if bounds and bounds[1] else None
        for waiter, bounds in zip(line, ranges, strict=True)
    }
    return found_bounds | _by_preemption(line, found_bounds, placements, snapshot)


def _with_withheld(load: SimulatedNode, placement: Placement, snapshot: Snapshot) -> SimulatedNode:
    """GPUs that are kept for a reservation or maintenance: the free ones, and then those that end first."""
    free, leases, kept = load.free, sorted(load.leases, key=lambda one: one.age - one.limit), []
    for one in snapshot.allocations.by("node", placement[0]):
        if one.withheld and one.lease.type.resource == placement[1]:
            while free < one.units and leases:
                free += leases.pop().units
            left = withheld_until(one.withheld, snapshot.policy) - snapshot.now
            kept.append(SimulatedLease(min(free, one.units), 0, left, is_fixed=True))
            free -= kept[-1].units
    return SimulatedNode(free, (*leases, *kept)) if kept else load


def _by_preemption(
    line: Iterable[Waiter], ranges: dict[str, Bounds], placements: frozenset[Placement], snapshot: Snapshot
) -> dict[str, Bounds]:
    """A large request waits only until it may displace smaller ones. Each counts on a node of its own."""
    rules, now, unused = snapshot.policy.preemption, snapshot.now, set(placements)
    found: dict[str, Bounds] = {}
    for waiter in line if rules.min_run_time is not None else ():
        if waiter.request.count == 1 or waiter.request.nodes > 1:
            continue
        times = ((_displaceable_at(one, waiter.request.count, snapshot), one) for one in unused)
        at, soonest = min(times, default=(math.inf, None))
        if soonest and at < math.inf:
            unused.remove(soonest)
            longest = max(at, waiter.waits_since + rules.after_waiting, now) + rules.grace - now
            low, high = ranges[waiter.id] or (0, math.inf)
            found[waiter.id] = min(low, longest), min(high, longest)
    return found


def _displaceable_at(placement: Placement, count: int, snapshot: Snapshot) -> float:
    """When enough smaller leases there have had their minimum run time to free the GPUs that are missing."""
    (name, resource), least = placement, snapshot.policy.preemption.min_run_time or 0
    node, exempt = snapshot.inventory.nodes.get(name), uptake_of(snapshot).within
    missing = count - (snapshot.free_on(node)[resource] if node else 0)
    here = (one for one in snapshot.allocations.by("node", name) if one.lease.type.resource == resource)
    smaller = [one for one in here if one.units < count and one not in exempt]
    for at, units in sorted((one.yields_at(least), one.units) for one in smaller):
        if 0 < missing <= units:
            return at
        missing -= units
    return math.inf
