"""What the hub's database says about users and their servers."""

from datetime import UTC, datetime
from typing import Any

from jupyterhub import orm

from ..rules.limits import Person, groups_with_totals
from ..rules.objects import Key
from ..rules.stamps import Account, Lease, Owner
from .runtime import Runtime


def account_of(user: Any) -> Account:
    # Accounts from before JupyterHub 0.9 have no creation time.
    return Account(user.id, (user.created or datetime(1970, 1, 1)).replace(tzinfo=UTC))


def person_of(spawner: Any, runtime: Runtime) -> Person:
    user = spawner.user
    groups = {group.name: group for group in user.groups}
    totalled = groups_with_totals(runtime.policy.limits, frozenset(groups))
    members = {name: frozenset(member.name for member in groups[name].users) for name in totalled}
    return Person(
        Owner(runtime.hub.name, user.name, account_of(user), spawner.name), frozenset(groups), members
    )


def user_of(db: Any, account: Account) -> Any | None:
    user = db.get(orm.User, account.id) if account.id < 2**63 else None
    return user if user and account_of(user).is_same(account) else None


def homes_of_other_servers(spawner: Any) -> frozenset[str]:
    states = {name: record.state or {} for name, record in spawner.user.orm_spawners.items()}
    # A server's state is saved only once it has started.
    states |= {name: other.get_state() for name, other in spawner.user.spawners.items() if other.active}
    return frozenset(
        s["pvc_name"] for name, s in states.items() if name != spawner.name and s.get("pvc_name")
    )


def is_orphan(db: Any, lease: Lease) -> bool:
    """Whether the hub has no server for this pod."""
    owner = lease.owner
    user = user_of(db, owner.account) if owner.account else orm.User.find(db, owner.user)
    record = user and user.orm_spawners.get(owner.server)
    return not record or record.server is None


def orphans(db: Any, runtime: Runtime) -> list[tuple[Key, Lease]]:
    notebooks = runtime.view.snapshot.notebooks
    return [
        (key, lease)
        for key, lease in runtime.allocator.pod_leases()
        if (notebook := notebooks[key].notebook) and not notebook.terminating and is_orphan(db, lease)
    ]
