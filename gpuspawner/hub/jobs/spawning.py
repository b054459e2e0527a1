"""Take a job through the same hooks and checks as a server, on a spawner of its own."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from jupyterhub.app import JupyterHub
from jupyterhub.utils import maybe_future

from ...controller.driver import Driver
from ...kube.gang_manifests import as_gang_pod, tell_torchrun
from ...kube.job_manifests import as_job_pod
from ...model.annotations import Owner
from ...model.jobs.orders import Order
from ...model.jobs.records import JobRecord
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...scheduler.admission import asked_size
from ...scheduler.admission.decision import decide
from ...scheduler.queue.own_servers import never_starts
from ...scheduler.request import Request
from ..accounts import holder_of
from ..delivery.supply import ClientSupply
from ..pods import site_code
from ..pods.builder import PodBuilder
from ..pods.catalogue import Catalogue, Selection
from ..pods.manifests import before_hook, begin_attempt, final_manifest
from ..pods.spawner import PodSpawner
from .choices import complete, too_long

_SCRIPTS = {path.name: path.read_text() for path in sorted(Path(__file__).with_name("scripts").glob("*.py"))}
_MEETING_MARGIN = 120  # seconds, so that the hub is the first to give up on a pod that does not start


class SettingsAreReady(BaseException):
    """Ends a site's own `start` where it would start a server. It is no error for that to catch."""


async def run_hooks(
    job: JobRecord, owner: Owner, driver: Driver, client: ClientSupply, is_new: bool
) -> PodBuilder:
    """What the hub does for a spawn before it starts the server."""
    spawner = spawner_for(owner)
    spawner.clear_state()
    spawner.job, spawner.ticket, spawner.internal_ssl = job, None, False
    spawner.builder = PodBuilder(spawner, spawner.homes, client, driver, partial(_check, spawner, job))
    user, spawner.user_options = spawner.user, dict(job.options)
    await maybe_future(user.authenticator.pre_spawn_start(user, spawner))
    await spawner.run_auth_state_hook(await user.get_auth_state())
    await spawner.apply_group_overrides()
    if is_new:
        catalogue = await Catalogue.of(spawner, spawner.homes, driver.admission, spawning=True)
        complete(job, catalogue, spawner.orm_spawner.user_options)
        spawner.user_options = dict(job.options)
    spawner.image = job.image or spawner.image
    await spawner.apply_options()
    await spawner.run_pre_spawn_hook()
    if site_code.overrides(spawner, "start"):  # it may set the user's home, or their uid
        with suppress(SettingsAreReady):
            await spawner.start()
    return spawner.builder


def spawner_for(owner: Owner) -> PodSpawner:
    """Not the server's own, whose settings a profile would overwrite while it runs."""
    app = JupyterHub.instance()
    if (account := holder_of(app.db, owner)) is None:
        raise Refused(Reason("account_gone"))
    user = app.users[account]
    if not owner.server:
        _ = user.spawner  # makes the hub's record of a default server that was never started
    if owner.server not in user.orm_spawners:
        raise Refused(Reason("no_such_server", server=owner.server))
    return PodSpawner.beside(user, owner.server)


def _check(spawner: PodSpawner, job: JobRecord, selection: Selection) -> None:
    profile = selection.profile
    if spawner.user.name in spawner.user.authenticator.blocked_users:
        raise Refused(Reason("account_blocked"))
    if job.nodes > 1 and job.notebook_copy:
        raise Refused(Reason("gang_of_notebook"))
    if job.nodes > 1 and not selection.count:
        raise Refused(Reason("gang_needs_gpus"))
    bounds = asked_size.stated_bounds(profile, selection.count, selection.spec)
    if reason := too_long(job, profile) or asked_size.over(job.size, bounds, profile, selection.count):
        raise Refused(reason)
    limit = job.time_limit or profile.max_run_time
    if job.signal_before and not limit:
        raise Refused(Reason("signal_needs_time"))
    if job.signal_before and limit and job.signal_before >= limit:
        raise Refused(Reason("signal_too_early", before=job.signal_before, limit=limit))


def check_order(order: Order, request: Request, builder: PodBuilder) -> None:
    """Refuse a new job that could never start, or whose owner would wait for it for ever."""
    admission = builder.admission
    if not (request.count or admission.policy.jobs.max_cpu_jobs):
        raise Refused(Reason("cpu_jobs_off"))
    snapshot = admission.allocator.snapshot(request.person, None)
    if too_large := asked_size.refusal(
        order.size, builder.selection.profile, builder.selection.spec, request, snapshot
    ):
        raise Refused(too_large)
    answer = decide(request, snapshot)
    if isinstance(answer, Reason) and not answer.retryable:
        raise Refused(answer)
    is_awaited = order.wait or order.interactive
    if is_awaited and (never := never_starts(request, admission.allocator.granted(), order.server)):
        raise Refused(
            Reason("shell_never_starts", cause=never.params["cause"]) if order.interactive else never
        )


async def manifest(builder: PodBuilder) -> Json:
    """The job's pod, for what it has been assigned. Raises Refused."""
    spawner = builder.spawner
    assert spawner.job
    begin_attempt(builder)
    await spawner.load_user_options()
    pod = await spawner.get_pod_manifest()
    if spawner.modify_pod_hook:
        pod = await maybe_future(spawner.modify_pod_hook(spawner, pod))
    await before_hook(builder, pod)  # in case a subclass made the manifest without calling ours
    as_job_pod(pod := spawner.as_json(pod), spawner.job, builder.request.time_limit, _SCRIPTS)
    _distribute(pod := await final_manifest(builder, pod), builder, spawner.job)
    return pod


def _distribute(pod: Json, builder: PodBuilder, job: JobRecord) -> None:
    policy, granted = builder.admission.policy, builder.driver.workload.assumption
    if granted and (job.source or job.nodes > 1):  # an older job's torchrun starts one process, as it did
        tell_torchrun(pod, builder.assignment.count, max(policy.preemption.grace, job.signal_before or 0))
    if granted and job.nodes > 1:
        patience = max(policy.node_start_timeout, builder.spawner.start_timeout) + _MEETING_MARGIN
        as_gang_pod(pod, job.nodes, granted.lease.id[:6], policy.preemption.grace, patience)
