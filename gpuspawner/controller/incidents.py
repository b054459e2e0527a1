"""Notice cards that fail and nodes that are lost, and have the bookkeeper remember them."""

import asyncio
import logging
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace

from cachetools import TTLCache

from ..model.annotations import job_of_pod
from ..model.cluster.failed_gpus import after_readings, on_their_nodes
from ..model.cluster.lost_nodes import NEWS_SECONDS, How, LostNode, LostWork, with_loss
from ..model.cluster.objects import Node
from ..model.times import HOUR
from ..model.usage.records import Record
from ..scheduler.admission.pools import is_autoscaled
from .accounting import UNSEEN, Accountant
from .activity import Activity
from .admission import Admission
from .bookkeeper import Bookkeeper
from .workloads import Workloads

_LOST_WITH_ITS_NODE = ("node lost", "node interrupted")
# By a lease's reason in the ledger, how long before its node left it may have ended, and be part of that.
# Nodes and pods have separate watches, so a pod can be seen to go just before its node is.
_ENDED_BY_LEAVING = {"node removed": HOUR, "pod removed": 5}


class IncidentWatch:
    def __init__(
        self,
        admission: Admission,
        workloads: Workloads,
        accountant: Accountant,
        activity: Activity,
        bookkeeper: Bookkeeper,
        log: logging.Logger,
    ) -> None:
        self._admission, self._inventory, self._workloads = admission, admission.inventory, workloads
        self._activity, self._bookkeeper, self._log = activity, bookkeeper, log
        self._left: list[tuple[Node, list[LostWork]]] = []
        self._seen_to_leave: TTLCache[str, bool] = TTLCache(10_000, NEWS_SECONDS)  # by name
        self._ended: list[Record] = []
        self._has_news = asyncio.Event()
        admission.view.on_node_gone, accountant.on_record = self._saw_leave, self._saw_record
        activity.on_readings = self._has_news.set

    def _saw_leave(self, node: Node) -> None:
        self._seen_to_leave[node.name] = True
        running = list(self._running_on(node.name))  # now, while its pods are there
        if running or node.offers or node.problems:
            self._left.append((node, running))
            self._has_news.set()

    def _saw_record(self, record: Record) -> None:
        is_lost = record.reason in _LOST_WITH_ITS_NODE and time.time() - (record.end or 0) < NEWS_SECONDS
        if is_lost or record.reason == UNSEEN:
            self._ended.append(record)
            self._has_news.set()

    async def run(self) -> None:
        await self._admission.knows_bookings.wait()
        await self._admission.view.settled(None, "nodes")
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            self._note_failed_gpus()
            # A hub that loses the right to list nodes sees them all go.
            losses = list(self._losses()) if self._inventory.knows_nodes else []
            self._left, self._ended = [], []
            self._note_lost_nodes(losses)

    def _note_failed_gpus(self) -> None:
        before, inventory = self._bookkeeper.incidents, self._inventory
        readings = on_their_nodes(self._activity.devices, inventory.nodes, inventory.hosts_of)
        # A cloud gives a node's name to later machines, so a failure goes with its node.
        failed = tuple(
            one
            for one in after_readings(before.failed_gpus, readings)
            if one.node in inventory.nodes or not inventory.knows_nodes
        )
        for one in set(failed) - set(before.failed_gpus):
            self._log.warning("The GPU %s of the node %r reports XID %d", one.uuid, one.node, one.xid)
        self._bookkeeper.set_incidents(replace(before, failed_gpus=failed))

    def _note_lost_nodes(self, losses: list[LostNode]) -> None:
        before = self._bookkeeper.incidents
        known = before.lost_nodes
        for loss in losses:
            known = with_loss(known, loss)
        for one in set(known) - set(before.lost_nodes):
            self._log.warning(
                "The node %r is lost, with the work of %r", one.node, [w.user for w in one.work]
            )
        self._bookkeeper.set_incidents(replace(before, lost_nodes=known))

    def _losses(self) -> Iterator[LostNode]:
        now = time.time()

        def loss(node: str, how: How, *work: LostWork) -> LostNode:
            return LostNode(uuid.uuid4().hex, node, now, how, work)

        records = self._admission.history.usage.records.values() if self._left else ()
        just_ended = [
            r for r in records if r.end and now - r.end < _ENDED_BY_LEAVING.get(r.reason or "", -HOUR)
        ]
        for node, running in self._left:
            work = [*running, *(self._work_of(record) for record in just_ended if record.node == node.name)]
            has_failed = any(
                (one.node, one.how, one.is_dismissed) == (node.name, "failed", False)
                for one in self._bookkeeper.incidents.lost_nodes
            )
            if work or has_failed or not is_autoscaled(node, self._admission.policy, self._inventory):
                yield loss(node.name, "left", *work)
        for record in self._ended:
            if record.node not in self._inventory.nodes:
                how: How = "left" if record.node in self._seen_to_leave else "left_unseen"
                yield loss(record.node, how, self._work_of(record))
            elif record.reason != UNSEEN:
                yield loss(record.node, "failed", self._work_of(record))

    def _running_on(self, node: str) -> Iterator[LostWork]:
        """Also servers and jobs without GPUs."""
        hub = self._admission.hub
        for key, pod in self._inventory.notebooks.items():
            notebook = pod.notebook
            if pod.node != node or not (notebook and pod.requests) or notebook.pending:
                continue
            owner, lease = notebook.owner, self._admission.allocator.lease_of(key, pod)
            is_ours = lease or (key[0] == hub.namespace and hub.made(owner))
            if is_ours and not (notebook.terminating or self._workloads.is_going(pod.uid)):
                account, units = str(owner.account) if owner.account else None, sum(pod.gpus.values())
                gpu_type = lease.type.name if lease else None
                yield LostWork(pod.uid, owner.user, account, owner.server, notebook.job, units, gpu_type)

    def _work_of(self, record: Record) -> LostWork:
        job = job_of_pod(record.pod)
        return LostWork(
            record.id, record.user, record.account, record.server, job, record.units, record.gpu_type
        )
