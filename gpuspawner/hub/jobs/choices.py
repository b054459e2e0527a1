"""Fill in what a job's order leaves out, from the server that it comes from."""

from dataclasses import replace
from typing import Any

from ...rules.admission.availability import Answer, ask
from ...rules.admission.profiles import InheritedProfile, may_use
from ...rules.admission.request import Grant
from ...rules.inventory.scheduling import Json
from ...rules.policy.model import Profile
from ...rules.wording import Refusal
from ..spawning.menu import Menu, Pick


def complete(menu: Menu, options: Json, saved: Any) -> tuple[Json, str | None]:
    """The job's spawn options, and its server's image. `saved` are that server's options."""
    saved = saved if isinstance(saved, dict) else {}
    try:
        server: Pick | None = menu.pick(menu.choose(saved), saved)
    except Refusal:
        server = None
    if server and not may_use(server.profile, menu.person):
        server = None
    profile = menu.choose(options) if "profile" in options else _best_profile(menu, options, server)
    options = {**options, "profile": profile.slug}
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


def _best_profile(menu: Menu, options: Json, server: Pick | None) -> Profile:
    """The GPU profile that would start soonest; among equals the server's own, then the default."""
    now = menu.runtime.allocator.situation(menu.person, None)
    unhindered = replace(now, leases=(), waiting=())  # a full limit is no reason for another GPU
    found: list[tuple[tuple[int, bool, bool], Profile]] = []
    refused = None
    for profile in menu.profiles:
        try:
            pick = menu.pick(profile, options)
            if pick.count and may_use(profile, menu.person):
                request = menu.request(pick, menu.spawner.homes.expected() if pick.has_home else None)
                own = server is not None and server.profile is profile
                found.append(((_delay(ask(request, unhindered)), not own, not profile.default), profile))
        except Refusal as refusal:
            refused = refusal if profile.gpu else refused
    if not found:
        raise refused or Refusal("access", "No GPU profile is open to you; ask your administrator for one.")
    return min(found, key=lambda pair: pair[0])[1]


def _delay(answer: Answer) -> int:
    if isinstance(answer, Grant):
        return 1 if answer.pool else 0
    return 3 if answer.is_own else 2 if answer.passes else 4
