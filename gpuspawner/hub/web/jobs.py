"""The routes under /hub/api/gpu/jobs."""

import asyncio
import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import Any

from tornado.iostream import StreamClosedError
from tornado.web import HTTPError

from gpuspawner_client.protocol import rank_notice

from ...model.jobs.logs import Cursor
from ...model.jobs.orders import read_order
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...model.wording import listing, quoted
from ...pacing import Pace
from ..accounts import holder_of
from ..jobs.driver import Job
from ..jobs.registry import Jobs
from ..jobs.rows import STATES, describe
from ..jobs.sweep import Entry, Sweep
from ..servers.refusals import SpawnRefused
from .base import Handler

_AWAY = "The hub cannot reach the cluster, and keeps trying; look again shortly."
_PATIENCE = 20  # seconds, which is less than the client's


class JobsHandler(Handler):
    async def jobs(self) -> Jobs:
        self.require_login()
        jobs = self.gpu.jobs
        try:
            await jobs.ready()
        except Refused as refused:
            status = 503 if refused.reason.label == "unknown" else None
            raise SpawnRefused(refused.reason, "job", status) from None
        return jobs

    async def job(self, id_or_name: str, scope: str) -> tuple[Entry, str]:
        """With its owner's present name."""
        jobs, named = await self.jobs(), self.find_user(self.get_argument("user", self.caller) or "")
        job = (named and jobs.find_own(named, id_or_name)) or jobs.find(id_or_name.lower())
        user = job and holder_of(self.db, job.owner)
        # One answer for both, so that nobody learns of another's jobs.
        if job is None or not self.may(user, scope):
            raise HTTPError(
                404, "%s", f"You have no job {quoted(id_or_name)}; `gpuspawner jobs` lists yours."
            )
        return job, user.name if user else job.owner.user

    def check_access(self, user: Any, server: str) -> None:
        """A job can read its server's home, so it takes what opening that server would."""
        record = user.orm_spawners.get(server)
        resource = (record, "server") if record else (user.orm_user, "user")
        if not self.get_scope_filter("access:servers")(*resource):
            raise HTTPError(403, "A job needs the access:servers scope for its server; name your own server.")

    def whole_number(self, name: str) -> int | None:
        text = self.get_argument(name, None)
        if text is not None and not re.fullmatch(r"[0-9]{1,12}", text):
            raise HTTPError(400, f"The {name} must be a whole number; give one such as 0.")
        return None if text is None else int(text)

    def rank_in(self, job: Entry) -> int | None:
        rank = self.get_argument("rank", None)
        if rank is not None and rank not in map(str, range(job.record.nodes)):
            raise HTTPError(400, f"This job has no such rank; give one from 0 to {job.record.nodes - 1}.")
        return None if rank is None else int(rank)

    def finish_with_row(self, job: Entry, name: str) -> None:
        """As it is now, since a run may have become a job, or a job have been retried."""
        self.finish(json.dumps(describe(self.gpu.jobs.find(job.record.id) or job, name, self.gpu.queue)))

    async def finish_with_rows(self, fields: Json, key: str, rows: Iterable[Json]) -> None:
        """`rows` go under `key`. Each is made and sent in its turn, so a long list never stalls the hub."""
        self.write(json.dumps({**fields, key: []}).removesuffix("]}"))
        pace = Pace()
        for count, row in enumerate(rows):
            self.write(", " * bool(count) + json.dumps(row))
            if pace.is_due:
                try:
                    await self.flush()
                except StreamClosedError:
                    return
                await pace.give_way()
        self.finish("]}")


class JobListHandler(JobsHandler):
    async def get(self) -> None:
        jobs, only = await self.jobs(), self.get_argument("user", None)
        if not self.parsed_scopes.keys() & {"read:servers", "access:servers"}:
            raise HTTPError(403, "This needs a notebook's token, or the read:servers scope.")
        names: dict[Any, str | None] = {}

        def rows() -> Iterator[Json]:
            for job in jobs.listed():
                if job.owner.account not in names:
                    user = holder_of(self.db, job.owner)
                    name = user.name if user else job.owner.user
                    names[job.owner.account] = name if self.may(user, "read:servers") else None
                if (shown := names[job.owner.account]) and only in (None, shown):
                    yield describe(job, shown, self.gpu.queue)

        await self.finish_with_rows({"enabled": self.gpu.admission.jobs_are_on}, "jobs", rows())

    async def post(self) -> None:
        jobs = await self.jobs()
        user = self.find_user(self.get_argument("user", self.caller) or "")
        if user is None or not self.may(user.orm_user, "servers"):
            raise HTTPError(403, "This needs a notebook's token, or the servers scope for an existing user.")
        try:
            order = read_order(self.request.body)
            self.check_access(user, order.server or "")
            job = await jobs.submit(user, order)
        except Refused as refused:
            self.gpu.metrics.refused(refused.reason)
            raise SpawnRefused(refused.reason, "job") from None
        self.set_status(201)
        self.finish_with_row(job, user.name)


class JobHandler(JobsHandler):
    async def get(self, job_id: str) -> None:
        job, name = await self.job(job_id, "read:servers")
        if not isinstance(job, Sweep):
            self.finish_with_row(job, name)
            return
        state, first = self.get_argument("state", None), self.whole_number("offset") or 0
        if state is not None and state not in STATES:
            raise HTTPError(400, f"A run has no such state; give {listing(STATES, 'or')}.")
        numbers = [n for n in range(1, job.total + 1) if state is None or job.run(n).state == state]
        numbers = numbers[first:][: self.whole_number("limit")]
        runs = (describe(job.run(number), name, self.gpu.queue) for number in numbers)
        await self.finish_with_rows(describe(job, name, self.gpu.queue), "runs", runs)

    async def delete(self, job_id: str) -> None:
        job, name = await self.job(job_id, "delete:servers")
        if not job.record.ending:
            self.log.info("%r cancels the job %s of %r", self.current_user.name, job.record.id, name)
            message = "You cancelled it." if self.caller == name else "An administrator cancelled it."
            job.cancel(message)
        await job.until_ended(_PATIENCE)
        if not (self.gpu.jobs.find(job.record.id) or job).record.ending:
            raise HTTPError(503, _AWAY)
        self.finish_with_row(job, name)


class JobRetryHandler(JobsHandler):
    async def post(self, job_id: str) -> None:
        job, name = await self.job(job_id, "servers")
        if (account := holder_of(self.db, job.owner)) is None:
            raise SpawnRefused(Reason("account_gone"), "job")
        self.check_access(self.users[account], job.owner.server)
        retrying = self.gpu.jobs.retry(job)
        await asyncio.wait([retrying], timeout=_PATIENCE + 5)
        if not retrying.done():
            raise HTTPError(503, _AWAY)
        if refusal := retrying.result():
            raise SpawnRefused(refusal, "job")
        self.log.info("%r retries the job %s of %r", self.current_user.name, job.record.id, name)
        self.set_status(201)
        self.finish_with_row(job, name)


class JobLogHandler(JobsHandler):
    async def get(self, job_id: str) -> None:
        job, _ = await self.job(job_id, "access:servers")
        if isinstance(job, Sweep):
            raise HTTPError(
                409, f"A sweep has no log of its own; ask for a run's, such as {job.record.id}-1."
            )
        rank = self.rank_in(job)
        source = job.output_of(rank or 0) if isinstance(job, Job) else job.output
        if (after := self.get_argument("after", None)) is not None:
            if (cursor := Cursor.parse(after)) is None:
                raise HTTPError(400, "That is no cursor; leave after empty, or give an answer's next.")
            page = await source.after(cursor)
            answer = {"output": b64encode(page.output).decode(), "next": str(page.next), "gap": page.gap}
            self.finish(json.dumps(answer))
            return
        offset = self.whole_number("offset")
        output = await (source.end() if offset is None else source.from_offset(offset))
        if offset is None and rank is None and (failed := job.record.failed_rank):
            output += f"\ngpuspawner: {rank_notice(failed)}\n{job.record.failed_output}".encode()
        if offset is None and (usage := job.record.usage) and usage.mean is not None:
            output += b"\n" * (output[-1:] not in b"\n") + f"gpuspawner: {usage.text}\n".encode()
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.finish(output)


def routes() -> list[tuple[Any, ...]]:
    return [
        ("/api/gpu/jobs", JobListHandler),
        ("/api/gpu/jobs/([^/]+)", JobHandler),
        ("/api/gpu/jobs/([^/]+)/log", JobLogHandler),
        ("/api/gpu/jobs/([^/]+)/retry", JobRetryHandler),
    ]
