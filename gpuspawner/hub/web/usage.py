"""The route for usage reports."""

import asyncio
import time
from dataclasses import replace

from jupyterhub import orm
from tornado.web import HTTPError

from ...ledger.writer import Unavailable
from ...model.reasons import Refused
from ...model.usage.queries import Query, Scope, read_query
from ...model.usage.reports import MAX_ROWS, Report, TooLong, as_csv, as_json, file_name
from ..accounts import account_of
from ..servers.refusals import SpawnRefused
from .base import Handler


class UsageHandler(Handler):
    async def get(self) -> None:
        scope, source = self._scope(), self.gpu.admission.source
        await source.refresh()
        try:
            arguments = {name: self.get_argument(name) for name in self.request.arguments}
            query = replace(read_query(arguments, source.policy.timezone), scope=scope)
        except Refused as refused:
            raise SpawnRefused(refused.reason) from None
        if user := "user" in query.only and orm.User.find(self.db, query.only["user"]):
            query = replace(query, account=account_of(user))
        report = await self._report(query)
        # In a thread, since the longest takes a second to write out.
        if arguments.get("format") == "csv":
            self.set_header("Content-Type", "text/csv; charset=utf-8")
            self.set_header("Content-Disposition", f'attachment; filename="{file_name(query)}"')
            self.finish(await asyncio.to_thread(as_csv, report, query))
        else:
            self.finish(await asyncio.to_thread(as_json, report, query))

    def _scope(self) -> Scope | None:
        """A group's filter shows what was charged to that group, whoever its members are now."""
        if (filters := self.activity_filters()) is None:
            return None
        users = self.db.query(orm.User).filter(orm.User.name.in_(filters.get("user", ())))
        return Scope(frozenset(filters.get("group", ())), tuple(map(account_of, users)))

    async def _report(self, query: Query) -> Report:
        self.gpu.recorder.record_prices()
        try:
            if query.scope or "user" in query.only or not {"user", "lease"}.isdisjoint(query.by):
                await self.gpu.roster.update()
            return await self.gpu.ledger.report(query, time.time())
        except Unavailable:
            raise HTTPError(503, "The usage ledger cannot be read just now; try again later.") from None
        except TooLong:
            raise HTTPError(400, f"That is more than {MAX_ROWS:,} rows; ask for a shorter period.") from None
