"""The route of the iCalendar feed."""

import asyncio
import time
from typing import Any

from jupyterhub import orm
from jupyterhub.scopes import get_scopes_for, parse_scopes
from jupyterhub.utils import get_browser_protocol, url_path_join
from tornado.web import HTTPError

from ....kube.books import KEEP_ENDED
from ....model.calendar.occurrences import between
from ....model.scheduling import Json
from ....model.times import DAY
from ...accounts import group_names
from ...bookings.entries import Viewer, entry
from ...bookings.feed import as_icalendar, feed_key, holder_of_key
from ..page.access import SEE
from .base import BookingHandler

FEED_PATH = "/api/gpu/reservations.ics"
_REPEATS_SHOWN = 182 * DAY


def _scopes_of(user: orm.User) -> Json:
    return dict(parse_scopes(get_scopes_for(user)))


def feed_url(handler: BookingHandler) -> str:
    """The caller's address for the feed. The hub keeps a parameter called `key` out of its log.

    A service has no key, and sends its token.
    """
    public, request = handler.settings.get("public_url"), handler.request
    origin = (
        f"{public.scheme}://{public.netloc}"
        if public
        else f"{get_browser_protocol(request)}://{request.host}"
    )
    url = origin + url_path_join(handler.hub.base_url, FEED_PATH)
    if handler.caller is None:
        return str(url)
    user = handler.current_user.orm_user
    # A token that shows less than its owner may see, as a notebook's does, must not gain by its key.
    is_wide = handler.parsed_scopes.get(SEE) == _scopes_of(user).get(SEE)
    return f"{url}?key={feed_key(handler.settings['cookie_secret'], user, is_wide)}"


class FeedHandler(BookingHandler):
    def check_xsrf_cookie(self) -> None:
        """Skip the check, since the feed changes nothing and a plain link has to work."""

    def log_exception(self, *exc_info: Any) -> None:
        """Log without the request's address, which has the key."""
        if not isinstance(exc_info[1], HTTPError):
            self.log.error("Could not make the calendar feed", exc_info=exc_info)

    async def get(self) -> None:
        key = self.get_argument("key", None)
        viewer = self.viewer() if key is None else self._viewer_with(key)
        with self.refusing():
            await self.read_calendar()
        now, admission, singles = time.time(), self.gpu.admission, self.gpu.bookkeeper.bookings
        found = between(admission.policy, (), now - KEEP_ENDED, now + _REPEATS_SHOWN)
        entries = [entry(one, viewer, now) for one in (*found, *singles)]
        self.set_header("Content-Type", "text/calendar; charset=utf-8")
        self.finish(await asyncio.to_thread(as_icalendar, entries, admission.hub.name))

    def _viewer_with(self, key: str) -> Viewer:
        user, is_wide = holder_of_key(self.settings["cookie_secret"], self.db, key) or (None, False)
        if user is None or user.name in self.authenticator.blocked_users:
            raise HTTPError(403, "That key opens no calendar; copy the feed's address from the GPU page.")
        return Viewer(user.name, group_names(user), self.users_in_reach(_scopes_of(user) if is_wide else {}))
