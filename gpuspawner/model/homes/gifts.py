"""A home that has lost its owner, and that an admin has given to someone to have beside their own."""

import json
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from ..annotations import Account, Owner, parse_time
from ..cluster.objects import Claim
from ..reasons import Reason, Refused
from .marks import Adoption, Kept
from .mounts import folder_name, is_within

MAX_PATH = 200
# A mount in one of these would cover a part of the image.
_SYSTEM = {"bin", "boot", "dev", "etc", "lib", "lib64", "opt", "proc", "run", "sbin", "sys", "usr", "var"}


@dataclass(frozen=True)
class Gift:
    """The annotation on a given home. The command knows only a name, and the hub adds the account."""

    user: str
    path: str  # within the user's home, unless it is absolute
    at: datetime
    hub: str = ""
    account: Account | None = None  # nothing is mounted until the hub has accepted it
    refusal: str | None = None  # why the hub did not

    @property
    def is_unanswered(self) -> bool:
        return self.account is None and self.refusal is None

    @property
    def shown_path(self) -> str:
        return self.path if self.path.startswith("/") else f"~/{self.path}"

    def is_for(self, owner: Owner) -> bool:
        return self.hub == owner.hub and self.account is not None and self.account.is_same(owner.account)

    def annotation(self) -> str:
        account = self.account and str(self.account)
        return json.dumps({**self.__dict__, "at": self.at.isoformat(), "account": account})

    @classmethod
    def of(cls, claim: Claim) -> "Gift | None":
        try:
            data = json.loads(claim.gift or "")
            at, refusal = parse_time(data["at"]), data.get("refusal")
            texts = data["user"], data["path"], data["hub"], refusal or ""
            if at is None or not all(isinstance(text, str) for text in texts):
                return None
            path, account = checked_path(data["path"]), Account.parse(data["account"])
            return cls(data["user"], path, at, data["hub"], account, refusal)
        except (AttributeError, KeyError, RecursionError, Refused, TypeError, ValueError):
            return None


def former_user(claim: Claim) -> str:
    """The last name of the home's owner. The stamp may have an older one, from their last start."""
    kept = Kept.of(claim)
    return kept.user if kept else claim.owner.user if claim.owner else ""


def default_path(claim: Claim) -> str:
    server = claim.owner.server if claim.owner else ""
    return folder_name("-".join(filter(None, ["from", former_user(claim), server])))


def checked_path(text: str) -> str:
    """The path as it is stored. Raises Refused."""
    path = text.strip().removeprefix("~/")
    parts, is_absolute = [part for part in path.split("/") if part not in ("", ".")], path.startswith("/")
    # Programs run what they find in a home's hidden folders.
    is_plain = text.isprintable() and ":" not in text and not any(part[0] in ".~" for part in parts)
    is_system = is_absolute and (len(parts) < 2 or parts[0] in _SYSTEM)
    if not (parts and is_plain and len(text) <= MAX_PATH) or is_system:
        raise Refused(Reason("gift_bad_path", value=text))
    return "/" * is_absolute + "/".join(parts)


def mount_path(gift: Gift, home_path: str) -> str:
    return posixpath.join(home_path, gift.path)


def is_path_free(path: str, home_path: str, taken: Iterable[str]) -> bool:
    """Whether a gift can be mounted at `path`: in no mount but the home, and covering none."""
    others = (other for other in taken if not is_within(home_path, other))
    return not (is_within(home_path, path) or any(is_within(path, o) or is_within(o, path) for o in others))


def check_can_be_given(claim: Claim) -> None:
    """Raise Refused if the claim itself shows that it cannot be given."""
    earlier, adoption = Gift.of(claim), Adoption.of(claim)
    if claim.deleting:
        raise Refused(Reason("gift_being_deleted", home=claim.name))
    if claim.owner is None:
        raise Refused(Reason("gift_not_a_home", home=claim.name))
    if adoption and adoption.by_name:
        raise Refused(Reason("gift_adopted", home=claim.name, user=adoption.user))
    if earlier and earlier.account:  # even to a user of the same name, who may be another by now
        raise Refused(Reason("gift_already_given", home=claim.name, user=earlier.user))


def taken_back(claim: Claim, now: datetime) -> Claim:
    """The home without its gift. Its time may have run out meanwhile, so that begins again."""
    kept = Kept.of(claim)
    if kept and kept.until:
        kept = replace(kept, at=now, until=now + (kept.until - kept.at))
        return replace(claim, gift=None, kept=kept.annotation())
    return replace(claim, gift=None)
