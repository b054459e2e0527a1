"""Fill in what a job's order leaves out, from the server that it comes from."""

from typing import Any

from ...model.jobs.records import JobRecord
from ...model.policy.image_patterns import is_allowed
from ...model.policy.schema import Profile
from ...model.reasons import Reason, Refused
from ...scheduler.admission import asked_size
from ...scheduler.admission.choosing import choose
from ...scheduler.admission.profiles import InheritedProfile, may_use, title
from ..pods.catalogue import Catalogue, Selection


def complete(job: JobRecord, catalogue: Catalogue, saved: Any) -> None:
    """Give a new job its spawn options, and its server's image. `saved` are that server's options."""
    saved, options = saved if isinstance(saved, dict) else {}, job.options
    try:
        own = catalogue.choose(saved)
        # The server's size is no matter to a job. It may have gone, or be a field of the site's own form.
        unsized = saved | {"size": None} if catalogue.reads_size(own) else saved
        server: Selection | None = catalogue.select(own, unsized)
    except Refused:
        server = None
    if server and not may_use(server.profile, catalogue.person):
        server = None
    profile = catalogue.choose(options) if "profile" in options else _choose_gpu(job, catalogue, server)
    job.options = options = {**options, "profile": profile.slug}
    options |= catalogue.paying.settle(catalogue.select(profile, options).profile, options.get("account"))
    if server is None:
        return
    if typed := _typed_image(server):
        # Only as an option, so that each attempt is checked against the job's own profile.
        if is_allowed(typed, profile.image_patterns) or any(one.name == typed for one in profile.images):
            options.setdefault("image", typed)
        return
    image = server.images[0].name if server.profile.images else server.spec["containers"][0]["image"]
    is_chosen = saved.get("image") or server.profile.slug != profile.slug
    if is_chosen and any(listed.name == image for listed in profile.images):
        options.setdefault("image", image)
    if isinstance(profile, InheritedProfile) and profile.entry:
        for name, option in profile.entry.get("profile_options", {}).items():
            if isinstance(saved.get(name), str) and saved[name] in option.get("choices", {}):
                options.setdefault(name, saved[name])
    job.image = image


def _typed_image(server: Selection | None) -> str | None:
    return server.images[0].name if server and server.is_image_typed else None


def _choose_gpu(job: JobRecord, catalogue: Catalogue, server: Selection | None) -> Profile:
    """Among equals, the server's own profile comes first, then one that has its image, and the default."""
    snapshot, own = catalogue.admission.allocator.snapshot(catalogue.person, None), server and server.profile
    usable = {p.slug: p for p in catalogue.profiles if may_use(p, catalogue.person)}
    requests, refused = [], None

    def rank(one: Profile) -> tuple[bool, ...]:
        has_image = is_allowed(_typed_image(server), one.image_patterns)
        return not (own and own.slug == one.slug), not has_image, not one.default

    for profile in sorted(usable.values(), key=rank):
        try:
            selection = catalogue.select(profile, job.options)
        except Refused as refusal:
            refused = refused or (refusal.reason if profile.gpu else None)
            continue
        if not selection.count:
            continue
        request = catalogue.request(selection, catalogue.homes.expected() if selection.has_home else None)
        reason = asked_size.refusal(job.size, selection.profile, selection.spec, request, snapshot)
        if reason := reason or too_long(job, selection.profile):
            refused = refused or reason
        else:
            requests.append(request)
    if not requests:
        raise Refused(refused or Reason("no_gpu_profile"))
    choice = choose(requests, snapshot)
    job.type_slug, job.choice = choice.request.type_slug, choice.text
    return usable[choice.request.profile.slug]


def too_long(job: JobRecord, profile: Profile) -> Reason | None:
    if job.time_limit and (longest := profile.max_run_time) and job.time_limit > longest:
        return Reason("job_time_too_long", profile=title(profile), longest=longest)
    return None
