"""The `gpuspawner_*` series on /hub/metrics. Gauges are worked out from memory at each scrape.

No label holds anything that a user chose or is called, and each tells at most MOST_NAMES names apart.
"""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import get_args

import prometheus_client
from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ..diagnostics.census import NodeState, UnitState, take_census
from ..model.annotations import Borrowed
from ..model.reasons import LABELS, Reason
from ..model.times import HOUR
from ..model.usage.activity import State
from ..scheduler.admission.fit import Reserved
from ..scheduler.admission.pools import pool_types
from ..scheduler.admission.profiles import default_profiles
from ..scheduler.deadlines import TAKEN_BACK
from ..scheduler.queue.entries import Waiter
from ..scheduler.uptake import uptake_of
from .activity import Activity
from .admission import Admission
from .problems import Problems

MOST_NAMES = 100
OTHER = "(other)"  # no slug has brackets

_WAIT_BUCKETS = (5, 30, 120, 300, 900, 1800, 3600, 7200, 14400, 28800, 86400)
_WHEN = ("now", "later")

Values = Mapping[tuple[str, ...], float]
Tally = Counter[tuple[str, State, float]]  # leases by profile, activity and cards


def gauge(name: str, text: str, labels: Iterable[str], values: Values) -> Metric:
    family = GaugeMetricFamily(f"gpuspawner_{name}", text, labels=list(labels))
    for key, value in sorted(values.items()):
        family.add_metric(key, value)
    return family


class Metrics(Collector):
    def __init__(
        self,
        admission: Admission,
        activity: Activity,
        problems: Problems,
        inherited: Sequence[str],
        log: logging.Logger,
    ) -> None:
        """`inherited` are the slugs in KubeSpawner's `profile_list`."""
        self._admission, self._activity, self._problems = admission, activity, problems
        self._inherited, self._log = inherited, log
        self._profiles: set[str] = set()
        self._failed = False
        self._waits = prometheus_client.Histogram(
            "gpuspawner_wait_seconds",
            "From asking for GPUs to being granted them.",
            ["profile"],
            buckets=_WAIT_BUCKETS,
            registry=None,
        )
        self._refusals = prometheus_client.Counter(
            "gpuspawner_refusals", "Requests that ended in a refusal.", ["reason"], registry=None
        )
        # Prometheus sees no increase in a series that begins at one.
        for reason in LABELS:
            self._refusals.labels(reason)
        self._waits.labels(OTHER)
        admission.allocator.on_grant = self._granted
        REGISTRY.register(self)

    def refused(self, reason: Reason) -> None:
        self._refusals.labels(reason.label).inc()

    def _granted(self, waiter: Waiter) -> None:
        if waiter.front and waiter.setback:  # it was counted at its first grant, which it then lost
            return
        if waiter.request.profile.slug not in self._profiles:
            self._learn_profiles()
        self._waits.labels(self._label(waiter.request.profile.slug)).observe(
            max(0, time.time() - waiter.arrived)
        )

    def _learn_profiles(self) -> None:
        policy, inventory = self._admission.policy, self._admission.inventory
        profiles = policy.profiles
        if not profiles and not self._inherited:
            profiles = default_profiles(inventory, pool_types(policy, inventory), policy.check_availability)
        for slug in (*(profile.slug for profile in profiles if profile.gpu), *self._inherited):
            if len(self._profiles) < MOST_NAMES:
                self._profiles.add(slug)
                self._waits.labels(slug)

    def _label(self, slug: str) -> str:
        return slug if slug in self._profiles else OTHER

    def describe(self) -> list[Metric]:
        return []  # otherwise registering would collect, before the hub has read the cluster

    def collect(self) -> list[Metric]:
        try:
            self._learn_profiles()
            ours, tally, borrowed = self._tally()
            families = [
                *self._capacity(ours),
                *self._leases(tally),
                *self._queue(),
                *self._reclaims(),
                *self._lending(borrowed),
                *self._commitments(),
                *self._health(),
            ]
        except Exception:
            # The hub's own series share the page, and must not go down with ours.
            if not self._failed:
                self._log.exception("The GPU metrics could not be worked out")
            self._failed, families = True, []
        counted = [*self._waits.collect(), *self._refusals.collect()]
        for family in counted:
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
        return [*families, *counted]

    def _tally(self) -> tuple[Reserved, Tally, Values]:
        """One pass over our pods: what they ask of each node, their number by kind, and what they borrow."""
        admission, pods = self._admission, self._admission.inventory.notebooks
        ours: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        tally: Tally = Counter()
        borrowed: dict[tuple[str, ...], float] = {(kind,): 0 for kind in get_args(Borrowed)}
        for key, lease in admission.allocator.pod_leases():
            pod, resource = pods[key], lease.type.resource
            if pod.node:
                ours[pod.node][resource] += pod.requests.get(resource, 0)
            tally[lease.profile, self._activity.of(pod.uid).state, float(lease.cards)] += 1
            if kind := admission.allocator.terms_of(lease).borrowed:
                borrowed[kind,] += float(lease.cards)
        return ours, tally, borrowed

    def _capacity(self, ours: Reserved) -> Iterator[Metric]:
        admission, inventory = self._admission, self._admission.inventory
        census = take_census(
            inventory, admission.policy, ours, admission.allocator.promised(), not admission.view.not_ready
        )
        named = set(sorted({gpu.name for gpu in census.units})[:MOST_NAMES])
        units: dict[tuple[str, ...], float] = defaultdict(float)
        cards: dict[tuple[str, ...], float] = defaultdict(float)
        for gpu, counts in census.units.items():
            for state in get_args(UnitState):
                labels = gpu.name if gpu.name in named else OTHER, state
                units[labels] += counts[state]
                cards[labels] += float(counts[state] * gpu.cards)
        yield gauge("gpu_units", "GPUs, slices and replicas on the nodes.", ["gpu_type", "state"], units)
        yield gauge("gpu_cards", "The same, in whole cards.", ["gpu_type", "state"], cards)
        states = get_args(NodeState) if inventory.knows_nodes else ()
        nodes: Values = {(state,): census.nodes[state] for state in states}
        yield gauge("gpu_nodes", "Nodes that have GPUs, or should.", ["state"], nodes)
        yield gauge("node_fault", "A GPU node that needs repair.", ["node", "fault"], _first(census.faults))
        yield gauge(
            "node_empty", "An autoscaled node with no GPU in use.", ["node", "pool"], _first(census.empty)
        )

    def _leases(self, tally: Tally) -> Iterator[Metric]:
        leases: dict[tuple[str, ...], float] = {
            (slug, activity): 0 for slug in (*self._profiles, OTHER) for activity in get_args(State)
        }
        cards = dict(leases)
        for (slug, activity, each), count in tally.items():
            leases[self._label(slug), activity] += count
            cards[self._label(slug), activity] += count * each
        yield gauge("leases", "This hub's pods that hold GPUs.", ["profile", "activity"], leases)
        yield gauge("leased_cards", "The cards that they hold.", ["profile", "activity"], cards)

    def _reclaims(self) -> Iterator[Metric]:
        counts = self._activity.counts
        reclaims = CounterMetricFamily(
            "gpuspawner_reclaims", "What became of idle servers.", labels=["action"]
        )
        reclaims.add_metric(["warned"], counts.warned)
        reclaims.add_metric(["paused"], counts.paused)
        reclaims.add_metric(["stopped"], counts.stopped)
        reclaims.add_metric(["would_have_stopped"], counts.would_have_stopped)
        yield reclaims
        yield CounterMetricFamily(
            "gpuspawner_reclaimable_card_seconds",
            "GPU time that enforcing the idle rules would have saved.",
            counts.reclaimable_hours * HOUR,
        )

    def _lending(self, borrowed: Values) -> Iterator[Metric]:
        calendar, accountant = self._admission.allocator.calendars.calendar, self._activity.counts.accountant
        yield gauge("borrowed_cards", "The cards of leases that may be taken back.", ["kind"], borrowed)
        yield gauge("grants", "Users whose limit is raised for a time.", [], {(): len(calendar.grants)})
        now, draining = time.time(), set(self._admission.allocator.nodes_in_maintenance)
        down = {one.node for one in calendar.maintenance if one.start <= now}
        planned = {one.node for one in calendar.maintenance} - draining - down
        nodes: Values = {
            ("planned",): len(planned),
            ("draining",): len(draining - down),
            ("down",): len(down),
        }
        yield gauge("maintenance_nodes", "Nodes that have maintenance, now or later.", ["state"], nodes)
        preemptions = CounterMetricFamily(
            "gpuspawner_preemptions", "Leases that were taken back.", labels=["reason", "workload"]
        )
        for reason in TAKEN_BACK:
            jobs = accountant.job_endings[reason]
            preemptions.add_metric([reason, "job"], jobs)
            preemptions.add_metric([reason, "server"], accountant.endings[reason] - jobs)
        yield preemptions

    def _commitments(self) -> Iterator[Metric]:
        """Reservations go by profile, since users may choose their names."""
        calendar, slugs = self._admission.allocator.calendars.calendar, (*self._profiles, OTHER)
        pairs = {one: (one.name, one.model or "") for one in calendar.guarantees[:MOST_NAMES]}
        pairs |= dict.fromkeys(calendar.guarantees[MOST_NAMES:], (OTHER, OTHER))
        guaranteed: dict[tuple[str, ...], float] = dict.fromkeys(pairs.values(), 0)
        reserved: dict[tuple[str, ...], float] = {(slug,): 0 for slug in slugs}
        used, claimed = dict(guaranteed), dict(reserved)
        lacking = {(*key, when): 0.0 for key in guaranteed for when in _WHEN}
        unkept = {(*key, when): 0.0 for key in reserved for when in _WHEN}
        if calendar.moments:
            snapshot, shortfalls = self._problems.survey()
            uptake = uptake_of(snapshot)
            for one in (*snapshot.calendar.guarantees, *snapshot.calendar.open):
                key = (self._label(one.booking.profile),) if one.booking else pairs[one]
                (reserved if one.booking else guaranteed)[key] += float(one.amount)
                (claimed if one.booking else used)[key] += float(min(one.amount, uptake.used[one]))
            for one, missing, at, *_ in shortfalls:
                key = (self._label(one.booking.profile),) if one.booking else pairs[one]
                when = "now" if at <= snapshot.now else "later"
                (unkept if one.booking else lacking)[*key, when] += float(missing)
        if not self._problems.can_judge:
            lacking = unkept = {}
        by_group = ["group", "model"]
        yield gauge("guaranteed_cards", "What groups can always get back.", by_group, guaranteed)
        yield gauge("guaranteed_used_cards", "The part that their members hold.", by_group, used)
        yield gauge("guaranteed_missing_cards", "The part that cannot be had.", [*by_group, "when"], lacking)
        yield gauge("reserved_units", "The GPUs of the reservations that are open.", ["profile"], reserved)
        yield gauge("reserved_claimed_units", "The part that their users hold.", ["profile"], claimed)
        yield gauge(
            "reserved_missing_units", "Reserved GPUs that cannot be had.", ["profile", "when"], unkept
        )

    def _queue(self) -> Iterator[Metric]:
        length: dict[tuple[str, ...], float] = {(slug,): 0 for slug in (*self._profiles, OTHER)}
        cards, longest, now = dict(length), dict(length), time.time()
        for place in self._admission.allocator.places.values():
            waiter = place.waiter
            labels = (self._label(waiter.request.profile.slug),)
            length[labels] += 1
            cards[labels] += float(waiter.least.cards)
            if not waiter.request.job:  # a batch of jobs is meant to wait, and would keep the alert firing
                longest[labels] = max(longest[labels], now - waiter.arrived)
        yield gauge("queue_length", "Requests that wait for GPUs.", ["profile"], length)
        yield gauge("queue_cards", "The fewest cards that would serve them.", ["profile"], cards)
        yield gauge("queue_longest_wait_seconds", "Of the servers that wait.", ["profile"], longest)

    def _health(self) -> Iterator[Metric]:
        admission = self._admission
        yield gauge(
            "info",
            "The hub, and the namespace of its pods if they share one.",
            ["hub", "pods_namespace"],
            {(admission.hub.name, admission.hub.namespace or ""): 1},
        )
        yield gauge(
            "granting", "Whether the hub knows enough to grant GPUs.", [], {(): not admission.not_ready}
        )
        yield gauge(
            "problem",
            "Whether a part needs an admin.",
            ["part"],
            {(part,): bool(problem) for part, problem in self._problems.by_part().items()},
        )
        yield gauge(
            "watch_stale_seconds",
            "For how long the hub has been out of touch with a kind of object.",
            ["kind"],
            {(kind,): seconds for kind, seconds in admission.view.out_of_touch().items()},
        )


def _first(by_node: Mapping[str, str]) -> Values:
    """By name, so that the same ones are kept from one scrape to the next."""
    return dict.fromkeys(sorted(by_node.items())[:MOST_NAMES], 1)
