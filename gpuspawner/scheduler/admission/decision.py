"""The one decision: may this request start now, and where? The form and the spawn both ask it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby

from ...model.cluster.inventory import Inventory
from ...model.devices.gpu_types import NVIDIA_GPU, GpuType
from ...model.devices.models import nominal_gb
from ...model.policy.schema import GpuMatch, Profile
from ...model.reasons import Reason
from ..allocations import Allocation
from ..attachments import detached
from ..coverage import coverage_of, promise
from ..quota import over_limit
from ..request import Assignment, Request
from ..snapshot import Snapshot
from ..uptake import uptake_of
from .fit import (
    CandidateNode,
    Miss,
    Obstacle,
    filter_nodes,
    for_count,
    try_class,
    try_node,
    with_gpus_without,
)
from .gangs import assembled, kind_of, on_several_nodes
from .images import presumed_image
from .lending import (
    claims_of,
    due_time,
    is_lent,
    kept_for,
    meets_maintenance,
    opened_to,
    with_terms,
    withheld_reason,
)
from .misses import no_fit, no_such_gpu
from .node_classes import candidates_for
from .pools import (
    NodeTemplate,
    assignment_on,
    held_node_in_reach,
    node_templates,
    under_ceiling,
    would_take_failed_gpu,
)
from .profiles import InheritedProfile, access_denied, matching_types, resource_of, selected_model
from .sizing import PodAmounts, Sizer

Answer = Assignment | Reason


def decide(request: Request, snapshot: Snapshot, candidates: Sequence[CandidateNode] | None = None) -> Answer:
    """Where the request can start now, or why it cannot. Only `candidates` are tried, if they are given."""
    if barred := _barred(request, snapshot):
        return barred
    home = request.home_affinity
    answer = home.reason if home and not home.terms else _within_calendar([request], snapshot, candidates)[0]
    if isinstance(answer, Assignment) or not (home and request.job and answer.label in ("home", "none")):
        return answer
    # A job can wait for its home to be detached, if it could run anywhere then.
    later = _Decision(detached(request), snapshot).make()
    if isinstance(later, Reason) and not later.retryable:
        return later
    personal, cause = answer.personal, home.reason
    return Reason("waits_for_home_elsewhere" if home.terms else "waits_for_home", personal, cause=cause)


def decide_counts(request: Request, counts: Iterable[int], snapshot: Snapshot) -> dict[int, Answer]:
    """What `decide` says for each of these counts. What they have in common is worked out once."""
    requests = {count: replace(request, count=count) for count in counts}
    if _barred(request, snapshot) or request.home_affinity:
        return {count: decide(one, snapshot) for count, one in requests.items()}
    runs = [list(requests.values())]
    if claims_of(requests[min(requests)], snapshot):  # then what is open to it depends on its size
        runs = [list(alike) for _, alike in groupby(runs[0], lambda one: claims_of(one, snapshot))]
    answers = (answer for alike in runs for answer in _within_calendar(alike, snapshot))
    return dict(zip(requests, answers, strict=True))


def _barred(request: Request, snapshot: Snapshot) -> Reason | None:
    """A reason that holds for any count, whatever is free."""
    if denied := access_denied(request.profile, request.person):
        return denied
    if request.preemptible and not snapshot.policy.preemption.over_limit:
        return Reason("preemptible_off")
    return Reason("home_on_one_node") if request.nodes > 1 and request.home else None


def _within_calendar(
    alike: Sequence[Request], snapshot: Snapshot, candidates: Sequence[CandidateNode] | None = None
) -> list[Answer]:
    """The answer for each of some requests that have the same claims, and differ only in their count."""
    first = alike[0]
    cleared = {one.node or "" for one in kept_for(first, snapshot)} if candidates is None else ()
    with opened_to(first, snapshot):
        there = filter_nodes(first, snapshot, cleared) if cleared else ()
        common = _Common(first, snapshot)
        return [_Decision(one, snapshot, common).preferring(there, candidates) for one in alike]


class _Common:
    """What does not depend on a request's count. It holds until the snapshot changes."""

    def __init__(self, request: Request, snapshot: Snapshot) -> None:
        self._request, self._snapshot, self.amounts = request, snapshot, PodAmounts.of(request.spec)

    @cached_property
    def candidates(self) -> list[CandidateNode]:
        return candidates_for(self._request, self._snapshot)

    @cached_property
    def every_node(self) -> list[CandidateNode]:
        return filter_nodes(self._request, self._snapshot)

    @cached_property
    def templates(self) -> list[NodeTemplate]:
        return list(node_templates(self._request, self._snapshot))


class _Decision:
    """Tries the existing nodes for one request, and then the nodes that could be started."""

    def __init__(self, request: Request, snapshot: Snapshot, common: _Common | None = None) -> None:
        self._request, self._snapshot, self._common = request, snapshot, common or _Common(request, snapshot)
        self._sizer = Sizer(request, self._common.amounts)

    def preferring(self, cleared: Sequence[CandidateNode], others: Sequence[CandidateNode] | None) -> Answer:
        """The GPUs that were cleared for it come first, or those kept for the others might no longer do."""
        if cleared and isinstance(answer := self._on_terms(cleared), Assignment) and answer.node:
            return answer
        return self._on_terms(others)

    def _on_terms(self, candidates: Sequence[CandidateNode] | None) -> Answer:
        """As `make`, but a node where the lease can be promised comes before one where it is borrowed."""
        request, snapshot = self._request, self._snapshot
        answer = self.make(candidates)
        if isinstance(answer, Reason):
            if answer.label != "busy" or request.person.stands_in:
                return answer
            return self._taking_back() or (self._withheld() or answer).but(personal=answer.personal)
        if answer.type is None:
            return answer
        first, is_covered = with_terms(request, answer, snapshot)
        if request.preemptible or self._is_safe(first, is_covered):
            return first
        for other in self._that_may_be_safe(self._all_that_fit(candidates)):
            other, is_other_covered = with_terms(request, other, snapshot)
            if self._is_safe(other, is_other_covered):
                return other
        # Rather than cost another group its guarantee, a member waits for the GPUs that are their own.
        return first if is_covered or first.terms.borrowed else self._taking_back(covered=True) or first

    def _is_safe(self, assignment: Assignment, is_covered: bool) -> bool:
        snapshot = self._snapshot
        if not (is_covered and snapshot.calendar.maintenance):
            return is_covered
        return not meets_maintenance(Allocation.of(self._request, assignment, snapshot.now), snapshot)

    def _that_may_be_safe(self, fits: Iterable[Assignment]) -> Iterable[Assignment]:
        """For a gang, nodes that can be promised one after another. Any one node is worth a try."""
        request = self._request
        if request.nodes == 1:
            return fits
        by_kind: dict[object, dict[str | None, Assignment]] = defaultdict(dict)
        for one in fits:
            by_kind[kind_of(one)].setdefault(one.node, one)
        promised = (one for alike in by_kind.values() for one in self._promised(list(alike.values())))
        return assembled(promised, request.nodes)

    def _promised(self, alike: list[Assignment]) -> list[Assignment]:
        request, snapshot, chosen = self._request, self._snapshot, list[Assignment]()
        assert alike[0].type
        claim = uptake_of(snapshot).claim(request, alike[0].type)
        with snapshot.simulate():
            for one in alike:
                new = Allocation.of(request, one, snapshot.now)
                if coverage_of(snapshot).can_promise(new, claim) and not meets_maintenance(new, snapshot):
                    promise(new, claim, snapshot)
                    chosen.append(one)
                if len(chosen) == request.nodes:
                    break
        return chosen

    def _all_that_fit(self, candidates: Sequence[CandidateNode] | None = None) -> Iterator[Assignment]:
        """The single nodes that have room for one of its pods."""
        request, snapshot = self._request, self._snapshot
        if candidates is None:
            nodes = self._common.every_node
        else:
            usable = (one for one in candidates if not one.obstacle and one.free_units >= request.count)
            nodes = [each for one in usable for each in one.equivalents()]
        for one in for_count(nodes, request):
            if one.free_units >= request.count and not self._over_limit(one.offer.type):
                outcome = try_node(one, self._sizer, request.count, snapshot.inventory.knows_all_pods)
                if isinstance(outcome, Assignment):
                    yield outcome

    def _fits_without(self, allocations: Iterable[Allocation]) -> Iterator[Assignment]:
        """Where one of its pods would fit if these were gone from its node."""
        request, snapshot, by_node = self._request, self._snapshot, defaultdict(list)
        for one in allocations:
            by_node[one.node or ""].append(one)
        for target in filter_nodes(request, snapshot, with_gpus_without(request, snapshot, by_node)):
            here, gpu = by_node[target.node.name], target.offer.type
            if (
                not target.obstacle
                and target.free[gpu.resource] + sum(a.units_of(gpu) for a in here) >= request.count
            ):
                with snapshot.simulate(here):
                    found = list(self._all_that_fit([replace(target, free=snapshot.free_on(target.node))]))
                yield from found

    def _taking_back(self, covered: bool = False) -> Reason | None:
        """A reason to wait, if the request is within a commitment whose GPUs can be had back in time."""
        request, snapshot = self._request, self._snapshot
        for claim in claims_of(request, snapshot):
            due = due_time(claim, snapshot)
            cards = {gpu.undivided for gpu in claim.types}
            lent = (
                a
                for a in snapshot.allocations
                if a.lease.type.undivided in cards and is_lent(a, due, snapshot)
            )
            fits = chain(self._fits_without(lent), self._beside())
            for found in self._that_may_be_safe(fits) if covered else assembled(fits, request.nodes):
                if found.type in claim.types and (not covered or with_terms(request, found, snapshot)[1]):
                    return Reason("taking_back", True)
        return None

    def _beside(self) -> Iterable[Assignment]:
        """The free nodes that a gang could have beside those that are being weighed."""
        return self._all_that_fit() if self._request.nodes > 1 else ()

    def _withheld(self) -> Reason | None:
        """A reason if the request would fit but for a reservation or maintenance."""
        withheld = self._snapshot.allocations.by("withheld", True)
        if not withheld:
            return None
        first = next(
            assembled(chain(self._fits_without(withheld), self._beside()), self._request.nodes), None
        )
        return withheld_reason(first.node, self._snapshot) if first else None

    def make(self, candidates: Sequence[CandidateNode] | None = None) -> Answer:
        request, snapshot = self._request, self._snapshot
        if not request.count:
            # Never refused for room: an autoscaler may add a node, and we must not hold up CPU work.
            return Assignment(self._sizer.anywhere(), next(iter(request.images), None))
        if reason := request.person.out_of_budget or snapshot.not_ready:
            return reason
        if not snapshot.inventory.knows_nodes:
            return Reason("gang_needs_nodes") if request.nodes > 1 else self._on_an_unseen_node()
        candidates = self._common.candidates if candidates is None else candidates
        answer = self._on_a_node(candidates)
        if request.preemptible or request.nodes > 1:  # a new node is not spare, and a gang gets none
            return answer
        if isinstance(answer, Reason) and answer.label in ("none", "busy", "home"):
            answer = self._on_a_new_node(answer)
        if isinstance(answer, Assignment) or answer.label not in ("none", "busy"):
            return answer
        if isinstance(request.profile, InheritedProfile):
            # The hub's own settings may ask for a pool that only its autoscaler knows of.
            if answer.label == "none":
                return self._on_an_unseen_node()
            if request.may_scale_up and (assignment := self._in_an_undeclared_pool(candidates)):
                return assignment
        return answer if snapshot.policy.check_availability else self._on_an_unseen_node()

    def _over_limit(self, gpu: GpuType, blind: bool = False) -> Reason | None:
        request, binding = self._request, self._snapshot.caps(self._request.person, blind)
        if request.preemptible:  # a limit of 0 means no access
            binding = [cap for cap in binding if not cap.cards]
        return over_limit(binding, gpu, request.total, blind, request.job)

    def _on_a_node(self, candidates: Sequence[CandidateNode]) -> Answer:
        request, inventory = self._request, self._snapshot.inventory
        if not candidates:
            return no_such_gpu(request, inventory)
        if not (candidates := for_count(candidates, request)):
            return Reason("one_share_only")
        over = {gpu: self._over_limit(gpu) for gpu in dict.fromkeys(one.offer.type for one in candidates)}
        allowed = (
            [one for one in candidates if not over[one.offer.type]] if any(over.values()) else candidates
        )
        if not allowed:
            reasons = filter(None, (over[gpu] for gpu in sorted(over, key=lambda gpu: gpu.cards)))
            reason = min(reasons, key=lambda reason: not reason.retryable)
            return (reason.retryable and self._never_fits(candidates)) or reason
        if request.nodes > 1:
            answer = on_several_nodes(request, allowed, self._sizer, inventory.knows_all_pods)
            if isinstance(answer, Assignment) or len(allowed) == len(candidates):
                return answer
            in_use = next((reason for reason in over.values() if reason and reason.retryable), None)
            if (
                in_use and not answer.retryable
            ):  # its limit keeps it, for now, from the only type that would do
                answer = self._never_fits(candidates) or in_use
            return answer.but(personal=True)
        misses = []
        for one in sorted(allowed, key=lambda one: bool(one.obstacle) or one.free_units < request.count):
            outcome = try_class(one, self._sizer, request.count, inventory.knows_all_pods)
            if isinstance(outcome, Assignment):
                return outcome
            misses.append(outcome)
        limited = len(allowed) < len(candidates)
        reason = no_fit(request, allowed, misses, limited)
        return reason.but(personal=True) if limited else reason

    def _never_fits(self, candidates: Sequence[CandidateNode]) -> Reason | None:
        """The reason, if no node could ever take the request. It is then no use waiting for quota."""
        request, snapshot = self._request, self._snapshot
        answer = _Decision(request, snapshot.with_quota_free(), self._common)._on_a_node(candidates)
        if isinstance(answer, Assignment) or answer.retryable:
            return None
        fits = any(assignment_on(new, request, self._sizer) for new in self._common.templates)
        return None if fits else answer

    def _on_a_new_node(self, otherwise: Reason) -> Answer:
        """Try the pools, given that no existing node will do for the reason `otherwise`."""
        request, snapshot, templates = self._request, self._snapshot, self._common.templates
        full, over = None, None
        for template in templates:
            if (assignment := assignment_on(template, request, self._sizer)) is None:
                continue
            if reason := self._over_limit(template.candidate.offer.type):
                over = over or reason
            elif not under_ceiling(template, request.count, snapshot):
                full = full or Reason("pool_full", pool=template.pool.name)
            elif would_take_failed_gpu(request, assignment, snapshot):
                full = full or Reason("pool_has_failed_gpu", pool=template.pool.name)
            elif held := held_node_in_reach(request, assignment, snapshot):
                full = full or withheld_reason(held, snapshot) or Reason("pool_held", pool=template.pool.name)
            else:
                return assignment
        if full:
            return full.but(personal=otherwise.personal or over is not None)
        if over:
            return otherwise.but(personal=True) if otherwise.retryable else over
        if (
            templates
            and otherwise.label == "none"
            and not matching_types(request.profile, snapshot.inventory)
        ):
            candidates = [template.candidate for template in templates]
            outcomes = (try_node(one, self._sizer, request.count, False) for one in candidates)
            over_ceiling: Miss = Obstacle.TOO_SMALL, templates[0].pool.resource
            misses = [over_ceiling if isinstance(one, Assignment) else one for one in outcomes]
            return no_fit(request, candidates, misses, limited=False)
        return otherwise

    def _in_an_undeclared_pool(self, candidates: Sequence[CandidateNode]) -> Assignment | None:
        """An assignment with no node, to find out by a pending pod whether full cloud nodes can grow."""
        count = self._request.count
        for one in () if self._common.templates else candidates:
            fits = not one.obstacle and count <= one.offer.units
            if fits and one.node.in_cloud and not self._over_limit(one.offer.type):
                return Assignment(self._sizer.anywhere(), one.image, one.offer.type, count, offer=one.offer)
        return None

    def _on_an_unseen_node(self) -> Answer:
        """Check only the limits, and leave the rest to the Kubernetes scheduler."""
        request = self._request
        gpu = request.only or presumed_type(request, self._snapshot.inventory)
        assignment = Assignment(
            self._sizer.anywhere(), presumed_image(request.images, gpu), gpu, request.count
        )
        return self._over_limit(gpu, blind=True) or assignment


def presumed_types(profile: Profile, inventory: Inventory) -> list[GpuType]:
    """The types that a profile gives or, while no node has one, the type that it describes."""
    if (match := profile.gpu) is None:
        return []
    return matching_types(profile, inventory) or [GpuType.of_resource(_resource_of(match), match.model)]


def _resource_of(match: GpuMatch) -> str:
    return resource_of(match) or (f"nvidia.com/mig-{match.mig_profile}" if match.mig_profile else NVIDIA_GPU)


def presumed_type(request: Request, inventory: Inventory) -> GpuType:
    """The GPU type to count when no node can be seen. Only a resource's name can make it a share."""
    match = request.profile.gpu or GpuMatch()
    seen = matching_types(request.profile, inventory)
    if seen and all(gpu.is_claimed for gpu in seen):  # no node would know the resource
        return seen[0]
    if len({gpu.slug for gpu in seen}) == 1 and match.model is None and seen[0].slug == request.profile.slug:
        match = match.model_copy(update={"resource": seen[0].resource, "model": seen[0].model})
    gpu = GpuType.of_resource(_resource_of(match), match.model or selected_model(request.spec))
    size = None if gpu.mig_profile else nominal_gb(gpu.model)
    return replace(gpu, memory_mib=gpu.memory_mib or (size and size * 1024))
