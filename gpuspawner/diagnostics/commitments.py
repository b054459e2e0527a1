"""Can what the policy guarantees and reserves be had? `check`, `doctor` and the GPU page all ask here."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from fractions import Fraction

from ..messages.terms import shortfall_text
from ..model.annotations import Owner
from ..model.cluster.inventory import Inventory
from ..model.cluster.karpenter import POOL_LABEL
from ..model.devices.gpu_types import GpuType
from ..model.devices.models import is_model, short_name
from ..model.policy.promises import Path, Remarks, profile_advice, warnings_about
from ..model.policy.schema import Policy, Profile, Repeating
from ..model.policy.text import key_text
from ..model.quantities import cards_text, number_text
from ..model.wording import capital, ended, listing
from ..scheduler.admission.pools import pool_types
from ..scheduler.admission.profiles import may_use
from ..scheduler.booking import Shortfall, shortfalls
from ..scheduler.commitments import Commitments, Site
from ..scheduler.quota import Cap, Person, caps, over_limit
from ..scheduler.snapshot import Snapshot
from .evidence import Evidence
from .findings import Finding, NotChecked, Outcomes, Severity
from .notebooks import base_spec


def has_commitments(policy: Policy) -> bool:
    return bool(policy.reservations) or any(group.guaranteed for group in policy.limits.groups.values())


def uncovered(commitments: Commitments, inventory: Inventory, now: float) -> list[Shortfall]:
    """What the nodes and pools could not cover even with nothing running.

    A reservation of a profile that is not known is left out, since the hub may have it in its profile_list.
    """
    calendar = commitments.calendar((), (), now)
    found = shortfalls(
        Snapshot(commitments.policy, replace(inventory, requested={}), calendar=calendar, now=now)
    )
    known = commitments.profiles
    return [one for one in found if not (booking := one.commitment.booking) or booking.profile in known]


def explained(shortfall: Shortfall, commitments: Commitments, inventory: Inventory, now: float) -> str:
    """A shortfall as a sentence, whose last semicolon begins the fix."""
    one = shortfall.commitment
    if one.slots:
        return shortfall_text(shortfall, now)
    if one.booking:
        slug = one.booking.profile
        what = f"The reservation {one.name or one.booking.id} is for the profile {slug}"
        if slug in commitments.profiles:
            return (
                f"{what}, but no working node or pool can run that; bring nodes back, or change the profile."
            )
        advice = profile_advice(slug, commitments.profiles)
        return ended(f"{what}, but the hub has no GPU profile of that name; {advice}")
    assert one.model
    what = f"The group {one.name} is guaranteed {cards_text(one.amount, f'{one.model} GPU')}"
    types = {*inventory.offers, *pool_types(commitments.policy, inventory)}
    if any(gpu.is_model(one.model) for gpu in types):
        return (
            f"{what}, but no profile that its members may use can run on a working node that has them; "
            "check the profiles' `gpu` and `groups`, and whether the nodes are cordoned or tainted."
        )
    models = sorted({short_name(gpu.model) for gpu in types if gpu.model})
    fix = f"add such nodes, or guarantee {listing(models, 'or')}" if models else "add such nodes"
    return f"{what}, but no node or pool has that model; {fix}."


def unseen_nodes(policy: Policy, inventory: Inventory, knows_pools: bool) -> str | None:
    """Why the cluster may be able to grow beyond what is known of it."""
    if not policy.check_availability:
        return "`check_availability` is off, so there may be an autoscaler that the policy does not declare"
    if not knows_pools and any(POOL_LABEL in node.labels for node in inventory.nodes.values()):
        return "Karpenter may add nodes, and its NodePools were not read"
    return None


def unknown_profiles(policy: Policy, known: Collection[str]) -> Remarks:
    """Warn of reservations whose profile is unknown here, where the hub's profile_list cannot be seen."""
    for index, rule in enumerate(policy.reservations):
        if rule.profile not in known:
            yield (
                ("reservations", index, "profile"),
                f"there is no profile {rule.profile}, unless the hub's profile_list has it; "
                + profile_advice(rule.profile, known),
            )


def out_of_reach(commitments: Commitments) -> Remarks:
    """Warn of guarantees and reservations that their own users could not start.

    These are no mistakes, since the users may be in other groups too.
    """
    policy, unknown = commitments.policy, list[Profile | None]([None])
    gpu_profiles = [reach.request.profile for reach in commitments.profiles.values()]
    for name, group in policy.limits.groups.items():
        member = Person(Owner("", ""), frozenset({name}))
        for model in (model for model, cards in group.guaranteed.items() if cards):
            here: Path = ("limits", "groups", name, "guaranteed", model)
            giving = [profile for profile in gpu_profiles if _types(commitments, profile, model)]
            giving = giving or [profile for profile in policy.profiles if _may_give(profile, model)]
            usable = [profile for profile in giving if may_use(profile, member)]
            if giving and not usable:
                slugs = listing((profile.slug for profile in giving), "or")
                yield here, f"members of {name} may not use the profile {slugs}; add {name} to its groups"
            elif all(_is_over_limit(commitments, member, profile, model) for profile in usable or unknown):
                yield here, f"the limits let no member of {name} start on these GPUs; raise the group's gpus"
    for index, rule in enumerate(policy.reservations):
        yield from ((("reservations", index, *path), text) for path, text in _shut_out(rule, commitments))


def _shut_out(rule: Repeating, commitments: Commitments) -> Remarks:
    limits, slug = commitments.policy.limits, rule.profile
    profile = reach.request.profile if (reach := commitments.profiles.get(slug)) else None
    model = profile.gpu.model if profile and profile.gpu else None
    for index, name in enumerate(rule.groups):
        member, here = Person(Owner("", ""), frozenset({name})), ("groups", index)
        if profile and not may_use(profile, member):
            yield here, f"members of {name} may not use the profile {slug}; add {name} to its groups"
        elif _is_over_limit(commitments, member, profile, model):
            yield here, f"the limits let no member of {name} start the profile {slug}; raise the group's gpus"
        elif len(rule.groups) == 1 and not rule.users:
            totals = [cap for cap in caps(limits, member, ()) if cap.group]
            if cap := _first_passed(totals, _types(commitments, profile, model), profile, model, rule.count):
                yield (
                    ("count",),
                    f"{rule.count} of the profile {slug} are more than the total of "
                    f"{number_text(cap.cards)} that {name} may hold; raise that, or reserve fewer",
                )
    # A user's groups are not known here, so only what no group could change is certain.
    for index, name in enumerate(rule.users):
        person, here = Person(Owner("", name.lower())), ("users", index)
        if profile and not profile.groups and not may_use(profile, person):
            yield here, f"{name} may not use the profile {slug}; add them to its users"
        elif all(
            _is_over_limit(commitments, replace(person, groups=frozenset(groups)), profile, model)
            for groups in ((), *zip(limits.groups))
        ):
            yield here, f"the limits do not let {name} start the profile {slug}; raise their gpus"


def _may_give(profile: Profile, model: str) -> bool:
    if profile.gpu is None:
        return False
    wanted = profile.gpu.model
    return not wanted or is_model(wanted, model) or is_model(model, wanted)


def _types(commitments: Commitments, profile: Profile | None, model: str | None) -> set[GpuType]:
    reach = commitments.profiles.get(profile.slug) if profile else None
    return {gpu for gpu in set(reach.slots.values() if reach else ()) if not model or gpu.is_model(model)}


def _is_over_limit(commitments: Commitments, who: Person, profile: Profile | None, model: str | None) -> bool:
    count = min(profile.gpu.counts) if profile and profile.gpu else 1
    binding = list(caps(commitments.policy.limits, who, ()))
    return bool(_first_passed(binding, _types(commitments, profile, model), profile, model, count))


def _first_passed(
    binding: list[Cap], types: set[GpuType], profile: Profile | None, model: str | None, count: int
) -> Cap | None:
    """A limit that `count` GPUs would pass, whichever of the types they were."""
    if types:
        passed = [[cap for cap in binding if over_limit([cap], gpu, count)] for gpu in types]
        return min(passed[0], key=lambda cap: cap.cards) if all(passed) else None
    least = Fraction(count if profile and profile.gpu and profile.gpu.is_whole else 0)
    relevant = (cap for cap in binding if cap.model is None or is_model(cap.model, model))
    return next((cap for cap in relevant if not cap.cards or cap.cards < least), None)


def _commitments(evidence: Evidence) -> Commitments:
    site = Site(base_spec(evidence.hub, Profile(slug="any")))
    return Commitments(evidence.policy, evidence.inventory, site)


def _finding(severity: Severity, subject: str, text: str) -> Finding:
    """`text` is a fact, a semicolon and the fix."""
    fact, _, fix = text.rpartition("; ")
    return Finding(severity, subject, f"{fact}.", ended(capital(fix)))


def commitment_uncovered(evidence: Evidence) -> Outcomes:
    if not has_commitments(policy := evidence.policy):
        return
    evidence.objects.every("Node")
    commitments, inventory, now = _commitments(evidence), evidence.inventory, evidence.now.timestamp()
    doubt = unseen_nodes(policy, inventory, not evidence.objects.gaps("NodePool"))
    for rule in policy.reservations:
        if rule.profile not in commitments.profiles:
            yield NotChecked(f"The profile of the reservation {rule.name} is not known.")
    for shortfall in uncovered(commitments, inventory, now):
        one = shortfall.commitment
        subject = f"{'reservation' if one.booking else 'group'}/{one.name}"
        if doubt:
            yield NotChecked(f"The present nodes do not cover {subject}, but {doubt}.")
            continue
        yield _finding("error", subject, explained(shortfall, commitments, inventory, now))


def commitment_unusable(evidence: Evidence) -> Iterator[Finding]:
    policy, commitments = evidence.policy, _commitments(evidence)
    remarks = [*warnings_about(policy, evidence.now.timestamp()), *out_of_reach(commitments)]
    if policy.profiles or not evidence.objects.gaps("Node"):
        remarks += unknown_profiles(policy, commitments.profiles)
    for path, text in remarks:
        yield _finding("warning", "policy", f"{key_text(path)}: {text}")
