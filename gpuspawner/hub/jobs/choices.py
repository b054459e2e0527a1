"""Fill in what a job's order leaves out, from the server that it comes from."""

from typing import Any

from ...model.policy.schema import Profile
from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...scheduler.admission.decision import Answer, decide
from ...scheduler.admission.profiles import InheritedProfile, may_use
from ...scheduler.request import Assignment
from ..pods.catalogue import Catalogue, Selection


def complete(catalogue: Catalogue, options: Json, saved: Any) -> tuple[Json, str | None]:
    """The job's spawn options, and its server's image. `saved` are that server's options."""
    saved = saved if isinstance(saved, dict) else {}
    try:
        server: Selection | None = catalogue.select(catalogue.choose(saved), saved)
    except Refused:
        server = None
    if server and not may_use(server.profile, catalogue.person):
        server = None
    profile = catalogue.choose(options) if "profile" in options else _best_profile(catalogue, options, server)
    options = {**options, "profile": profile.slug}
    options |= catalogue.paying.settle(catalogue.select(profile, options).profile, options.get("account"))
    if server is None:
        return options, None
    image = server.images[0].name if server.profile.images else server.spec["containers"][0]["image"]
    is_chosen = saved.get("image") or server.profile is not profile
    if is_chosen and any(listed.name == image for listed in profile.images):
        options.setdefault("image", image)
    if isinstance(profile, InheritedProfile) and profile.entry:
        for name, option in profile.entry.get("profile_options", {}).items():
            if isinstance(saved.get(name), str) and saved[name] in option.get("choices", {}):
                options.setdefault(name, saved[name])
    return options, image


def _best_profile(catalogue: Catalogue, options: Json, server: Selection | None) -> Profile:
    """The GPU profile that would start soonest; among equals the server's own, then the default."""
    now = catalogue.admission.allocator.snapshot(catalogue.person, None)
    unhindered = now.with_quota_free()  # a full limit is no reason for another GPU
    found: list[tuple[tuple[int, bool, bool], Profile]] = []
    refused = None
    for profile in catalogue.profiles:
        try:
            selection = catalogue.select(profile, options)
            if selection.count and may_use(profile, catalogue.person):
                request = catalogue.request(
                    selection, catalogue.homes.expected() if selection.has_home else None
                )
                own = server is not None and server.profile is profile
                found.append(((_delay(decide(request, unhindered)), not own, not profile.default), profile))
        except Refused as refusal:
            refused = refusal if profile.gpu else refused
    if not found:
        raise refused or Refused(Reason("no_gpu_profile"))
    return min(found, key=lambda pair: pair[0])[1]


def _delay(answer: Answer) -> int:
    if isinstance(answer, Assignment):
        return 1 if answer.pool else 0
    return 3 if answer.is_own else 2 if answer.retryable else 4
