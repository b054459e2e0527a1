"""What the routes for bookings share: who is asking, and how names are looked up."""

import json
from collections.abc import Mapping
from typing import Any

from jupyterhub import orm
from jupyterhub.scopes import Scope
from tornado.web import HTTPError

from ....model.calendar.orders import unknown
from ....model.reasons import Reason, Refused
from ....model.scheduling import Json
from ....model.times import iso
from ...accounts import group_names, user_as_typed
from ...bookings.entries import Viewer
from ..base import Handler
from ..page.access import MANAGE, SEE

_SETTLING_SECONDS = 5


class BookingHandler(Handler):
    def details_of(self, refusal: Reason) -> Json:
        return {"next": iso(refusal.params.get("next"))} if refusal.status == 409 else {}

    def viewer(self) -> Viewer:
        self.require_login()
        user = self.caller and self.current_user.orm_user
        return Viewer(
            self.caller,
            group_names(user),
            self.users_in_reach(self.parsed_scopes),
            manages=self.has_scope(MANAGE),
            acts_for_self=bool(user and self.may(user, "servers")),
        )

    def manager(self) -> Viewer:
        if not (viewer := self.viewer()).manages:
            raise HTTPError(403, f"This needs the {MANAGE} scope for everyone; ask your administrator.")
        return viewer

    def users_in_reach(self, scopes: Mapping[str, Any]) -> frozenset[str] | None:
        """Whom these scopes show. None is everyone."""
        if (filters := scopes.get(SEE, {})) is Scope.ALL:
            return None
        in_groups = orm.User.groups.any(orm.Group.name.in_(filters.get("group", ())))
        members = self.db.query(orm.User.name).filter(in_groups) if filters.get("group") else ()
        return frozenset({*filters.get("user", ()), *(row.name for row in members)})

    async def read_calendar(self) -> None:
        """Raises Refused if a list would be incomplete because the hub has only just started."""
        admission = self.gpu.admission
        await admission.source.refresh()
        await admission.settled(_SETTLING_SECONDS)
        if not admission.knows_bookings.is_set():
            raise Refused(Reason("reading_bookings"))

    def user_named(self, name: str) -> orm.User:
        """The user of that name. Only admins may reach this, since its refusal tells which users exist."""
        if (found := user_as_typed(self.db, name)) is None:
            raise unknown("user", name, [row.name for row in self.db.query(orm.User.name)])
        return found

    def created(self, content: Json, *notes: str | None) -> None:
        note = " ".join(filter(None, notes))
        self.set_status(201)
        self.finish(json.dumps(content | ({"note": note} if note else {})))
