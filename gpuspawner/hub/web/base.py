"""What the API's routes share. Each is authorised by the token's scopes, never by the admin flag."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jupyterhub import orm
from jupyterhub.user import User
from tornado.web import HTTPError

from ...kube.books import Deed
from ...messages.for_admins import for_admin
from ...model.annotations import Owner
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ..accounts import owner_of
from ..compat import PolledHandler
from ..servers.refusals import CODE_HEADER, SpawnRefused
from ..wiring import Services, current_services

# A notebook's token has this for its own user, and nothing wider.
_ACTIVITY = "read:users:activity"


class Handler(PolledHandler):
    def set_default_headers(self) -> None:
        super().set_default_headers()
        self.set_header("Cache-Control", "no-store")

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs["exc_info"][1] if "exc_info" in kwargs else None
        if not isinstance(error, SpawnRefused):
            return super().write_error(status_code, **kwargs)
        self.set_header(CODE_HEADER, error.refusal.code)
        body = {"status": status_code, "message": self.worded(str(error)), "code": error.refusal.code}
        self.write(body | self.details_of(error.refusal))

    def worded(self, sentence: str) -> str:
        """As it should read to the caller, unless they ask on behalf of someone else."""
        asks_for_self = self.current_user and self.get_argument("user", self.caller) == self.caller
        return for_admin(sentence) if asks_for_self and self.has_scope("admin:servers") else sentence

    def details_of(self, refusal: Reason) -> Json:
        """Further fields for the answer to a refused request."""
        return {}

    @property
    def gpu(self) -> Services:
        if (services := current_services()) is None:
            raise HTTPError(503, "GPU information is not ready yet; try again shortly.")
        return services

    def may(self, user: Any | None, scope: str) -> bool:
        """`scope` is the hub's for doing the same to a server. Their own notebook's token needs none.

        Whoever holds that token can already run anything as its owner, so it gains nothing else.
        """
        if user is None:  # the account is gone
            return bool(self.has_scope(scope))
        if self.get_scope_filter(scope)(user, "user"):
            return True
        opens = self.get_scope_filter("access:servers")
        return self.caller == user.name and any(
            opens(server, "server") for server in user.orm_spawners.values()
        )

    @property
    def caller(self) -> str | None:
        return None if isinstance(self.current_user, orm.Service) else str(self.current_user.name)

    @contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            yield
        except Refused as refused:
            status = 503 if refused.reason.label == "unknown" else None
            raise SpawnRefused(refused.reason, status=status) from None

    def require_login(self) -> None:
        if self.current_user is None:
            raise HTTPError(403, "Log in, or send a token.")

    def asked_name(self) -> str:
        """The name in `?user=`, or else the caller's. Whether they may ask about it is not checked."""
        self.require_login()
        if (name := self.get_argument("user", self.caller)) is None:
            raise HTTPError(400, "A service has no servers of its own; add ?user=NAME.")
        return str(name)

    def named_user(self, scope: str, or_notebook: bool = False) -> User:
        """The one in `?user=`, or else the caller, if the token has `scope` for them (or see `may`)."""
        name = self.asked_name()
        user = self.current_user if name == self.caller else self.find_user(name)
        # One answer for both, so that nobody learns which users exist.
        if user is None or not (
            self.may(user.orm_user, scope)
            if or_notebook
            else self.get_scope_filter(scope)(user.orm_user, "user")
        ):
            raise HTTPError(403, f"This needs the {scope} scope for an existing user.")
        return user

    def deed(self, action: str, done: str, user: str | None = None) -> Deed:
        """An entry for the record of actions. `done` follows the caller's name, and `user` is affected."""
        by = self.current_user.name
        return Deed(at=time.time(), by=by, action=action, text=f"{by} {done}.", user=user or "")

    def note_deed(self, action: str, done: str, user: str | None = None) -> None:
        self.log.info("GPU action: %s %r %s", self.current_user.kind, self.current_user.name, done)
        self.gpu.bookkeeper.note(self.deed(action, done, user))

    def activity_filters(self) -> Json | None:
        """The names of the users and groups whose activity the token may read. None is everyone's."""
        if self.current_user is None or _ACTIVITY not in self.parsed_scopes:
            raise HTTPError(403, f"This needs the {_ACTIVITY} scope; log in, or send a token that has it.")
        return None if self.has_scope(_ACTIVITY) else dict(self.parsed_scopes[_ACTIVITY])

    def visible_owners(self) -> list[Owner] | None:
        """Whose activity the token may read. None is everyone's."""
        if (filters := self.activity_filters()) is None:
            return None
        if not filters.get("group") and {*filters.get("user", ())} == {self.caller}:  # as for every notebook
            return [owner_of(self.current_user, self.gpu.admission.hub)]
        named = orm.User.name.in_(filters.get("user", ()))
        members = orm.User.groups.any(orm.Group.name.in_(filters.get("group", ())))
        users = self.db.query(orm.User).filter(named | members)
        return [owner_of(user, self.gpu.admission.hub) for user in users]
