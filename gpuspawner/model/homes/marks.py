"""Two annotations on a home: an admin has given it to someone, or it has lost its owner and is kept."""

import json
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from ..annotations import Owner, parse_time
from ..cluster.objects import Claim


@dataclass(frozen=True)
class Adoption:
    """The annotation with which an admin gives a claim to a user."""

    hub: str
    user: str
    server: str
    at: datetime
    by_name: bool  # the admin named this claim, and did not adopt all
    replaces: bool = False  # it is to take the place of a home that the user has

    def annotation(self) -> str:
        return json.dumps({**self.__dict__, "at": self.at.isoformat()})

    @classmethod
    def of(cls, claim: Claim) -> "Adoption | None":
        if not claim.adoption or ((kept := Kept.of(claim)) and kept.spent == claim.adoption):
            return None
        try:
            data = json.loads(claim.adoption)
            at, replaces = parse_time(data["at"]), data.get("replaces") is True
            return (
                cls(data["hub"], data["user"], data["server"], at, data["by_name"], replaces) if at else None
            )
        except (KeyError, TypeError, ValueError):
            return None


def adoption_for_another(claim: Claim, owner: Owner) -> str | None:
    """The claim's adoption if it is meant for someone else, and so must be left in place."""
    adoption = Adoption.of(claim)
    waits = adoption and adoption.by_name and (adoption.hub, adoption.user) != (owner.hub, owner.user)
    return claim.adoption if waits else None


@dataclass(frozen=True)
class Kept:
    """The annotation on a home whose user or server was deleted, or was given another home."""

    hub: str
    user: str
    at: datetime
    until: datetime | None = None  # None for one that the hub never deletes
    replaced: bool = False
    spent: str | None = None  # an adoption that was for this user, and is not for the next of their name
    hub_namespace: str = ""  # hubs in different namespaces may share a name

    @classmethod
    def after_deletion(cls, claim: Claim, owner: Owner, now: datetime, keep_for: float | None) -> "Kept":
        """The mark for a deletion. `owner` names the deleted server, or none for a whole account."""
        adoption, earlier = Adoption.of(claim), cls.of(claim)
        for_another_server = adoption and owner.server and adoption.server != owner.server
        spent = None if for_another_server or adoption_for_another(claim, owner) else claim.adoption
        until = None if keep_for is None else now + timedelta(seconds=keep_for)
        return cls(owner.hub, owner.user, now, until, bool(earlier and earlier.replaced), spent)

    @classmethod
    def as_replaced(cls, claim: Claim, owner: Owner, now: datetime) -> "Kept":
        return replace(cls.after_deletion(claim, owner, now, None), replaced=True)

    def annotation(self) -> str:
        return json.dumps(self.__dict__, default=datetime.isoformat)

    @classmethod
    def of(cls, claim: Claim) -> "Kept | None":
        if not claim.kept:
            return None
        try:
            data = json.loads(claim.kept)
            at, until = parse_time(data["at"]), parse_time(data["until"])
            if at is None:
                return None
            if claim.created and claim.created > at:
                until = None  # someone has restored it from a backup, and so wants it
            rest = data["replaced"], data["spent"], data["hub_namespace"]
            return cls(data["hub"], data["user"], at, until, *rest)
        except (KeyError, TypeError, ValueError):
            return None


def expiry(claim: Claim, keep_for: float = 0) -> float | None:
    """When a kept home may be deleted. Raising `keep_for` delays that; lowering it does not."""
    kept = Kept.of(claim)
    # Even a gift that the hub has not accepted shows that an admin wants these files.
    if kept is None or kept.until is None or claim.gift or Adoption.of(claim):
        return None
    return max(kept.until.timestamp(), kept.at.timestamp() + keep_for)


def has_expired(claim: Claim, hub: str, keep_for: float, now: datetime) -> bool:
    kept, due = Kept.of(claim), expiry(claim, keep_for)
    return bool(kept and kept.hub == hub and not claim.deleting and due and now.timestamp() >= due)
