"""What the hub's database says about users and their servers."""

import json
import time
from datetime import UTC, datetime
from typing import Any

from jupyterhub import orm
from jupyterhub.user import User
from sqlalchemy import func
from sqlalchemy.orm import Session

from ..controller.admission import Admission
from ..model.annotations import Account, HubIdentity, Lease, Owner
from ..model.cluster.leases import Outpost
from ..model.cluster.objects import Claim, Key
from ..model.homes.ownership import was_made_for
from ..scheduler.admission.budgets import with_usage
from ..scheduler.quota import Person, groups_with_totals
from .state import STATE_TEXT, Spawner, state_mentions

KEEPER = "gpuspawner-keeper"


def account_of(user: User) -> Account:
    # Accounts from before JupyterHub 0.9 have no creation time.
    return Account(user.id, (user.created or datetime(1970, 1, 1)).replace(tzinfo=UTC))


def owner_of(user: User, hub: HubIdentity, server: str = "") -> Owner:
    return Owner(hub.name, user.name, account_of(user), server)


def is_keeper(caller: Any) -> bool:
    return isinstance(caller, orm.Service) and caller.name == KEEPER


def is_admins_own(handler: Any, user: User) -> bool:
    """Whether the request is an admin's, about themselves."""
    return bool(handler and handler.current_user is user and handler.has_scope("admin:servers"))


def person_of(user: User, server: str, admission: Admission) -> Person:
    groups = {group.name: group for group in user.groups}
    totalled = groups_with_totals(admission.policy.limits, frozenset(groups))
    members = {name: frozenset(member.name for member in groups[name].users) for name in totalled}
    person = Person(owner_of(user, admission.hub, server), frozenset(groups), members)
    return with_usage(person, admission.policy, admission.history.usage, time.time())


def group_names(user: User | None) -> frozenset[str]:
    return frozenset(group.name for group in user.groups) if user else frozenset()


def plain_person(user: User, hub: HubIdentity) -> Person:
    """The user and their groups, without the groups' members and the past use that `person_of` adds."""
    return Person(owner_of(user, hub), group_names(user))


def user_as_typed(db: Session, name: str) -> orm.User | None:
    """The user whom an admin means by this name. Most authenticators store names in lower case."""
    return orm.User.find(db, name) or orm.User.find(db, name.lower())


def group_sizes(user: User) -> dict[str, int]:
    """How many members each of the user's groups has."""
    names, group_id = {group.id: group.name for group in user.groups}, orm.user_group_map.c.group_id
    counted = user.db.query(group_id, func.count()).filter(group_id.in_(names)).group_by(group_id)
    return {names[group]: members for group, members in counted}


def user_of(db: Session, account: Account) -> orm.User | None:
    user = db.get(orm.User, account.id) if account.id < 2**63 else None
    return user if user and account_of(user).is_same(account) else None


def holder_of(db: Session, owner: Owner) -> orm.User | None:
    """The user whom a pod names, if they still exist."""
    return user_of(db, owner.account) if owner.account else orm.User.find(db, owner.user)


def homes_of_other_servers(spawner: Spawner) -> frozenset[str]:
    states = {name: record.state or {} for name, record in spawner.user.orm_spawners.items()}
    # A server's state is saved only once it has started.
    states |= {name: other.get_state() for name, other in spawner.user.spawners.items() if other.active}
    return frozenset(
        s["pvc_name"] for name, s in states.items() if name != spawner.name and s.get("pvc_name")
    )


def is_anothers_unstamped(user: User, claim: Claim, hub: HubIdentity) -> bool:
    """Whether another living user has this claim although the hub has not stamped it, or may not."""
    named = orm.User.find(user.db, claim.owner.user) if claim.owner and hub.made(claim.owner) else None
    if named and named.id != user.id and was_made_for(claim, owner_of(named, hub)):
        return True
    mentions_it = state_mentions(claim.uid)
    return (
        user.db.query(orm.Spawner.id).filter(orm.Spawner.user_id != user.id, mentions_it).first() is not None
    )


def is_orphan(db: Session, lease: Lease, key: Key | None = None) -> bool:
    """Whether the hub has no server for this pod. Given its `key`, a server with another pod is none."""
    if lease.job:
        return False  # it needs none, and ends by itself
    return not has_server(holder_of(db, lease.owner), lease.owner.server, key)


def has_server(user: User | None, server: str, key: Key | None) -> bool:
    record = user and user.orm_spawners.get(server)
    if not record or record.server is None:
        return False
    state = record.state or {}
    return key is None or key == (state.get("namespace", key[0]), state.get("pod_name", key[1]))


def orphans(db: Session, admission: Admission) -> list[tuple[Key, Lease]]:
    notebooks = admission.inventory.notebooks
    return [
        (key, lease)
        for key, lease in admission.allocator.pod_leases()
        if (notebook := notebooks[key].notebook) and not notebook.terminating and is_orphan(db, lease, key)
    ]


def saved_outposts(db: Session, hub_namespace: str | None) -> set[Outpost]:
    """A server's state names its namespace, and is saved before its pod is made."""
    rows = db.query(STATE_TEXT, orm.User.id, orm.User.name).select_from(orm.Spawner).join(orm.Spawner.user)
    found = (((json.loads(state) or {}).get("namespace"), names) for state, *names in rows if state)
    return {(space, name) for space, names in found if space not in (None, hub_namespace) for name in names}
