"""Everything on the admin's view, as far as the token's scopes reach."""

import asyncio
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
from ....pacing import paced
from ....scheduler.admission.pools import pool_warnings
from ....scheduler.quota import Person
from ...bookings.names import AT_ONCE
from ...views.problems import admin_problems
from ..base import Handler
from .access import MANAGE, SEE, STOP, may_stop, sees_others
from .incidents import lost_nodes
from .sharing import SharedAnswer, encoded, joined


class ClusterHandler(Handler):
    def initialize(self, shared: SharedAnswer) -> None:
        self._shared = shared

    async def get(self) -> None:
        owners, admission, shared = self.visible_owners(), self.gpu.admission, self._shared
        if not sees_others(self):
            raise HTTPError(403, f"This needs the {SEE} scope for other users; ask your administrator.")
        await admission.source.refresh()
        is_unrestricted = owners is None and self.has_scope(MANAGE) and self.has_scope(STOP)
        if may_share := is_unrestricted and self.get_argument("shared", None):
            shared.note_viewer(self.get_session_cookie() or self.current_user.name)
        if may_share and (recent := shared.recent()):
            cost, fields = recent
        else:
            began, cpu_time = time.monotonic(), time.thread_time()
            fields = encoded(await self._content(owners))
            cost = time.thread_time() - cpu_time
            if is_unrestricted:
                shared.keep(began, cost, fields)
        own = {
            "lost_nodes": lost_nodes(self, owners),
            "doubt": admission.not_ready and self.worded(sentence(admission.not_ready)),
            "refresh_seconds": shared.refresh_seconds(cost),
        }
        self.finish(joined(fields | encoded(own)))

    async def _content(self, owners: list[Owner] | None) -> Json:
        """All that depends on the viewer's scopes, and not on who they are."""
        admission, manages = self.gpu.admission, self.has_scope(MANAGE) and owners is None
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
            "knows_nodes": admission.inventory.knows_nodes,
            "problems": self._problems(admission) if manages else None,
            "guarantees": standings(admission.allocator.granted()) if manages else None,
            "policy": _policy(admission) if manages else None,
            "actions": [_action(deed) for deed in self.gpu.bookkeeper.deeds] if manages else None,
        }
        await asyncio.sleep(0)
        return content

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
    async for node in paced(sorted(filter(has_gpus, inventory.nodes.values()), key=lambda n: n.name)):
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
