"""Find out what a site's own subclass and hooks may do to a spawn, and undo it for another attempt."""

from typing import Any

from ...model.policy.schema import Profile
from ..state import Spawner

_OWN_PACKAGES = ("gpuspawner", "kubespawner", "jupyterhub")
_HOOKS = ("apply_user_options", "pre_spawn_hook", "modify_pod_hook")
_STEPS = ("run_pre_spawn_hook", "start", "load_user_options", "get_env", "get_pod_manifest")


def _is_the_sites(value: Any) -> bool:
    module = getattr(value, "__module__", None) or ""
    return value is not None and module.partition(".")[0] not in _OWN_PACKAGES


def overrides(spawner: Spawner, method: str) -> bool:
    return any(method in vars(cls) and _is_the_sites(cls) for cls in type(spawner).__mro__)


def has_own_form(spawner: Spawner) -> bool:
    return overrides(spawner, "get_options_form") or _is_the_sites(spawner.options_form)


def has_own_parser(spawner: Spawner) -> bool:
    return _is_the_sites(spawner.options_from_form)


def lists_option(profile: Profile, name: str) -> bool:
    """Whether it is one of the `profile_options` of a `profile_list` entry."""
    return name in (getattr(profile, "entry", None) or {}).get("profile_options", {})


def owns_option(spawner: Spawner, profile: Profile, name: str) -> bool:
    """Whether the site's profile, form or parser may give a spawn option a meaning of its own."""
    is_from_form = not spawner.job  # a job has no form
    return lists_option(profile, name) or (
        is_from_form and (has_own_form(spawner) or has_own_parser(spawner))
    )


def may_add_gpus(spawner: Spawner) -> bool:
    """Whether any code of the site's runs between the options and the pod."""
    return any(_is_the_sites(getattr(spawner, hook)) for hook in _HOOKS) or any(
        overrides(spawner, method) for method in _STEPS
    )


def _copied(value: Any) -> Any:
    """Unlike deepcopy, this leaves a hook's bound method, and so its whole object, alone."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value


class SavedSettings:
    """KubeSpawner builds a pod once, so a site's code may append to `volumes`. We may build it again."""

    def __init__(self, spawner: Spawner) -> None:
        self._spawner = spawner
        self._values = _copied(spawner.trait_values(config=True))

    def restore(self) -> None:
        for name, value in self._values.items():
            if getattr(self._spawner, name) != value:
                setattr(self._spawner, name, _copied(value))
