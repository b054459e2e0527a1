"""Homes as plain data, for their owners and for those who oversee them."""

from datetime import UTC, datetime

from jupyterhub import orm
from sqlalchemy.orm import Session

from ...controller.admission import Admission
from ...messages.homes import fullness_text, gift_text
from ...model.annotations import Owner
from ...model.cluster.objects import Claim
from ...model.homes.fullness import Fullness
from ...model.homes.gifts import Gift, default_path, former_user
from ...model.homes.marks import Adoption, Kept, expiry
from ...model.homes.records import FOLDER
from ...model.homes.sizes import must_grow
from ...model.quantities import size_text
from ...model.scheduling import Json
from ...model.times import iso
from ...model.wording import one_line
from ..accounts import user_of
from ..homes.gauges import Gauges
from ..homes.gifts import Gifts
from ..homes.storage import Storage


def fullness_entry(home: Claim | None, gauges: Gauges, found: Fullness | None = None) -> Json:
    found = found or (gauges.of(home) if home else None)
    return {
        "size": home and home.size,
        "used": found and found.used,
        "percent": found and found.percent,
        "is_full": bool(found and found.is_full),
        "shares_disk": bool(found and found.shares_disk),
        "measured_at": iso(found.at) if found else None,
        "text": found and fullness_text(found),
        "warning": gauges.warning(found),
    }


def gift_entries(owner: Owner, gifts: Gifts) -> list[Json]:
    return [
        {"home": home.name, "path": gift.path, "text": gift_text(former_user(home), gift.shown_path)}
        for home, gift in gifts.given_to(owner)
    ]


def own_homes(owner: Owner, storage: Storage) -> list[Json]:
    return [
        {"home": home.name, "server": home.owner.server if home.owner else ""}
        | fullness_entry(home, storage.gauges)
        for home in storage.register.homes_of(owner)
    ]


def row(
    namespace: str, home: Claim, holder: orm.User | None, storage: Storage, admission: Admission, db: Session
) -> Json:
    """`holder` is the result of `living_owner`."""
    kept, adoption, server = Kept.of(home), Adoption.of(home), home.owner.server if home.owner else ""
    entry = fullness_entry(home, storage.gauges)
    del entry["text"]
    is_folder = home.name.startswith(FOLDER)
    records = [
        record
        for name, record in (holder.orm_spawners.items() if holder else ())
        if is_folder or name == server or (record.state or {}).get("pvc_name") == home.name
    ]
    times = [_seconds(record.last_activity) for record in records if record.last_activity]
    times += [found.at] if (found := storage.gauges.of(home)) else []
    is_mounted = (namespace, home.name) in admission.inventory.mounting
    state = "owned" if holder else "replaced" if kept and kept.replaced else "kept" if kept else "ownerless"
    return entry | {
        "id": home.uid,
        "home": home.name,
        "user": holder.name if holder else former_user(home),
        "server": server,
        "state": state,
        "warning": bool(entry["warning"]),
        "growth": _growth(home, holder, storage),
        "in_use": any(record.server_id for record in records) if is_folder else is_mounted,
        "last_used": iso(max(times)) if times else None,
        "kept_since": iso(kept.at.timestamp()) if kept and not holder else None,
        "expires": None if holder else iso(expiry(home, admission.policy.homes.keep_for)),
        "adopted_for": adoption.user if adoption and not holder else None,
        "gift": _gift(home, db),
        "default_path": default_path(home),
    }


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=UTC).timestamp()


def _growth(home: Claim, holder: orm.User | None, storage: Storage) -> Json | None:
    """Why it does not have the size that the policy gives it."""
    wanted = holder and storage.growth.size_of(holder)
    if home.name.startswith(FOLDER):
        return {"stuck": False, "text": "A folder has no size of its own."} if wanted else None
    if wanted and must_grow(home, wanted) and (why := storage.growth.why_stuck(home)):
        return {"stuck": True, "text": f"Cannot grow to {size_text(wanted)}: {why}."}
    if home.requested and home.capacity and home.requested > home.capacity:
        size = size_text(home.requested)
        if home.growth_error:
            return {"stuck": True, "text": f"Cannot grow to {size}: {one_line(home.growth_error)[:300]}"}
        when = "when a server next mounts it" if home.grows_at_mount else "as soon as the storage allows"
        return {"stuck": False, "text": f"Grows to {size} {when}."}
    if wanted and must_grow(home, wanted):
        when = "shortly" if home.is_stamped else "at its owner's next start"
        return {"stuck": False, "text": f"Grows to {size_text(wanted)} {when}."}
    if wanted and home.requested and wanted < home.requested:
        return {"stuck": False, "text": f"The policy gives {size_text(wanted)}, but a home never shrinks."}
    return None


def _gift(home: Claim, db: Session) -> Json | None:
    if not home.gift:
        return None
    if (gift := Gift.of(home)) is None:
        return {"user": None, "path": None, "problem": "Its annotation gpuspawner/gift is damaged."}
    user = user_of(db, gift.account) if gift.account else None
    problem = gift.refusal or ("The hub has not accepted it yet." if gift.is_unanswered else None)
    problem = problem or (None if user else "That account no longer exists.")
    return {"user": user.name if user else gift.user, "path": gift.shown_path, "problem": problem}
