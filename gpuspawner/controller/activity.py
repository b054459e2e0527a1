"""What the keeper last read of the GPUs, and what servers said of themselves, tied to the leases."""

import asyncio
import json
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import astuple, dataclass, replace
from datetime import tzinfo

from ..ledger.writer import Ledger
from ..model.cluster.inventory import Inventory
from ..model.cluster.objects import Key, Pod
from ..model.devices.dcgm import Reading
from ..model.devices.gpu_types import GpuType
from ..model.jobs.usage import Tally, tallied
from ..model.policy.schema import Policy
from ..model.scheduling import Json
from ..model.times import HOUR
from ..model.usage.activity import Track, Use, follow, may_be_working, own_readings, use_of
from ..model.usage.idleness import idle_rule, shortest_wait
from ..model.usage.quiet import Answer, follow_quiet
from ..model.usage.records import Record
from ..model.usage.stretches import Stretch, extended
from ..pacing import paced
from ..scheduler.deadlines import IDLE, PAUSED_IDLE
from .accounting import Accountant
from .sources import Sources, expects_gpus
from .workloads import Workloads

_UNKNOWN = Track()
_NOTE, _QUIET_NOTE, _TALLY_NOTE = "activity", "quiet", "tallies"
_ANSWER_MAX_AGE = 120
_LONGEST_OUTAGE = 900  # for so long after its last reading a lease waits for the exporter to come back
_PAUSE_SECONDS = 600  # a run may leave its GPU for so long, say to write a checkpoint, and still be at work


@dataclass
class Counts:
    """Since the hub started."""

    accountant: Accountant
    warned: int = 0
    would_have_stopped: int = 0
    reclaimable_hours: float = 0  # GPU-hours that enforcing would have saved

    @property
    def stopped(self) -> int:
        return self.accountant.endings[IDLE]

    @property
    def paused(self) -> int:
        return self.accountant.endings[PAUSED_IDLE]


class Activity:
    def __init__(
        self,
        sources: Sources,
        inventory: Inventory,
        accountant: Accountant,
        workloads: Workloads,
        ledger: Ledger,
        log: logging.Logger,
    ) -> None:
        self.sources, self._inventory, self._accountant, self._ledger = sources, inventory, accountant, ledger
        self._workloads, self._log = workloads, log
        self._devices: list[Reading] = []
        self._tracks: dict[str, Track] = {}
        self._quiet: dict[str, Track] = {}  # by the servers' own word
        self._stretches: dict[str, Stretch] = {}
        self._tallies: dict[str, Tally] = {}  # of jobs' pods, kept a while for the job to read as it ends
        self._worked_at: dict[str, float] = {}  # by lease, until it is seen idle for longer than a pause
        self._presumed_at = 0.0
        self._problem: str | None = None
        self._began = time.time()
        self.read_at: float | None = None  # when the keeper last reported, with or without readings
        self.heard_at: float | None = None  # when a server was last asked
        self.counts = Counts(accountant)
        self.would_stop: dict[str, float] = {}  # by lease, when; only where reclaim is not enforced
        self.on_readings: Callable[[], None] = lambda: None

    @property
    def _is_fresh(self) -> bool:
        return time.time() - (self.read_at or self._began) <= self.sources.max_age

    @property
    def problem(self) -> str | None:
        """For admins."""
        if not self.sources.interval:
            return "GPU utilisation is unknown, because GPUSpawner.utilisation_interval is 0; raise it."
        if not self._is_fresh:
            return "GPU utilisation is unknown, because the keeper sends no readings; see the hub's log."
        return self._problem

    @property
    def devices(self) -> list[Reading]:
        return self._devices if self._is_fresh else []

    def of(self, record_id: str) -> Use:
        """The use of its GPUs, which only the exporter knows."""
        use = self._tracks.get(record_id, _UNKNOWN).use
        return use if self._is_fresh and time.time() - use.at <= 2 * self.sources.max_age else _UNKNOWN.use

    def tally(self, record_id: str) -> Tally | None:
        self._recall()
        return self._tallies.get(record_id)

    def is_measured(self, record_id: str) -> bool:
        """Whether the exporter can tell this lease's work from others', or could until just now."""
        age = time.time() - self._tracks.get(record_id, _UNKNOWN).known.at
        return age <= _LONGEST_OUTAGE or self.of(record_id).state != "unknown"

    def quiet(self, record_id: str) -> Track:
        """By its server's word, which is idle while no cell, thread or program is at work."""
        track = self._quiet.get(record_id, _UNKNOWN)
        is_old = track.use.at and time.time() - track.use.at > _ANSWER_MAX_AGE
        return replace(track, use=_UNKNOWN.use) if is_old else track

    def track(self, record_id: str) -> Track:
        """What the idle rules go by: the exporter where it can tell, and otherwise the server."""
        if record_id in self._quiet and not self.is_measured(record_id):
            return self.quiet(record_id)
        track, use = self._tracks.get(record_id, _UNKNOWN), self.of(record_id)
        return track if use is track.use else replace(track, use=use)

    def idle_since(self, record_id: str) -> float | None:
        track = self.track(record_id)
        return track.idle_since if track.use.state == "idle" else None

    def hear(self, record: Record, answer: Answer | None, policy: Policy) -> None:
        """None is a server that did not answer."""
        self._recall()
        before, shortest = self.quiet(record.id), shortest_wait(idle_rule(record, policy))
        track = follow_quiet(before, answer, record.start, shortest)
        self._quiet[record.id], self.heard_at = track, time.time()
        if track.idle_since != before.idle_since and not self.is_measured(record.id):
            self._withdraw_warning(record)

    def save_answers(self, leases: Container[str]) -> None:
        """And forget those of all but these leases."""
        self._quiet = {lease: track for lease, track in self._quiet.items() if lease in leases}
        idle = {lease: track.saved() for lease, track in self._quiet.items() if track.idle_since}
        self._ledger.notes.write(_QUIET_NOTE, idle)

    def orders(self) -> Json:
        sources = self.sources
        exporters, problem = ([], None) if sources.prometheus else sources.exporters(self._inventory)
        return {
            "interval": sources.interval,
            "max_age": sources.max_age,
            "prometheus": sources.prometheus,
            "exporters": exporters,
            "expects_gpus": expects_gpus(self._inventory),
            "problem": problem and f"GPU utilisation is unknown, because {problem}.",
        }

    async def take(self, report: bytes, policy: Policy) -> list[tuple[Key, Pod]]:
        """Returns the pods that are at work, or may be."""
        # In lines, since even in a thread one long document would hold up the loop while it is parsed.
        head, *lines = report.splitlines()
        readings = await asyncio.to_thread(lambda: [Reading(**json.loads(line)) for line in lines])
        problem = json.loads(head)["problem"]
        if problem != self._problem:
            self._log.warning("%s", problem or "GPU utilisation can be read again.")
        named: dict[tuple[str | None, str | None], list[Reading]] = defaultdict(list)
        on_node: dict[str | None, list[Reading]] = defaultdict(list)
        for reading in readings:
            named[reading.namespace, reading.pod].append(reading)
            on_node[reading.node].append(reading)
        self._recall()
        working, running = {}, self._accountant.running()
        async for key, pod, record in paced(running):
            threshold, gpu = idle_rule(record, policy).threshold, self._type_of(pod)
            own = own_readings(record, named[key], self._inventory.nodes)
            before = self._tracks.get(record.id, _UNKNOWN)
            use = use_of(record, gpu, own, threshold)
            track = follow(before, use, self.sources.max_age)
            self._add_to_tally(pod, record, gpu, use)
            self._tracks[record.id] = track
            self._record(record, before.known, track.known, policy.timezone)
            works = None if track.use.state == "unknown" else track.use.state == "busy"
            if gpu.is_replica or any(reading.shared for reading in own):
                works = may_be_working(own, on_node[record.node], threshold)
            if self._is_at_work(record.id, works):
                working[record.id] = key, pod
        live, oldest = {record.id for _, _, record in running}, time.time() - _LONGEST_OUTAGE
        self._tallies = {
            lease: one for lease, one in self._tallies.items() if lease in live or one.at > oldest
        }
        for gone in self._tracks.keys() - live:
            for kept in (self._tracks, self._stretches, self._worked_at, self.would_stop):
                kept.pop(gone, None)
        self._devices, self._problem, self.read_at = readings, problem, time.time()
        self.on_readings()
        tracks = {lease: track.saved() for lease, track in self._tracks.items()}
        self._ledger.notes.write(
            _NOTE, {"tracks": tracks, "worked_at": self._worked_at, "would_stop": self.would_stop}
        )
        self._ledger.notes.write(_TALLY_NOTE, {lease: astuple(one) for lease, one in self._tallies.items()})
        return list(working.values())

    def _add_to_tally(self, pod: Pod, record: Record, gpu: GpuType, use: Use) -> None:
        if pod.notebook and (began := pod.notebook.began):
            before, sources = self._tallies.get(record.id) or Tally(began, began), self.sources
            after = tallied(before, use.devices, record.units, sources.interval, sources.max_age)
            self._tallies[record.id] = replace(after, is_shared=True) if gpu.is_replica else after

    def _recall(self) -> None:
        if saved := self._ledger.notes.take(_NOTE):
            self._tracks = {lease: Track.recalled(track) for lease, track in saved["tracks"].items()}
            self._worked_at, self.would_stop = saved["worked_at"], saved["would_stop"]
        if saved := self._ledger.notes.take(_TALLY_NOTE):
            self._tallies = {lease: Tally(*tally) for lease, tally in saved.items()}
        if saved := self._ledger.notes.take(_QUIET_NOTE):
            self._quiet = {lease: Track.recalled(track) for lease, track in saved.items()}

    def _is_at_work(self, record_id: str, works: bool | None) -> bool:
        """One that was at work when its readings stopped is taken to be so until they say otherwise."""
        if works:
            self._worked_at[record_id] = time.time()
        elif works is False and time.time() - self._worked_at.get(record_id, 0) > _PAUSE_SECONDS:
            self._worked_at.pop(record_id, None)
        return record_id in self._worked_at if works is None else works

    def presumed_at_work(self) -> list[tuple[Key, Pod]]:
        """In place of `take`, once an interval, while the keeper sends no readings at all."""
        if self._is_fresh or time.time() - self._presumed_at < self.sources.interval:
            return []
        self._presumed_at = time.time()
        self._recall()
        return [(key, pod) for key, pod, record in self._accountant.running() if record.id in self._worked_at]

    def _type_of(self, pod: Pod) -> GpuType:
        # A node can be set to share its cards after a lease was granted.
        resource, node = next(iter(pod.gpus), ""), self._inventory.nodes.get(pod.node or "")
        offer, lease = node and node.offer(resource), pod.notebook and pod.notebook.lease
        return offer.type if offer else lease.type if lease else GpuType.of_resource(resource)

    def _withdraw_warning(self, record: Record) -> None:
        """Here, since deadlines are not worked out while the hub is in doubt about the cluster."""
        if (deadline := self._workloads.deadline(record.id)) and deadline.reason == IDLE:
            self._workloads.warn(record.id, None)

    def _record(self, record: Record, before: Use, use: Use, zone: tzinfo) -> None:
        if use.state == "busy":
            self.would_stop.pop(record.id, None)
            self._withdraw_warning(record)
        if record.end or not 0 < use.at - before.at <= self.sources.max_age:
            return
        spare = self.would_stop.get(record.id, use.at) <= before.at
        self.counts.reclaimable_hours += spare * record.cards * (use.at - before.at) / HOUR
        last = self._stretches.get(record.id)
        for stretch in extended(last, record.id, before.at, use.at, use.busy_share, spare, zone):
            self._stretches[record.id] = stretch
            self._ledger.put(stretch)
