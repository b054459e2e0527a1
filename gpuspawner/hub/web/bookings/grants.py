"""List, give and end grants."""

import json
import time

from ....kube.books import StoredGrant
from ....model.calendar.orders import read_grant
from ....model.quantities import cards_text
from ....model.reasons import Reason, Refused
from ....model.times import moment_text
from ....scheduler.quota import personal_limits
from ...accounts import account_of, plain_person
from ...bookings.entries import grant_entry
from .base import BookingHandler

_AFTERWARDS = "What you hold over your limit is then borrowed, and may be taken back after a warning."


class GrantsHandler(BookingHandler):
    async def get(self) -> None:
        viewer = self.viewer()
        with self.refusing():
            await self.read_calendar()
        visible = (grant for grant in self.gpu.bookkeeper.grants if viewer.sees(grant.user))
        grants = [grant_entry(one, viewer.sees(one.by)) for one in sorted(visible, key=lambda one: one.user)]
        self.finish(json.dumps({"grants": grants}))

    async def post(self) -> None:
        self.manager()
        admission = self.gpu.admission
        with self.refusing():
            asked = read_grant(self.request.body, time.time())
            await self.read_calendar()
            await self.gpu.bookkeeper.ready()
            user = self.user_named(asked.user)
            person = plain_person(user, admission.hub)
            fields = asked.model_dump() | {"user": user.name, "by": self.current_user.name}
            grant = StoredGrant(**fields, account=str(account_of(user)))
            terms = f"{cards_text(grant.gpus)} until {moment_text(grant.until)}"
            terms += ", and first place in line" if grant.first else ""
            deed = self.deed("grant", f"granted {grant.user} {terms}", grant.user)
            await self.gpu.bookkeeper.set_grant(grant.account, grant, deed)
        self.gpu.notices.send(
            grant.user, "You have a grant of GPUs", f"An administrator has granted you {terms}. {_AFTERWARDS}"
        )
        usual = personal_limits(admission.policy.limits, person)[None]
        note = f"The usual limit of {grant.user}, {cards_text(usual)}, is higher and still applies."
        self.created(grant_entry(grant, shows_by=True), note if usual > grant.gpus else None)


class GrantHandler(BookingHandler):
    async def delete(self, user: str) -> None:
        self.manager()
        bookkeeper = self.gpu.bookkeeper
        with self.refusing():
            await bookkeeper.ready()
            by_user = {grant.user: grant for grant in bookkeeper.grants}
            if (grant := by_user.get(user) or by_user.get(user.lower())) is None:
                raise Refused(Reason("no_such_grant", value=user))
            what = f"grant of {cards_text(grant.gpus)}"
            deed = self.deed("end_grant", f"ended {grant.user}’s {what}", grant.user)
            await bookkeeper.set_grant(grant.account, None, deed)
        body = f"An administrator has ended your {what}. {_AFTERWARDS.replace('then', 'now')}"
        self.gpu.notices.send(grant.user, "Your grant of GPUs has ended", body)
        self.set_status(204)
