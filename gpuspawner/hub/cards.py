"""One user's profiles and limits as plain data, for both the form and the API."""

from typing import Any

from ..rules.admission import Situation
from ..rules.availability import Answer, Availability, availability
from ..rules.limits import Cap, caps
from ..rules.ownership import Home
from ..rules.policy import Profile
from ..rules.profiles import InheritedProfile, default_of, image_title, title
from ..rules.quantities import cards_text, cpu_text, number_text, size_text
from ..rules.request import Grant
from ..rules.scheduling import Json
from ..rules.wording import Refusal, listing
from .accounts import is_orphan
from .menu import Menu

_SHORT = {"limit": "over the limit", "busy": "not free now", "unknown": "unknown"}


def describe(menu: Menu) -> Json:
    spawner, runtime = menu.spawner, menu.runtime
    # The hub redraws a failed form with the default server's spawner, whose running pod must still count.
    now = runtime.situation(menu.person, None if spawner.active else (spawner.namespace, spawner.pod_name))
    home: Home | Refusal
    try:
        home = spawner.homes.expected()
    except Refusal as refusal:
        home = refusal
    cards = [_card(menu, profile, home, now) for profile in menu.profiles]
    saved = spawner.orm_spawner.user_options if spawner.orm_spawner else None
    _preselect(cards, saved if isinstance(saved, dict) else {}, default_of(menu.profiles, menu.person).slug)
    uses_home = any([card.pop("has_home") for card in cards])  # noqa: C419
    binding = caps(now.policy.limits, menu.person, now.leases, blind=not now.snapshot.knows_nodes)
    return {
        "profiles": cards,
        "limits": [] if now.doubt else [_limit(cap) for cap in binding],
        "held": [
            {
                "server": lease.owner.server,
                "gpus": float(lease.cards),
                "type": lease.type.name,
                "orphan": is_orphan(spawner.user.db, lease),
            }
            for lease in now.leases
            if menu.person.holds(lease)
        ],
        "note": home.note if uses_home and isinstance(home, Home) else None,
    }


def _limit(cap: Cap) -> Json:
    who = f"Your group {cap.group} holds" if cap.group else "You hold"
    text = f"{who} {number_text(cap.used)} of the {cards_text(cap.cards, cap.noun)} allowed."
    return {
        "group": cap.group,
        "model": cap.model,
        "used": float(cap.used),
        "limit": float(cap.cards),
        "text": text,
    }


def _verdict(answer: Answer) -> Json:
    if isinstance(answer, Refusal):
        return {
            "available": False,
            "reason": answer.sentence,
            "brief": _SHORT.get(answer.reason, "not available"),
        }
    return {"available": True, "reason": None, "brief": None}


def _card(menu: Menu, profile: Profile, home: Home | Refusal, now: Situation) -> Json:
    card: Json = {
        "slug": profile.slug,
        "display_name": title(profile),
        "description": profile.description,
        "inherited": isinstance(profile, InheritedProfile),
        **dict.fromkeys(["state", "free", "total", "size"]),
        **{"types": [], "counts": [], "images": [], "options": [], "has_home": False},
    }
    outcomes: list[tuple[Json, Availability | Refusal]] = []
    for options in menu.variants(profile) or [{}]:
        try:
            pick = menu.pick(profile, options)
            card["has_home"] |= pick.has_home
            if pick.has_home and isinstance(home, Refusal):
                raise home
            request = menu.request(pick, home if pick.has_home and isinstance(home, Home) else None)
            outcomes.append((options, availability(request, now)))
        except Refusal as refusal:
            outcomes.append((options, refusal))
    answers = [
        (options, found if isinstance(found, Refusal) else found.answer) for options, found in outcomes
    ]
    shown = next((i for i, (_, answer) in enumerate(answers) if isinstance(answer, Grant)), 0)
    card |= _verdict(answers[shown][1])
    if isinstance(found := outcomes[shown][1], Availability):
        card |= _facts(found, card["inherited"])
    if isinstance(profile, InheritedProfile) and profile.entry:
        written = profile.entry.get("profile_options", {})
        card["options"] = [
            _option(name, option, answers, answers[shown][0]) for name, option in written.items()
        ]
        if any(not option.get("choices") for option in written.values()) and isinstance(found, Refusal):
            card |= {
                "available": True,
                "reason": None,
                "brief": None,
            }  # nothing to judge until it is typed in
    return card


def _facts(found: Availability, inherited: bool) -> Json:
    answer = found.answer
    types = found.types or ((answer.type,) if isinstance(answer, Grant) and answer.type else ())
    counts = [] if found.state is None else [{"gpus": n, **_verdict(a)} for n, a in found.counts.items()]
    return {
        "state": found.state,
        "free": found.free,
        "total": found.total,
        "types": [
            {
                "name": gpu.name,
                "resource": gpu.resource,
                "model": gpu.model,
                "memory_mib": gpu.memory_mib,
                "memory_gb": gpu.memory_gb,
                "sharing": gpu.sharing,
                "sharing_text": gpu.sharing_text,
                "cards": str(gpu.cards),
            }
            for gpu in types
        ],
        "counts": counts,
        "images": [{"name": i.name, "display_name": image_title(i), **_verdict(a)} for i, a in found.images],
        "size": _size_text(answer) if isinstance(answer, Grant) and not inherited else None,
    }


def _size_text(grant: Grant) -> str | None:
    cpu, memory = (
        grant.size.requests.get("cpu"),
        grant.size.limits.get("memory", grant.size.requests.get("memory")),
    )
    text = listing(filter(None, [cpu and cpu_text(cpu), memory and f"{size_text(memory)} of memory"]))
    return (text and (f"{text} with {cards_text(grant.count)}" if grant.count > 1 else text)) or None


def _option(name: str, option: Json, answers: list[tuple[Json, Answer]], shown: Json) -> Json:
    choices = []
    for key, choice in (option.get("choices") or {}).items():
        with_it = [answer for options, answer in answers if options.get(name, key) == key]
        answer = next((answer for answer in with_it if isinstance(answer, Grant)), with_it[0])
        selected = shown[name] == key if name in shown else bool(choice.get("default"))
        choices.append(
            {
                "key": key,
                "display_name": choice.get("display_name", key),
                "selected": selected,
                **_verdict(answer),
            }
        )
    unlisted = option["unlisted_choice"]
    keys = ("display_name", "display_name_in_choices", "validation_regex", "validation_message")
    other = {key: unlisted.get(key) for key in keys} if unlisted["enabled"] else None
    return {
        "name": name,
        "display_name": option.get("display_name", name),
        "choices": choices,
        "other": other,
    }


def _preselect(cards: list[Json], saved: Json, default: str) -> None:
    """What the user had last time, as far as it can still be had."""

    def choose(items: list[Json], key: str, *wanted: Any) -> None:
        able = [item for item in items if item["available"]]
        best = next((item for value in wanted for item in able if item[key] == value), next(iter(able), None))
        for item in items:
            item["selected"] = item is best

    choose(cards, "slug", saved.get("profile"), default)
    for card in cards:
        mine = saved if card["slug"] == saved.get("profile") else {}
        choose(card["counts"], "gpus", mine.get("gpus"))
        choose(card["images"], "name", mine.get("image"))
        for option in card["options"]:
            preset = [choice["key"] for choice in option["choices"] if choice["selected"]]
            choose(option["choices"], "key", mine.get(option["name"]), *preset)
