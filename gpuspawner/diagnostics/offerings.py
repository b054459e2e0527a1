"""Can what the policy offers be had?"""

from dataclasses import replace

from ..messages.reasons import advice, clause, fact
from ..model.cluster.karpenter import POOL_LABEL
from ..model.policy.text import PolicyError
from ..model.reasons import Reason
from ..model.wording import listing
from ..scheduler.admission.availability import availability, unusable_because
from ..scheduler.admission.fit import CandidateNode, filter_nodes
from ..scheduler.admission.images import cannot_run
from ..scheduler.admission.pools import node_templates, pool_warnings
from ..scheduler.snapshot import Snapshot
from . import fixes
from .evidence import Evidence, known
from .findings import Finding, NotChecked, Outcomes
from .notebooks import gpu_profiles, images_of, open_to_all, request_for, without_limits


def policy_mistakes(evidence: Evidence) -> Outcomes:
    if isinstance(reading := known(evidence.reading), PolicyError):
        for mistake in reading.mistakes:
            fix = "Correct the policy; a hub that starts with this one grants no GPU."
            yield Finding("error", "policy", str(mistake), fix)


def profile_unservable(evidence: Evidence) -> Outcomes:
    policy, inventory = evidence.policy, evidence.inventory
    evidence.objects.every("Node")
    karpenter = evidence.objects.live or any(POOL_LABEL in n.labels for n in inventory.nodes.values())
    unseen_pools = evidence.objects.gaps("NodePool") if karpenter else []
    # The hub's own tolerations may be what opens a node.
    unseen_settings = isinstance(evidence.hub.values, NotChecked)
    for profile in gpu_profiles(policy, inventory):
        request = request_for(evidence.hub, open_to_all(profile))
        found = availability(request, Snapshot(without_limits(policy), inventory))
        never = {n: a for n, a in found.counts.items() if isinstance(a, Reason) and not a.retryable}
        if not policy.check_availability and not found.types:
            yield NotChecked(f"No node has a GPU for {profile.slug}, and `check_availability` is off.")
        elif never and unseen_pools:
            yield NotChecked(f"No node serves all of {profile.slug}, but a pool may. {unseen_pools[0]}")
        elif never:
            refusal, whole = never[min(never)], len(never) == len(found.counts)
            tainted = refusal.code == "nodes_tainted"
            if tainted:
                fix = (
                    "Add the taint's key to `gpu_taints` in the policy, unless the hub tolerates it already."
                )
            elif whole:
                fix = "Change the profile to fit what `gpuspawner inventory` lists, or add nodes or a pool."
            else:
                fix = f"Remove {listing(never)} from its `counts`, or add larger nodes."
            what = "it" if whole else f"its requests for {listing(never, 'or')} GPUs"
            yield Finding(
                "error" if whole and not (tainted and unseen_settings) else "warning",
                f"profile/{profile.slug}",
                f"No node or pool can serve {what}. {fact(refusal)}",
                fix,
            )


def profile_unusable(evidence: Evidence) -> Outcomes:
    policy = evidence.policy
    yield from evidence.objects.gaps("Node")
    for profile in policy.profiles or gpu_profiles(policy, evidence.inventory):
        if profile.gpu:
            reason = unusable_because(request_for(evidence.hub, profile), policy, evidence.inventory)
        elif (profile.groups, profile.users) != (None, None) and not (profile.groups or profile.users):
            reason = Reason("profile_for_nobody", profile=profile.slug)
        else:
            continue
        if reason:
            yield Finding("error", f"profile/{profile.slug}", fact(reason), advice(reason))


def pool_never_scales(evidence: Evidence) -> Outcomes:
    yield from evidence.objects.gaps("NodePool")
    for reason in pool_warnings(evidence.policy, evidence.inventory):
        yield Finding("warning", "policy", fact(reason), advice(reason))


def image_too_new(evidence: Evidence) -> Outcomes:
    policy, inventory = evidence.policy, evidence.inventory
    evidence.objects.every("Node")

    def _place(candidate: CandidateNode) -> str:
        return (
            candidate.node.name
            if candidate.node.name in inventory.nodes
            else f"new {candidate.offer.type.name} nodes"
        )

    for profile in gpu_profiles(policy, inventory):
        request = replace(request_for(evidence.hub, profile), images=())
        candidates = filter_nodes(request, snapshot := Snapshot(policy, inventory))
        candidates += [template.candidate for template in node_templates(request, snapshot)]
        images = images_of(evidence.hub, profile, inventory)
        # The hub picks among the public images by itself, so one of them is enough.
        for choices in [(image,) for image in images] if profile.images else [images] if images else []:
            image = choices[-1]
            if not (image.cuda or image.min_compute_capability):
                yield NotChecked(f"The policy gives no `cuda` for the image {image.name}; try --smoke.")
                continue
            unfit = [
                candidate
                for candidate in candidates
                if all(cannot_run(choice, candidate.offer) for choice in choices)
            ]
            if unlabelled := sorted(
                {_place(r) for r in candidates if not r.offer.driver} - set(map(_place, unfit))
            ):
                yield NotChecked(f"No label gives the driver of {listing(unlabelled)}; try --smoke.")
            by_reason: dict[Reason, list[str]] = {}
            for candidate in unfit:
                if why := cannot_run(image, candidate.offer):
                    by_reason.setdefault(why.but(image=image.name), []).append(_place(candidate))
            for reason, names in by_reason.items():
                fix = "Give the profile an image that is built for these GPUs"
                yield Finding(
                    "error" if len(unfit) == len(candidates) else "warning",
                    f"profile/{profile.slug}",
                    f"{clause(reason)}, which rules out {listing(sorted(set(names)))}.",
                    f"{fix}, or {fixes.upgrade_driver(evidence.platform)}."
                    if reason.code == "image_needs_driver"
                    else f"{fix}.",
                )
