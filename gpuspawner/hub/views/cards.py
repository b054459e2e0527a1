"""One profile's card as plain data: what admission says of it, and of each of its choices."""

from dataclasses import replace

from ...messages.terms import idle_terms, terms_after_waiting, time_terms
from ...model.homes.ownership import Home
from ...model.policy.schema import Profile, ServerSize
from ...model.quantities import cards_text, cpu_text, size_text
from ...model.reasons import Reason
from ...model.scheduling import Json
from ...model.times import duration_text, measured_text
from ...model.usage.idleness import rule_of_profile
from ...model.wording import listing
from ...scheduler.admission.availability import Availability, best
from ...scheduler.admission.decision import Answer
from ...scheduler.admission.profiles import InheritedProfile, image_title, title
from ...scheduler.queue.placements import find_placements
from ...scheduler.request import Assignment, Request, Size
from ...scheduler.snapshot import Snapshot
from ..pods.catalogue import Catalogue
from .charges import hourly_price
from .verdicts import Verdicts
from .weighing import Outcome, Weighed, Weighing


def cards_of(catalogue: Catalogue, home: Home | Reason, snapshot: Snapshot) -> list[Json]:
    verdict = Verdicts(catalogue.admission.allocator, catalogue.person, snapshot)
    weighing = Weighing(catalogue, home, snapshot)
    cards = [_card(catalogue, one, weighing.of(one), snapshot, verdict) for one in catalogue.profiles]
    _mention_free(cards)
    return cards


def _mention_free(cards: list[Json]) -> None:
    free = [
        card["display_name"] for card in cards if card["free"] and card["available"] and not card["waits"]
    ]
    for card in cards:
        card["free_instead"] = listing(free, most=4) if card["waits"] else None


def _idle_terms(profile: Profile, catalogue: Catalogue) -> str | None:
    policy = catalogue.admission.policy
    rule = rule_of_profile(profile.slug, policy)
    applies = rule.enforce and catalogue.person.groups.isdisjoint(rule.exempt_groups)
    return idle_terms(rule, policy.pause.enabled) if applies else None


def _line_length(request: Request, snapshot: Snapshot, catalogue: Catalogue) -> int:
    return len(catalogue.admission.allocator.line_for(find_placements(request, snapshot)))


def _card(
    catalogue: Catalogue, profile: Profile, weighed: Weighed, snapshot: Snapshot, verdict: Verdicts
) -> Json:
    card: Json = {
        "slug": profile.slug,
        "display_name": title(profile),
        "description": profile.description,
        "inherited": isinstance(profile, InheritedProfile),
        **dict.fromkeys(
            ["state", "free", "total", "size", "line", "new_node", "spot", "idle_terms", "price"]
        ),
        **{name: [] for name in ("types", "counts", "sizes", "images", "options")},
        "accounts": weighed.accounts,
        "has_home": weighed.has_home,
        "time_terms": time_terms(profile.max_run_time) if profile.max_run_time else None,
    }
    outcomes = weighed.outcomes
    answers = [
        (options, found.answer if isinstance(found, Availability) else found or Assignment(Size()))
        for options, found in outcomes
    ]
    hopeful = best([answer for _, answer in answers], otherwise=answers[0][1])
    shown = next(index for index, (_, answer) in enumerate(answers) if answer is hopeful)
    card |= verdict(hopeful)
    if isinstance(found := outcomes[shown][1], Availability):
        card |= _facts(found, card["inherited"], catalogue, verdict)
        card["idle_terms"] = _idle_terms(profile, catalogue) if found.state else None
        if len(outcomes) > 1 and profile.sizes:
            card |= _with_sizes(card, profile, outcomes, answers, verdict)
        choices = (card, *card["counts"], *card["sizes"], *card["images"])
        if waiting := [one for one in choices if one["waits"] and one["code"] != "taking_back"]:
            terms = terms_after_waiting(found.types, snapshot.calendar, snapshot.policy)
            for choice in waiting:
                choice["terms"] = terms
        if card["waits"]:
            card["line"] = _line_length(replace(found.request, count=min(found.counts)), snapshot, catalogue)
    card["typed_image"] = (
        {"patterns": profile.image_patterns, "value": None} if profile.image_patterns else None
    )
    if isinstance(profile, InheritedProfile) and profile.entry:
        written = profile.entry.get("profile_options", {})
        card["options"] = [
            _option(name, option, answers, answers[shown][0], verdict) for name, option in written.items()
        ]
        if any(not option.get("choices") for option in written.values()) and isinstance(found, Reason):
            card |= verdict(Assignment(Size()))  # nothing to judge until it is typed in
    return card


def _with_sizes(
    card: Json,
    profile: Profile,
    outcomes: list[Outcome],
    answers: list[tuple[Json, Answer]],
    verdict: Verdicts,
) -> Json:
    """A size is offered if any count can have it, and a count if any size can."""
    by_name, found = {size.name: size for size in profile.sizes}, [one for _, one in outcomes]
    counts = []
    for count in card["counts"]:
        its = [one.counts[count["gpus"]] for one in found if isinstance(one, Availability)]
        counts.append({"gpus": count["gpus"], **verdict(best(its, otherwise=its[0]))})
    sizes = [
        {
            "name": name,
            "display_name": f"{name}: {_choice_text(by_name[name])}",
            "per_gpu": not (by_name[name].cpu or by_name[name].memory),
            **verdict(answer),
        }
        for name, answer in ((options["size"], answer) for options, answer in answers)
    ]
    return {"counts": counts, "sizes": sizes, "size": None}


def _choice_text(size: ServerSize) -> str:
    cpu, memory = (
        cpu_text(size.cpu or size.cpu_per_gpu or 0),
        size_text(size.memory or size.memory_per_gpu or 0),
    )
    if size.cpu_per_gpu and size.memory_per_gpu:
        return f"{cpu} and {memory} per GPU"
    return f"{cpu}{' per GPU' * bool(size.cpu_per_gpu)}, {memory}{' per GPU' * bool(size.memory_per_gpu)}"


def _facts(found: Availability, inherited: bool, catalogue: Catalogue, verdict: Verdicts) -> Json:
    answer = found.answer
    types = found.types or ((answer.type,) if isinstance(answer, Assignment) and answer.type else ())
    counts = [] if found.state is None else [{"gpus": n, **verdict(a)} for n, a in found.counts.items()]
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
        "price": hourly_price(types, list(found.counts), catalogue.admission.policy),
        "spot": found.spot,
        "new_node": _new_node_text(answer, catalogue),
        "images": [{"name": i.name, "display_name": image_title(i), **verdict(a)} for i, a in found.images],
        "size": _size_text(answer, counts) if isinstance(answer, Assignment) and not inherited else None,
    }


def _new_node_text(answer: Answer, catalogue: Catalogue) -> str | None:
    if not isinstance(answer, Assignment) or answer.pool is None:
        return None
    if last := catalogue.admission.node_start_seconds.get(answer.pool.name):
        return f"Starts a new node; last time that took {measured_text(last)}."
    longest = duration_text(catalogue.admission.policy.node_start_timeout)
    return f"Starts a new node, which takes several minutes, and at most {longest}."


def _size_text(assignment: Assignment, counts: list[Json]) -> str | None:
    """It names the number of GPUs that it goes with, unless that can only be one."""
    cpu, memory = (
        assignment.size.requests.get("cpu"),
        assignment.size.limits.get("memory", assignment.size.requests.get("memory")),
    )
    text = listing(filter(None, [cpu and cpu_text(cpu), memory and f"{size_text(memory)} of memory"]))
    if text and (assignment.count > 1 or len(counts) > 1):
        return f"{text} with {cards_text(assignment.count)}"
    return text or None


def _option(
    name: str, option: Json, answers: list[tuple[Json, Answer]], shown: Json, verdict: Verdicts
) -> Json:
    choices = []
    for key, choice in (option.get("choices") or {}).items():
        with_it = [answer for options, answer in answers if options.get(name, key) == key]
        answer = best(with_it, otherwise=with_it[0])
        selected = shown[name] == key if name in shown else bool(choice.get("default"))
        choices.append(
            {
                "key": key,
                "display_name": choice.get("display_name", key),
                "selected": selected,
                **verdict(answer),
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
