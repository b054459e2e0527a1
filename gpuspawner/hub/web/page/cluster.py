"""Everything on the admin's view, as far as the token's scopes reach."""

import asyncio
import json
import time
from collections import defaultdict
from functools import cache

from jupyterhub import orm
from tornado.web import HTTPError

from ....controller.admission import Admission
from ....diagnostics.gpu_map import Painter, Use, has_gpus, pods_by_node, withheld_units
from ....diagnostics.guarantees import standings
from ....kube.books import Deed
from ....messages.policy_summary import summary
from ....messages.reasons import sentence
from ....model.annotations import Owner
from ....model.scheduling import Json
from ....model.times import iso
from ....scheduler.admission.pools import pool_warnings
from ....scheduler.quota import Person
from ...bookings.names import AT_ONCE
from ...views.problems import admin_problems
from ..base import Handler
from .access import MANAGE, SEE, may_stop, sees_others
from .incidents import lost_nodes

# Of the hub's time, the most that one open page takes; on a large cluster it asks less often.
_SHARE = 0.01


class ClusterHandler(Handler):
    async def get(self) -> None:
        owners, admission = self.visible_owners(), self.gpu.admission
        if not sees_others(self):
            raise HTTPError(403, f"This needs the {SEE} scope for other users; ask your administrator.")
        await admission.source.refresh()
        began, manages = time.thread_time(), self.has_scope(MANAGE) and owners is None
        content = self.gpu.status.of(None, owners)
        del content["limits"], content["budgets"], content["grant"]
        stoppable = cache(lambda user, server: may_stop(self, user, server))
        rows = [*content["running"], *content["waiting"]]
        groups = _groups(self, {row["user"] for row in rows})
        for row in rows:
            row["can_stop"], row["groups"] = (
                stoppable(row["user"], row["server"]),
                sorted(groups[row["user"]]),
            )
        content |= {
            "nodes": await _nodes(admission, content["running"], manages),
            "lost_nodes": lost_nodes(self, owners),
            "knows_nodes": admission.inventory.knows_nodes,
            "doubt": admission.not_ready and self.worded(sentence(admission.not_ready)),
            "problems": self._problems(admission) if manages else None,
            "guarantees": standings(admission.allocator.granted()) if manages else None,
            "policy": _policy(admission) if manages else None,
            "actions": [_action(deed) for deed in self.gpu.bookkeeper.deeds] if manages else None,
        }
        content["refresh_seconds"] = round(min(60, max(3, (time.thread_time() - began) / _SHARE)))
        await asyncio.sleep(0)
        self.finish(json.dumps(content, separators=(",", ":")))

    def _problems(self, admission: Admission) -> list[str]:
        found = [
            *admin_problems(self, self.gpu.problems, admission),
            self.gpu.activity.problem,
            *map(sentence, pool_warnings(admission.policy, admission.inventory)),
            *(
                f"The pool {pool} failed to start the node {claim}: {error}"
                for pool, (claim, error) in admission.inventory.launch_errors.items()
                if claim in admission.inventory.node_claims
            ),
        ]
        return list(dict.fromkeys(filter(None, found)))


async def _nodes(admission: Admission, visible: list[Json], manages: bool) -> list[Json]:
    """Who holds what is read at once, and only drawn in parts."""
    inventory, allocator = admission.inventory, admission.allocator
    uses = {r["id"]: Use("held" if r["state"] == "unknown" else r["state"], r["id"]) for r in visible}
    ours = {key: uses.get(inventory.notebooks[key].uid, Use()) for key, _ in allocator.pod_leases()}
    snapshot = allocator.snapshot(Person(Owner("", "")), None)
    painter = Painter(
        inventory,
        admission.policy,
        ours,
        snapshot.reserved,
        names_tenants=manages,
        withheld=withheld_units(snapshot.allocations.by("withheld", True)),
        maintenance=snapshot.calendar.maintenance,
    )
    pods, nodes = pods_by_node(inventory), []
    for count, node in enumerate(sorted(filter(has_gpus, inventory.nodes.values()), key=lambda n: n.name)):
        if count % 200 == 0:
            await asyncio.sleep(0)
        nodes.append(painter.node(node, pods.get(node.name, ())))
    return nodes


def _groups(handler: Handler, users: set[str]) -> dict[str, list[str]]:
    """By user. A leader learns only of the groups that their role names."""
    named = None if handler.has_scope(SEE) else handler.parsed_scopes[SEE].get("group", ())
    found, names = defaultdict(list), sorted(users)
    memberships = handler.db.query(orm.User.name, orm.Group.name).join(orm.User.groups)
    for first in range(0, len(names), AT_ONCE):
        for user, group in memberships.filter(orm.User.name.in_(names[first : first + AT_ONCE])):
            if named is None or group in named:
                found[user].append(group)
    return found


def _action(deed: Deed) -> Json:
    return deed.model_dump(exclude={"id"}) | {"at": iso(deed.at)}


def _policy(admission: Admission) -> Json:
    source = admission.source
    return {
        "origin": source.origin,
        "loaded_at": iso(source.loaded_at),
        "is_current": source.problem is None,
        "facts": summary(admission.policy) if source.loaded_at else [],
    }
