"""The calendar as an iCalendar feed, and the key that lets a calendar program read it."""

import hmac
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from jupyterhub import orm
from sqlalchemy.orm import Session

from ...model.quantities import cards_text
from ...model.scheduling import Json
from ...model.wording import listing
from ..accounts import account_of


def feed_key(secret: bytes, user: orm.User, is_wide: bool) -> str:
    """The key in a feed's address. A wide one shows all whom its user may see, another only that user."""
    reach = "wide" if is_wide else "own"
    signature = hmac.new(secret, f"gpuspawner feed {account_of(user)} {reach}".encode(), "sha256")
    return f"{user.id}-{signature.hexdigest()[:40]}"


def holder_of_key(secret: bytes, db: Session, key: str) -> tuple[orm.User, bool] | None:
    """The user whose key it is, and whether it is their wide one."""
    found = re.fullmatch(r"([0-9]{1,9})-[0-9a-f]{40}", key)
    user = found and db.get(orm.User, int(found[1]))
    for is_wide in (False, True) if user else ():
        if hmac.compare_digest(key, feed_key(secret, user, is_wide)):
            return user, is_wide
    return None


def _summary(entry: Json) -> str:
    if entry["node"]:
        what = f"Maintenance of {entry['node']}"
    else:
        whom = listing([*entry["groups"], *entry["users"]])
        what = f"{cards_text(entry['count'])} of {entry['profile']} reserved" + (whom and f" for {whom}")
    return f"{entry['name']}: {what}" if entry["name"] else what


def as_icalendar(entries: Iterable[Json], hub: str) -> bytes:
    import icalendar  # only here, as it would slow the start of every hub

    calendar, now = icalendar.Calendar(), datetime.now(UTC)
    calendar.add("prodid", "-//gpuspawner//GPU reservations//EN")
    calendar.add("version", "2.0")
    calendar.add("x-wr-calname", "GPU reservations")
    for entry in entries:
        event = icalendar.Event()
        event.add("uid", f"{entry['id']}.{hub}.gpuspawner")
        event.add("dtstamp", now)
        event.add("dtstart", datetime.fromisoformat(entry["start"]))
        event.add("dtend", datetime.fromisoformat(entry["end"]))
        event.add("summary", _summary(entry))
        # Other people's reservations must not make the subscriber look busy.
        event.add("transp", "OPAQUE" if entry["mine"] else "TRANSPARENT")
        calendar.add_component(event)
    return bytes(calendar.to_ical())
