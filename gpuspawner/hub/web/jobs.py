"""The routes under /hub/api/gpu/jobs."""

import asyncio
import json
import re
import time
from base64 import b64encode
from typing import Any

from tornado.web import HTTPError

from ...controller.queue_reports import QueueReports
from ...lifecycle.workload import Phase
from ...messages.endings import requeued, saving
from ...model.jobs.logs import Cursor
from ...model.jobs.orders import read_order
from ...model.reasons import Refused
from ...model.scheduling import Json
from ...model.times import iso
from ...model.wording import quoted
from ...scheduler.queue.estimates import estimate_text
from ..accounts import holder_of
from ..jobs.driver import Job
from ..jobs.registry import Jobs
from ..jobs.sources import with_source
from ..servers.refusals import SpawnRefused
from .base import Handler


def _message(job: Job, waits: str | None) -> str | None:
    record, workload = job.record, job.workload
    if record.ending:
        return record.ending.message
    if job.state == "waiting" and record.attempt > 1:
        return f"{requeued(record.requeued_because, record.attempt)} {waits or ''}".strip()
    if workload.is_taken_back and workload.stop:
        return saving(workload.stop.cause, workload.stop.grace, record.requeue)
    warning = workload.deadline and workload.deadline.warning(time.time(), record.id)
    return waits or warning or (job.follower.note if job.follower else None)


def describe(job: Job, name: str, queue: QueueReports) -> Json:
    record, ending = job.record, job.record.ending
    line = job.place and queue.report(job.place)
    waits = " ".join(filter(None, [line.reason, line.hold])) if line else None
    return {
        "id": record.id,
        "user": name,
        "server": job.owner.server,
        "state": job.state,
        "cause": ending and ending.cause,
        "message": _message(job, waits),
        "code": ending.code if ending else line and line.code,
        "exit_code": ending and ending.exit_code,
        "place": line and line.place,
        "estimate": line and estimate_text(line.bounds),
        "profile": record.options.get("profile"),
        **{
            key: getattr(record, key) for key in ("command", "cwd", "time_limit", "units", "gpu_type", "node")
        },
        **{key: iso(getattr(record, key)) for key in ("submitted", "started", "ended")},
        **{key: getattr(record, key) for key in ("attempt", "preemptible", "requeue")},
        "borrowed": job.is_borrowed,
        "source": record.source and record.source.row(),
        "log": record.log,
        "notebook": record.notebook_copy,
    }


class _JobsHandler(Handler):
    async def jobs(self) -> Jobs:
        if self.current_user is None:
            raise HTTPError(403, "Log in, or send a token.")
        jobs = self.gpu.jobs
        try:
            await jobs.ready()
        except Refused as refused:
            status = 503 if refused.reason.label == "unknown" else None
            raise SpawnRefused(refused.reason, "job", status) from None
        return jobs

    async def job(self, job_id: str, scope: str) -> tuple[Job, str]:
        """With its owner's present name."""
        job = (await self.jobs()).find(job_id.lower())
        user = job and holder_of(self.db, job.owner)
        # One answer for both, so that nobody learns of another's jobs.
        if job is None or not self.may(user, scope):
            raise HTTPError(404, "%s", f"You have no job {quoted(job_id)}; `gpuspawner jobs` lists yours.")
        return job, user.name if user else job.owner.user


class JobListHandler(_JobsHandler):
    async def get(self) -> None:
        jobs, only = await self.jobs(), self.get_argument("user", None)
        if not self.parsed_scopes.keys() & {"read:servers", "access:servers"}:
            raise HTTPError(403, "This needs a notebook's token, or the read:servers scope.")
        names: dict[Any, str | None] = {}
        rows = []
        for count, job in enumerate(jobs.stored()):
            if job.owner.account not in names:
                user = holder_of(self.db, job.owner)
                name = user.name if user else job.owner.user
                names[job.owner.account] = name if self.may(user, "read:servers") else None
            if (shown := names[job.owner.account]) and only in (None, shown):
                rows.append(describe(job, shown, self.gpu.queue))
            if count % 500 == 499:
                await asyncio.sleep(0)
        self.finish(json.dumps({"enabled": self.gpu.admission.jobs_are_on, "jobs": rows}))

    async def post(self) -> None:
        jobs = await self.jobs()
        user = self.find_user(self.get_argument("user", self.caller) or "")
        if user is None or not self.may(user.orm_user, "servers"):
            raise HTTPError(403, "This needs a notebook's token, or the servers scope for an existing user.")
        try:
            order = read_order(self.request.body)
            self._check_access(user, order.server or "")
            order = await with_source(order, user)
            job = await jobs.submit(user, order)
        except Refused as refused:
            self.gpu.metrics.refused(refused.reason)
            raise SpawnRefused(refused.reason, "job") from None
        self.set_status(201)
        self.finish(json.dumps(describe(job, user.name, self.gpu.queue)))

    def _check_access(self, user: Any, server: str) -> None:
        """A job can read its server's home, so it takes what opening that server would."""
        record = user.orm_spawners.get(server)
        resource = (record, "server") if record else (user.orm_user, "user")
        if not self.get_scope_filter("access:servers")(*resource):
            raise HTTPError(403, "A job needs the access:servers scope for its server; name your own server.")


class JobHandler(_JobsHandler):
    async def get(self, job_id: str) -> None:
        self.finish(json.dumps(describe(*await self.job(job_id, "read:servers"), self.gpu.queue)))

    async def delete(self, job_id: str) -> None:
        job, name = await self.job(job_id, "delete:servers")
        if not job.record.ending:
            self.log.info("%r cancels the job %s of %r", self.current_user.name, job.record.id, name)
            message = "You cancelled it." if self.caller == name else "An administrator cancelled it."
            job.cancel(message)
        await job.until(lambda workload: workload.phase is Phase.FINISHED, 20)
        if not job.record.ending:
            raise HTTPError(503, "The hub cannot reach the cluster, and keeps trying; look again shortly.")
        self.finish(json.dumps(describe(job, name, self.gpu.queue)))


class JobLogHandler(_JobsHandler):
    async def get(self, job_id: str) -> None:
        job, _ = await self.job(job_id, "access:servers")
        if (after := self.get_argument("after", None)) is not None:
            if (cursor := Cursor.parse(after)) is None:
                raise HTTPError(400, "That is no cursor; leave after empty, or give an answer's next.")
            page = await job.output.after(cursor)
            answer = {"output": b64encode(page.output).decode(), "next": str(page.next), "gap": page.gap}
            self.finish(json.dumps(answer))
            return
        offset = self.get_argument("offset", None)
        if offset is not None and not re.fullmatch(r"[0-9]{1,12}", offset):
            raise HTTPError(400, "The offset must be a number of bytes; give one such as 0.")
        output = await (job.output.end() if offset is None else job.output.from_offset(int(offset)))
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.finish(output)


def routes() -> list[tuple[Any, ...]]:
    return [
        ("/api/gpu/jobs", JobListHandler),
        ("/api/gpu/jobs/([^/]+)", JobHandler),
        ("/api/gpu/jobs/([^/]+)/log", JobLogHandler),
    ]
