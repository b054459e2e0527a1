"""Find the claim that is a server's home: never someone else's, nor an empty one without a note."""

import hashlib
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from ..annotations import Account, HubIdentity, Owner
from ..cluster.objects import Claim
from ..reasons import Reason, Refused
from .marks import Adoption, Kept

# How long after an adoption its user may first log in, as they must after a database is rebuilt.
ADOPTION_WAITS = timedelta(days=180)


@dataclass(frozen=True)
class Search:
    """Whose home is being looked for, and what the hub knows about them."""

    hub: HubIdentity
    owner: Owner  # its server is empty where all of a user's servers share one home
    namespace: str
    names: tuple[str, ...]  # what the claim template gives: today's name first, then the older scheme's
    exists: Callable[[Account], bool]
    when_owner_is_gone: Literal["refuse", "reuse", "fresh"] = "refuse"
    remembered: str | None = None  # the claim that this server last had
    verified_uid: str | None = None  # that claim's uid, if it was checked here and could not be stamped
    taken: frozenset[str] = frozenset()  # the homes of the user's other servers
    is_anothers: Callable[[Claim], bool] = lambda claim: False  # for one that no living account has stamped


@dataclass(frozen=True)
class Home:
    """The claim that a server is to mount as its home."""

    name: str
    claim: Claim | None = None  # None until it is created
    note: str | None = None  # what the user must be told
    must_stamp: bool = False  # it may be mounted only if the stamp can be written
    displaced: Claim | None = None  # the home that it replaces, which is to be kept


def find_home(search: Search, claims: Mapping[str, Claim]) -> Home:
    """The server's existing home, or a name for a new one. Raises Refused if the owner is in doubt."""
    me = search.owner
    candidates = _candidates(search, claims)
    shared = [claim for claim in candidates if _may_be_shared(search, claim)]
    candidates = [claim for claim in candidates if claim not in shared]
    adopted = [(claim, adoption) for claim in candidates if (adoption := _adoption(search, claim))]
    mine = [claim for claim in candidates if _is_mine(search, claim)]
    note = None
    for claim, adoption in sorted(adopted, key=lambda pair: pair[1].at, reverse=True):
        # Unless the mark can be used up, any later account of this name would inherit too.
        must_stamp = _born(me) > adoption.at and claim not in mine
        if not mine or claim is mine[0]:
            return _existing(claim, must_stamp=must_stamp)
        if adoption.replaces:
            note = (
                f"Your administrator made {claim.name} your home; your earlier home {mine[0].name} is kept."
            )
            return _existing(claim, note, must_stamp, displaced=mine[0])
        if adoption.by_name:
            note = (
                f"You keep your home {mine[0].name}, although {claim.name} is marked for you; "
                f"to switch, ask your administrator to run `{_adopt_command(search, claim)} --replace`."
            )
    if mine:
        return _existing(mine[0], note)
    for claim in candidates:
        kept = Kept.of(claim)
        if kept and (kept.hub, kept.user) == (me.hub, me.user) and not _is_in_living_hands(search, claim):
            is_spare = kept.replaced or claim.gift or me.is_account(claim.owner) or Adoption.of(claim)
            if search.when_owner_is_gone == "reuse" and not is_spare:
                return _existing(claim)
            note = note or (
                f"The home {claim.name} was kept from an earlier {'server' if me.server else 'account'} of "
                "this name, so you get a new, empty one; if it is yours, ask your administrator for it."
            )
            continue
        if _is_someone_elses(search, claim):
            if claim.owner and claim.owner.user == me.user and not search.hub.made(claim.owner):
                note = f"The home {claim.name} belongs to another hub, so you get a new, empty one."
            elif claim.name == search.remembered:
                note = f"The home {claim.name} belongs to someone else, so you get a new, empty one."
            continue
        namesake = claim.owner is not None and claim.owner.user == me.user and search.hub.made(claim.owner)
        if namesake and search.when_owner_is_gone == "reuse":
            return _existing(claim)
        if not (namesake and search.when_owner_is_gone == "fresh"):
            raise Refused(
                Reason("home_owner_in_doubt", home=claim.name, command=_adopt_command(search, claim))
            )
        note = f"The home {claim.name} belongs to an earlier account, so you get a new, empty one."
    if shared and not note:
        note = (
            f"The claim {shared[0].name} names you but may be shared, so you get a new, empty home; if it is "
            f"your home, ask your administrator to run `{_adopt_command(search, shared[0])} --replace`."
        )
    if search.remembered and search.remembered not in claims:
        note = f"Your home {search.remembered} no longer exists, so you get a new, empty one."
    return Home(_unused_name(search, claims), note=note)


def _born(owner: Owner) -> datetime:
    assert owner.account
    return owner.account.created


def _candidates(search: Search, claims: Mapping[str, Claim]) -> list[Claim]:
    """Every claim that might be this server's home, the likeliest first."""
    me = search.owner

    def names_me(claim: Claim) -> bool:
        owner, adoption = claim.owner, Adoption.of(claim)
        if adoption and (adoption.user, adoption.server) == (me.user, me.server):
            return True
        if owner is None or owner.account is None or owner.server != me.server:
            return False
        return owner.user == me.user or owner.account.is_same(me.account)

    stamped = sorted(
        filter(names_me, claims.values()), key=lambda c: c.created or datetime.min.replace(tzinfo=UTC)
    )
    names = dict.fromkeys(
        [search.remembered or "", *(claim.name for claim in reversed(stamped)), *search.names]
    )
    return [
        claims[name]
        for name in names
        if name in claims and (name == search.remembered or name not in search.taken)
    ]


def _may_be_shared(search: Search, claim: Claim) -> bool:
    """Whether it may be a team's claim that `adopt --all` marked for the member who came first."""
    adoption = Adoption.of(claim)
    has_my_name = claim.name in (search.remembered, *search.names)
    return bool(adoption and not (adoption.by_name or claim.is_stamped or has_my_name))


def is_promised(search: Search, claim: Claim) -> bool:
    """Whether an adoption would give it to this user, for one of their servers."""
    adoption = Adoption.of(claim)
    if adoption is None or _may_be_shared(search, claim):
        return False
    return _adoption(replace(search, owner=replace(search.owner, server=adoption.server)), claim) is not None


def _is_in_living_hands(search: Search, claim: Claim) -> bool:
    """Whether the claim is annotated for another account that still exists."""
    account = claim.owner and claim.owner.account
    return bool(account and not account.is_same(search.owner.account) and search.exists(account))


def _is_mine(search: Search, claim: Claim) -> bool:
    owner, me = claim.owner, search.owner
    if kept := Kept.of(claim):
        # Its owner is still here if their deletion failed half-way, or the database was restored.
        same_server = not me.server or claim.name == search.remembered
        return same_server and me.is_account(owner) and not kept.replaced
    if me.is_account(owner):
        return True
    if owner and owner.account and search.exists(owner.account):
        return False
    if claim.uid == search.verified_uid:
        return True
    return bool(owner and search.hub.made(owner) and was_made_for(claim, me))


def was_made_for(claim: Claim, user: Owner) -> bool:
    """Whether KubeSpawner made the claim for this account, and not for an earlier one of its name."""
    named = claim.owner is not None and not claim.is_stamped and claim.owner.user == user.user
    return named and claim.created is not None and claim.created >= _born(user).replace(microsecond=0)


def _adoption(search: Search, claim: Claim) -> Adoption | None:
    adoption, me, owner = Adoption.of(claim), search.owner, claim.owner
    if adoption is None or claim.gift or (adoption.hub, adoption.user) != (me.hub, me.user):
        return None
    if adoption.server != me.server and claim.name not in (search.remembered, *search.names):
        return None
    if _is_in_living_hands(search, claim):
        return None  # an adoption never takes a home from a living account
    too_late = _born(me) > adoption.at + ADOPTION_WAITS
    return None if too_late or (not me.is_account(owner) and search.is_anothers(claim)) else adoption


def _given_away(search: Search, claim: Claim) -> bool:
    adoption = Adoption.of(claim)
    return bool(adoption and adoption.by_name and adoption.user != search.owner.user)


def _is_someone_elses(search: Search, claim: Claim) -> bool:
    owner, me = claim.owner, search.owner
    if (
        claim.gift
        or _given_away(search, claim)
        or (claim.name != search.remembered and search.is_anothers(claim))
    ):
        return True
    if (kept := Kept.of(claim)) and kept.hub == me.hub:
        return True
    if owner is None:
        return False
    if owner.account:
        if owner.account.is_same(me.account):
            return False  # this very account, so it is the hub's name that changed
        return owner.hub != me.hub or owner.user != me.user or search.exists(owner.account)
    # A claim that this server used before may be from before the user, or the release, was renamed.
    return claim.name != search.remembered and (owner.user != me.user or not search.hub.made(owner))


def _existing(
    claim: Claim, note: str | None = None, must_stamp: bool = False, displaced: Claim | None = None
) -> Home:
    if claim.deleting:
        raise Refused(Reason("home_being_deleted", home=claim.name))
    return Home(claim.name, claim, note, must_stamp, displaced)


def _adopt_command(search: Search, claim: Claim) -> str:
    me = search.owner
    command = f"gpuspawner volumes adopt {shlex.quote(claim.name)} --namespace {search.namespace}"
    if claim.owner is None or claim.owner.user != me.user:
        command += f" --user {shlex.quote(me.user)}"
    if me.server and (claim.owner is None or claim.owner.server != me.server):
        command += f" --server {shlex.quote(me.server)}"
    if claim.owner is None or claim.owner.hub != me.hub:
        command += f" --hub {shlex.quote(me.hub)}"
    return command


def _spare_name(search: Search, attempt: int) -> str:
    me = search.owner
    digest = hashlib.sha256(f"{me.hub}/{me.account}/{me.server}/{attempt}".encode()).hexdigest()
    # Short enough to serve as a volume's name too, which is how many hubs use it.
    return f"{search.names[0][:52].rstrip('-.')}---{digest[:8]}"


def _unused_name(search: Search, claims: Mapping[str, Claim]) -> str:
    name, attempt = search.names[0], 0
    while name in claims or name in search.taken:
        name, attempt = _spare_name(search, attempt), attempt + 1
    return name


def check_mountable(claim: Claim, me: Owner, namespace: str, named_after_me: bool) -> None:
    """Raise Refused if a claim in the final pod, other than its home, is another account's."""
    adoption = Adoption.of(claim)
    if claim.is_stamped:
        allowed = me.is_account(claim.owner)
    else:  # a shared claim names whoever came first, so only one with the user's name is judged
        adopted = adoption is not None and adoption.user == me.user and _born(me) <= adoption.at
        allowed = claim.owner is None or not named_after_me or adopted or was_made_for(claim, me)
    if allowed:
        return
    if not claim.is_stamped and claim.owner and claim.owner.user == me.user:
        command = f"gpuspawner volumes adopt {claim.name} --namespace {namespace}"
        raise Refused(Reason("namesakes_home", claim=claim.name, command=command))
    raise Refused(Reason("anothers_home", claim=claim.name))
