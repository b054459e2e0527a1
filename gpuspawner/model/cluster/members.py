"""The pods of one attempt of a job on several nodes, and the one of them that stands for the whole.

The state machine follows one pod. For a gang that is whichever pod says most about all of them: one that
has no node yet, one that is still starting, or the one that made the others stop.
"""

from dataclasses import dataclass, replace

from .interruptions import is_stranded, node_loss
from .inventory import Inventory
from .objects import Failure, Key, Notebook, Pod

_OUT_OF_TIME = "DeadlineExceeded"


@dataclass(frozen=True)
class Member:
    """One of a gang's pods, as last seen."""

    key: Key
    pod: Pod
    is_gone: bool = False
    interruption: str | None = None  # what the cluster may have done to it

    @property
    def notebook(self) -> Notebook:
        assert self.pod.notebook
        return self.pod.notebook

    @property
    def is_live(self) -> bool:
        return bool(self.pod.requests) and not self.is_gone

    @property
    def has_succeeded(self) -> bool:
        return not self.pod.requests and self.notebook.exit is not None and self.notebook.exit[0] == 0

    @property
    def is_out(self) -> bool:
        """Whether it can no longer succeed."""
        is_going = self.notebook.terminating or self.notebook.disrupted
        return not self.has_succeeded and (is_going or not self.is_live)

    @property
    def has_failed(self) -> bool:
        """By itself, and not because it was deleted."""
        return not (self.pod.requests or self.has_succeeded or self.notebook.terminating)

    def but(self, **changes: object) -> "Member":
        notebook = replace(self.notebook, **changes)  # type: ignore[arg-type]
        return replace(self, pod=replace(self.pod, notebook=notebook))


class Members:
    """Those that share the lease `lease_id`, of which there are to be `size`."""

    def __init__(self, lease_id: str, size: int) -> None:
        self.lease_id, self.size = lease_id, size
        self.by_key: dict[Key, Member] = {}
        self._out: dict[Key, None] = {}  # in the order in which that was noticed

    def saw(self, member: Member) -> None:
        earlier = self.by_key.get(member.key)
        if earlier and earlier.interruption:  # its node may no longer show why
            member = replace(member, interruption=earlier.interruption)
        self.by_key[member.key] = member
        if member.is_out:
            self._out[member.key] = None

    @property
    def by_rank(self) -> list[Member]:
        return sorted(self.by_key.values(), key=lambda one: one.notebook.rank or 0)

    @property
    def is_complete(self) -> bool:
        return len(self.by_key) >= self.size

    def culprit(self, inventory: Inventory) -> Member | None:
        """The pod that ends the attempt. The others may fail for want of it before its own end is seen."""
        out = [self.by_key[key] for key in self._out if self.by_key[key].is_out]
        for one in self.by_rank:
            if not one.has_succeeded and (one.notebook.disrupted or is_stranded(one.pod, inventory)):
                return one
        if not out:
            return None
        if silent := next((one for one in self.by_rank if one.is_live and _is_cut_off(one, inventory)), None):
            return replace(silent, is_gone=True, interruption="node lost")
        first, limit = out[0], out[0].notebook.deadline
        began = min(filter(None, (one.notebook.started for one in self.by_key.values())), default=None)
        if first.has_failed and limit and began and (first.notebook.ended or 0) >= began + limit:
            return first.but(failure=Failure(_OUT_OF_TIME, ""))
        return first

    def has_broken_up(self, inventory: Inventory) -> bool:
        """Whether a pod went before another had a node, so that no command can have started."""
        culprit = self.culprit(inventory)
        was_turned_away = culprit and culprit.has_failed and not culprit.notebook.exit
        return bool(culprit and not was_turned_away and not all(one.pod.node for one in self.by_key.values()))

    def standing(self, inventory: Inventory) -> Member | None:
        """The pod that stands for an attempt that is starting or running, if any can yet."""
        if self.has_broken_up(inventory):
            return None
        if culprit := self.culprit(inventory):
            saving = [one for one in self.by_rank if one.is_live]
            if saving and culprit.notebook.failure and culprit.notebook.failure.reason == _OUT_OF_TIME:
                return saving[0]  # they have all been signalled, and it is not over until the last has saved
            # With pods missing, one that is merely deleted says nothing of why. Their Job does.
            return culprit if self.is_complete or culprit.has_failed or culprit.notebook.disrupted else None
        if not self.is_complete:
            return None
        if unfinished := [one for one in self.by_rank if not one.has_succeeded]:
            return min(unfinished, key=_progress)
        return max(self.by_rank, key=lambda one: one.notebook.ended or 0)

    def last_to_go(self, inventory: Inventory) -> Member:
        """The pod that stands for an attempt that is being taken back, which has gone only once all have.

        A command that fails meanwhile has most likely just lost its peers, so only success counts as an end.
        """
        members = self.by_rank
        if self.is_complete and all(one.has_succeeded for one in members):
            return members[0]
        left = [one for one in members if one.is_live or (one.notebook.terminating and not one.is_gone)]
        if left:
            last = min(left, key=lambda one: (_is_cut_off(one, inventory), not one.is_live))
        else:
            unheard = (one for one in members if one.pod.requests and _is_cut_off(one, inventory))
            last = replace(next(unheard, members[0]), is_gone=True)
        return last if last.pod.requests else last.but(terminating=True, exit=None)


def _progress(one: Member) -> tuple[bool, bool, bool, bool]:
    notebook = one.notebook
    return (
        notebook.started is not None,
        not notebook.unschedulable,
        not notebook.pending,
        not notebook.failure,
    )


def _is_cut_off(one: Member, inventory: Inventory) -> bool:
    return node_loss(one.pod.node, inventory) is not None
