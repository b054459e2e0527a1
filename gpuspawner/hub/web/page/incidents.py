"""Show and dismiss lost nodes, and put a repaired card back in service."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from jupyterhub.app import JupyterHub
from tornado.web import HTTPError

from ....kube.books import Incidents
from ....model.annotations import Account, Owner
from ....model.cluster.failed_gpus import put_back
from ....model.cluster.lost_nodes import LostNode, LostWork, dismissing
from ....model.scheduling import Json
from ....model.times import iso
from ...accounts import account_of
from ...bookings.names import current_names
from ..base import Handler
from .access import MANAGE, SEE, sees_others


def lost_nodes(handler: Handler, owners: Sequence[Owner] | None) -> list[Json]:
    """A group's leader gets those on which one of `owners` lost work, and no other name."""
    viewer = _account(handler)
    losses = [
        one
        for one in handler.gpu.bookkeeper.incidents.lost_nodes
        if not one.is_dismissed and viewer not in one.hidden_from
    ]
    accounts = {work.account for one in losses for work in one.work if work.account}
    names = current_names(JupyterHub.instance(), accounts)
    entries = (_entry(one, [w for w in one.work if _is_of(w, owners)], names) for one in losses)
    return [entry for entry in entries if entry["work"] or owners is None]


def _is_of(work: LostWork, owners: Sequence[Owner] | None) -> bool:
    account = Account.parse(work.account)
    return owners is None or any(
        account.is_same(owner.account) if account else owner.user == work.user for owner in owners
    )


def _entry(loss: LostNode, visible: list[LostWork], names: dict[str, str]) -> Json:
    rows = [
        {
            "user": names.get(work.account or "", work.user),
            "server": None if work.job else work.server,
            "job": work.job,
            "units": work.units,
            "gpu_type": work.gpu_type,
        }
        for work in visible
    ]
    others = len(loss.work) - len(visible)
    return {
        "id": loss.id,
        "node": loss.node,
        "at": iso(loss.at),
        "how": loss.how,
        "work": rows,
        "others": others,
    }


def _account(handler: Handler) -> str:
    return str(account_of(handler.current_user)) if handler.caller else f"service {handler.current_user.name}"


class _IncidentHandler(Handler):
    async def change(self, edit: Callable[[Incidents], Incidents], action: str, done: str | None) -> None:
        """`done` goes in the record of actions."""
        with self.refusing():
            await self.gpu.bookkeeper.change_incidents(edit, *([self.deed(action, done)] if done else []))
        self.set_status(204)


class LostNodeHandler(_IncidentHandler):
    async def delete(self, loss_id: str) -> None:
        """An admin dismisses it for everyone, and a group's leader for themselves."""
        owners = self.visible_owners()
        if not sees_others(self):
            raise HTTPError(403, f"This needs the {SEE} scope for other users.")
        entry = next((one for one in lost_nodes(self, owners) if one["id"] == loss_id), None)
        if entry is None:
            raise HTTPError(404, "There is no such lost node; it may have just been dismissed.")
        account = None if self.has_scope(MANAGE) else _account(self)
        done = None if account else f"dismissed the loss of the node {entry['node']}"
        await self.change(
            lambda now: replace(now, lost_nodes=dismissing(now.lost_nodes, loss_id, account)), "dismiss", done
        )


class FailedGpuHandler(_IncidentHandler):
    async def delete(self, uuid: str) -> None:
        if self.current_user is None or not self.has_scope(MANAGE):
            raise HTTPError(403, f"This needs the {MANAGE} scope for everyone.")
        incidents = self.gpu.bookkeeper.incidents
        card = next((one for one in incidents.failed_gpus if one.uuid == uuid and not one.is_put_back), None)
        if card is None:
            raise HTTPError(404, "That GPU is not out of service; it may have just been put back.")
        done = f"put GPU {card.index or card.uuid} of {card.node} back in service"
        await self.change(
            lambda now: replace(now, failed_gpus=put_back(now.failed_gpus, uuid)), "put_back", done
        )
