"""Mistakes and warnings about what a policy guarantees, reserves and takes back."""

from collections.abc import Collection, Iterator
from datetime import datetime

from ..devices.models import is_model
from ..quantities import cards_text, number_text
from ..wording import listing, quoted, suggestion
from .schema import Policy, Profile, Repeating
from .weekly import DAYS

Path = tuple[str | int, ...]
Remarks = Iterator[tuple[Path, str]]


def mistakes_in(policy: Policy, profile_list: Collection[str] | None) -> Remarks:
    """Reservations and guarantees that cannot hold. `profile_list` has the hub's slugs, if known."""
    profiles = {profile.slug: profile for profile in policy.profiles}
    with_gpus = [*(slug for slug, profile in profiles.items() if profile.gpu), *(profile_list or ())]
    for index, rule in enumerate(policy.reservations):
        here, slug = ("reservations", index, "profile"), rule.profile
        if slug in profiles and not profiles[slug].gpu:
            yield here, f"the profile {slug} has no GPU to reserve; name one that has"
        # With neither kind of profile they are made from the nodes, which come and go.
        elif profile_list is not None and (profiles or profile_list) and slug not in with_gpus:
            yield here, f"there is no profile {slug}; {profile_advice(slug, with_gpus)}"
    for name, group in policy.limits.groups.items():
        for model, cards in group.guaranteed.items():
            totals = [(total, "total_gpus") for total in [group.total_gpus] if total is not None]
            totals += [
                (total, f"total_gpus_by_model.{limited}")
                for limited, total in group.total_gpus_by_model.items()
                if is_model(limited, model)
            ]
            if totals and cards > (lowest := min(totals))[0]:
                yield (
                    ("limits", "groups", name, "guaranteed", model),
                    f"the group is guaranteed {cards_text(cards, f'{model} GPU')}, but its {lowest[1]} is "
                    f"{number_text(lowest[0])}; raise that, or guarantee fewer",
                )


def profile_advice(slug: str, choices: Collection[str]) -> str:
    return suggestion(slug, choices) or (f"use {listing(choices, 'or')}" if choices else "add it, with a gpu")


def warnings_about(policy: Policy, now: float) -> Remarks:
    """What has no effect. These are no mistakes, since a policy must not become invalid with time."""
    for index, rule in enumerate(policy.reservations):
        if rule.until and rule.until < datetime.fromtimestamp(now, rule.timezone).date():
            yield (
                ("reservations", index, "until"),
                f"{rule.until} has passed, so {rule.name} reserves nothing; change the date, or remove it",
            )
        yield from ((("reservations", index, "skip", n), text) for n, text in _idle_skips(rule))
    rules = policy.preemption
    if "after_waiting" in rules.model_fields_set and rules.min_run_time is None:
        yield (
            ("preemption", "after_waiting"),
            "this has no effect without min_run_time; set that too, or remove this",
        )
    for name, group in policy.limits.groups.items():
        cards = sum(group.guaranteed.values())
        if group.total_gpus is not None and cards > group.total_gpus:
            yield (
                ("limits", "groups", name, "guaranteed"),
                f"these add up to {cards_text(cards)}, but total_gpus is {number_text(group.total_gpus)}, so "
                "the group cannot have them all at once; raise that, or guarantee fewer",
            )
    yield from _users_with_priority(policy)


def _idle_skips(rule: Repeating) -> Iterator[tuple[int, str]]:
    for index, day in enumerate(rule.skip):
        if day.weekday() not in rule.when.days:
            why = f"a {DAYS[day.weekday()].title()}"
        elif rule.since and day < rule.since:
            why = "before its first day"
        elif rule.until and day > rule.until:
            why = "after its last day"
        else:
            continue
        yield index, f"{day} is {why}, when {rule.name} does not take place; check the date"


def _users_with_priority(policy: Policy) -> Remarks:
    lists: list[Profile | Repeating] = [*policy.profiles, *policy.reservations]
    users = {
        name.lower() for names in (policy.limits.users, *(e.users for e in lists)) for name in names or ()
    }
    groups = {name for names in (policy.limits.groups, *(e.groups for e in lists)) for name in names or ()}
    for name in policy.queue.priorities:
        if name.lower() in users and name not in groups:
            yield ("queue", "priorities", name), user_priority_text(name)


def user_priority_text(name: str) -> str:
    return (
        f"{quoted(name)} is a user, but queue.priorities takes groups; put them in a group, or let them go "
        "first for a time with `gpuspawner grant --first`"
    )
