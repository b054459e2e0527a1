"""Find the server, job or request that an action names."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ....controller.driver import Driver
from ....model.cluster.objects import Key
from ....scheduler.allocator import Place
from ...accounts import holder_of, orphans
from ...jobs.sweep import Entry
from ...spawner import GPUSpawner
from ..base import Handler
from .access import MANAGE, STOP, may_stop

SERVER_GONE = "That server has already stopped, so nothing was done."


@dataclass(frozen=True)
class Target:
    """Under its user's present name. With no more than the names, there is nothing to act on."""

    user: str
    server: str = ""
    job: Entry | None = None
    spawner: GPUSpawner | None = None
    waiter: Driver | None = None  # whose place in line is meant, if it has one
    is_request: bool = False  # so the server that it is for, or has become, is not meant
    orphan: tuple[Key, str] | None = None  # a pod that the hub has no server for, and its uid
    is_ownerless: bool = False  # its account has gone, and the name may be another's by now

    @property
    def place(self) -> Place | None:
        place = self.waiter and self.waiter.place
        return place if place and place.outcome is None else None

    def is_in_reach(self, handler: Handler) -> bool:
        if self.orphan:
            return bool(handler.has_scope(MANAGE))
        if self.is_ownerless:
            return bool(handler.has_scope(STOP))
        return may_stop(handler, self.user, None if self.job else self.server)


def id_of(spawner: GPUSpawner) -> str | None:
    """Tells an active server from earlier and later ones of its name."""
    if spawner.driver:
        return spawner.driver.workload.id
    return pod["metadata"]["uid"] if spawner.active and (pod := spawner.current_pod) else None


def by_ids(handler: Handler, ids: list[str]) -> dict[str, Target]:
    """Those that still exist."""
    jobs = {one: job for one in ids if (job := _job(handler, one))}
    found = {one: _of_job(handler, job) for one, job in jobs.items()}
    if wanted := set(ids) - found.keys():
        found |= {one: target for one, target in (*_orphans(handler), *_servers(handler)) if one in wanted}
    return {one: found[one] for one in ids if one in found}


def by_names(handler: Handler, user_name: str, server: str, job_id: str) -> Target:
    """Whatever has these names just now. The caller has checked the scope for that user."""
    if job_id:
        job = handler.gpu.jobs.find(job_id)
        target = job and _of_job(handler, job)
        if job and target and user_name in (job.owner.user, target.user) and target.is_in_reach(handler):
            return target
        return Target(user_name)
    user = handler.find_user(user_name)
    spawner = user.spawners[server] if user and server in user.orm_spawners else None
    waiter = spawner and (handler.gpu.switches.of(spawner.orm_spawner) or spawner.driver)
    named = (one for _, one in _orphans(handler) if (one.user, one.server) == (user_name, server))
    # The pod may be that of an earlier account of the same name.
    lost = None if (spawner and spawner.active) or not handler.has_scope(MANAGE) else next(named, None)
    return Target(user_name, server, spawner=spawner, waiter=waiter, orphan=lost.orphan if lost else None)


def _job(handler: Handler, job_or_lease: str) -> Entry | None:
    workload = handler.gpu.workloads.of(job_or_lease)
    of_lease = workload and workload.pod and workload.pod.notebook and workload.pod.notebook.job
    return handler.gpu.jobs.find(of_lease or job_or_lease)


def _of_job(handler: Handler, job: Entry) -> Target:
    user, waiter = holder_of(handler.db, job.owner), job if isinstance(job, Driver) else None
    return Target(user.name if user else job.owner.user, job=job, waiter=waiter, is_ownerless=not user)


def _servers(handler: Handler) -> Iterator[tuple[str | None, Target]]:
    """Each under every id that the API gives for it."""
    for user in handler.users.values():
        for name, spawner in user.spawners.items():
            if not spawner.active:
                continue
            server, driver = Target(user.name, name, spawner=spawner), spawner.driver
            yield id_of(spawner), server
            yield driver.workload.pod_uid if driver else None, server
            for waiter in filter(None, [driver, handler.gpu.switches.of(spawner.orm_spawner)]):
                if waiter.place:
                    yield waiter.place.waiter.id, replace(server, waiter=waiter, is_request=True)
    for record, ticket in handler.gpu.resumption.dormant():
        spawner = handler.users[record.user].spawners[record.name]
        yield ticket.id, Target(record.user.name, record.name, spawner=spawner, is_request=True)


def _orphans(handler: Handler) -> Iterator[tuple[str, Target]]:
    admission = handler.gpu.admission
    for key, lease in orphans(handler.db, admission):
        user, uid = holder_of(handler.db, lease.owner), admission.inventory.notebooks[key].uid
        name = user.name if user else lease.owner.user
        yield uid, Target(name, lease.owner.server, orphan=(key, uid), is_ownerless=not user)
