"""What the hub's own settings say about pods and profiles, as far as that is the same for every user."""

from contextlib import suppress

from ...model.scheduling import Json
from ...scheduler.admission import profiles
from ...scheduler.admission.profiles import InheritedProfile
from ...scheduler.commitments import Site
from ..state import Spawner
from .drafts import Overrides, as_list, chosen_overrides, draft, settings_after


def site_of(spawner: Spawner) -> Site:
    """Where those settings let pods run."""

    def pod(*overrides: Overrides) -> Json:
        return draft(spawner, settings_after(spawner, overrides) | {"volumes": [], "volume_mounts": []})

    spec, inherited = None, []
    with suppress(Exception):  # a setting that works only during a spawn
        spec = pod()
    for entry in _configured(spawner):
        with suppress(Exception):
            its = pod(*chosen_overrides(entry, {}))
            profile = InheritedProfile.model_construct(slug=entry["slug"], display_name=entry["display_name"])
            inherited.append((profiles.with_gpus_of(profile, its)[0], its))
    return Site(spec, inherited)


def configured_slugs(spawner: Spawner) -> list[str]:
    return [str(entry["slug"]) for entry in _configured(spawner)]


def _configured(spawner: Spawner) -> list[Json]:
    """None from a callable or a hook, which may name a profile after its user."""
    if callable(spawner.profile_list):
        return []
    try:
        return list(spawner.with_defaults(as_list(spawner.profile_list)))
    except (AttributeError, KeyError, TypeError):
        return []  # the form reports a malformed list
