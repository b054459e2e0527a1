"""What an ended job used of its GPUs, and the smallest profile that would have done."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...controller.activity import Activity
from ...controller.admission import Admission
from ...model.annotations import Owner
from ...model.cluster.objects import Pod
from ...model.devices.gpu_types import GpuType, vendor
from ...model.jobs.records import JobRecord
from ...model.jobs.usage import Smaller, Tally, Usage, share_that_fits, usage_of
from ...model.reasons import Reason, Refused
from ...scheduler.admission import asked_size
from ...scheduler.admission.choosing import types_for
from ...scheduler.admission.decision import decide
from ..pods.catalogue import Catalogue
from .spawning import spawner_for

_SECONDS = 3  # for the site's own code to list the profiles


class Meter:
    def __init__(self, admission: Admission, activity: Activity, log: logging.Logger) -> None:
        self._admission, self._activity, self._log = admission, activity, log

    async def usage(self, job: JobRecord, owner: Owner, pods: Sequence[Pod]) -> Usage | None:
        """For the last attempt of a job that has ended. None if its command never had a GPU."""
        if not (job.units and job.started and job.ended and job.ending) or job.ending.cause == "not started":
            return None
        notebooks = {pod.uid: pod.notebook for pod in pods if pod.notebook and not pod.notebook.pending}
        lease = next((one.lease for one in notebooks.values() if one.lease), None)
        if lease is None or len(notebooks) < job.nodes:
            return None if pods else Usage(missing="unread")
        tallies = [
            self._activity.tally(uid) or Tally(began := one.began or job.started, began)
            for uid, one in notebooks.items()
        ]
        usage = usage_of(tallies, lease.type, job.units, job.ended, self._activity.sources.interval)
        # One that did not get to its end may not have got to its peak either.
        if usage.peak_mib is None or job.ending.cause != "succeeded":
            return usage
        try:
            async with asyncio.timeout(_SECONDS):
                catalogue = await self._catalogue(job, owner)
            found = list(_smaller(catalogue, job, usage, lease.type))
        except Exception as error:  # the site's own code may raise anything, and the job must still end
            self._log.warning("Cannot look for a smaller profile for the job %s: %r", job.id, error)
            return usage
        return usage.model_copy(update={"smaller": min(found, key=lambda one: one.share, default=None)})

    async def _catalogue(self, job: JobRecord, owner: Owner) -> Catalogue:
        """As the form makes it, with none of the hooks of a start."""
        spawner = spawner_for(owner)
        spawner.job = job.model_copy(update={"type_slug": None})
        await spawner.run_auth_state_hook(await spawner.user.get_auth_state())
        return await Catalogue.of(spawner, spawner.homes, self._admission, spawning=False)


def _smaller(catalogue: Catalogue, job: JobRecord, usage: Usage, had: GpuType) -> Iterator[Smaller]:
    """The profiles that its owner could have named for the same job, and whose every type would have done."""
    assert job.units and job.started and job.ended
    snapshot = catalogue.admission.allocator.snapshot(catalogue.person, None).with_quota_free()
    for profile in catalogue.profiles:
        try:
            selection = catalogue.select(profile, {"gpus": job.units // job.nodes})
            request = catalogue.request(selection, catalogue.homes.expected() if selection.has_home else None)
        except Refused:
            continue
        types = types_for(request, snapshot) if selection.count else ()
        shares = [share_that_fits(usage, had, gpu) for gpu in types]
        if not shares or None in shares or any(vendor(gpu.resource) != vendor(had.resource) for gpu in types):
            continue
        if (profile.max_run_time or float("inf")) < (job.time_limit or job.ended - job.started):
            continue
        answer = decide(replace(request, preemptible=False), snapshot)
        is_refused = isinstance(answer, Reason) and not answer.retryable
        if not (
            is_refused or asked_size.refusal(job.size, selection.profile, selection.spec, request, snapshot)
        ):
            yield Smaller(profile=profile.slug, gpu_type=types[0].name, share=max(filter(None, shares)))
