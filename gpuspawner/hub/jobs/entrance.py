"""The way into a running job: who is inside, and the connection to the exec server in its pod."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from ...kube.api import DENIED, NETWORK_ERRORS, Api, ApiError, path_of
from ...kube.execs import Execs, Program
from ...kube.job_manifests import EXEC_KEY
from ...model.annotations import JOB, read_owner
from ...model.jobs.blocking import label
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from .driver import Job
from .sweep import Entry, Sweep

MOST_OF_A_USER, MOST = 16, 500  # open sessions
_END_SECONDS = 5  # for the watch to show why a session was cut off

# A pod may begin as root and leave it to the entrypoint to become the user, who can then rewrite the image's
# Python. So root gives up its rights before it runs that, unless it is in root's own home.
_WITHOUT_ROOT = """
drop="/usr/bin/setpriv --reuid=65534 --regid=65534 --clear-groups --no-new-privs"
case $(command -v python3) in /root/*) drop= ;; esac
[ -O / ] && $drop /bin/true 2>/dev/null || drop=
exec $drop python3 -I -S -c "$1"
"""
_BRIDGE = (Path(__file__).with_name("scripts") / "exec_bridge.py").read_text()
BRIDGE_COMMAND = ["/bin/sh", "-c", _WITHOUT_ROOT, "sh", _BRIDGE]


def why_closed(entry: Entry) -> Reason | None:
    """Why no command can be run in it just now."""
    job = label(entry.record)
    if isinstance(entry, Sweep):
        running = (run.record.id for run in entry.live.values() if run.state == "running")
        return Reason("exec_of_sweep", job=job, run=next(running, f"{entry.record.id}-1"))
    if ending := entry.record.ending:
        return Reason("exec_job_ended", job=job, cause=ending.cause, id=entry.record.id)
    return None if entry.state == "running" else Reason("exec_too_early", job=job, state=entry.state)


async def why_cut_off(job: Job, attempt: int, complaint: str | None) -> Reason:
    """`complaint` is the bridge's, for a session in which the job never answered."""
    await job.until(lambda _: why_closed(job) or job.record.attempt != attempt, _END_SECONDS)
    if job.record.ending:
        return why_closed(job) or Reason("exec_cut_off")
    if job.state != "running" or job.record.attempt != attempt:
        return Reason("exec_requeued", job=label(job.record))
    return Reason("exec_cut_off") if complaint is None else Reason("exec_no_answer", detail=complaint)


class Entrance:
    def __init__(self, api: Api, execs: Execs) -> None:
        self._api, self._execs = api, execs
        self._inside: Counter[object] = Counter()

    @asynccontextmanager
    async def entered(self, job: Job, rank: int) -> AsyncIterator[Program]:
        """Raises Refused."""
        account = job.owner.account.id if job.owner.account else None
        if self._inside[account] >= MOST_OF_A_USER:
            raise Refused(Reason("too_many_execs", most=MOST_OF_A_USER))
        if self._inside.total() >= MOST:
            raise Refused(Reason("execs_full"))
        self._inside[account] += 1
        try:
            program = await self._start_bridge(job, rank)
            try:
                yield program
            finally:
                await program.close()
        finally:
            self._inside -= Counter([account])

    async def _start_bridge(self, job: Job, rank: int) -> Program:
        namespace, name = job.objects.namespace, job.pod_of(rank)
        try:
            pod = await self._api.get(path_of("pods", namespace, name)) if name else None
            if not (name and pod and _is_running_for(pod, job)):
                raise Refused(Reason("exec_no_answer", detail="its pod is not running"))
            return await self._execs.start(namespace, name, _container_of(pod), BRIDGE_COMMAND)
        except ApiError as error:
            if error.status in DENIED:
                raise Refused(Reason("exec_lacks_rights")) from None
            raise Refused(Reason("exec_no_answer", detail=error.message)) from None
        except NETWORK_ERRORS:
            raise Refused(Reason("exec_no_answer", detail="the hub cannot reach its node")) from None


def _is_running_for(pod: Json, job: Job) -> bool:
    metadata = pod["metadata"]
    is_its_own = metadata.get("labels", {}).get(JOB) == job.record.id
    return (
        is_its_own and job.owner.is_account(read_owner(metadata)) and pod["status"].get("phase") == "Running"
    )


def _container_of(pod: Json) -> str:
    """A webhook may have put others before it."""
    for container in pod["spec"]["containers"]:
        if any(variable["name"] == EXEC_KEY for variable in container.get("env", ())):
            return str(container["name"])
    raise Refused(Reason("exec_job_too_old"))
