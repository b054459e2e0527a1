"""The pod that a spawner's settings would make, worked out without changing them.

KubeSpawner applies a profile by writing to the spawner, for good. The form has to weigh every profile.
"""

import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

from kubespawner.objects import make_pod
from kubespawner.utils import recursive_format, recursive_update

from ...model.reasons import Reason, Refused
from ...model.scheduling import Json
from ...model.sources.asking import gpus_in
from ..state import Spawner

Overrides = Mapping[str, Any]

_LISTS = (
    "tolerations",
    "node_affinity_required",
    "volumes",
    "volume_mounts",
    "init_containers",
    "extra_containers",
)
_SIZES = ("cpu_limit", "cpu_guarantee", "mem_limit", "mem_guarantee")
_REST = ("node_selector", "extra_resource_limits", "extra_resource_guarantees", "extra_container_config")
PLACING = (*_LISTS, *_SIZES, *_REST, "extra_pod_config")


def settings_after(spawner: Spawner, layers: Iterable[Overrides]) -> Json:
    settings = {name: getattr(spawner, name) for name in (*PLACING, "image", "storage_pvc_ensure")}
    for layer in layers:
        for name in layer.keys() & settings.keys():
            value = layer[name](spawner) if callable(layer[name]) else layer[name]
            if isinstance(value, dict) and isinstance(settings[name], dict):
                settings[name] = deepcopy(settings[name])
                recursive_update(settings[name], value)
            elif name in _SIZES and value is not None:
                settings[name] = getattr(type(spawner), name).validate(spawner, value)  # such as "4G"
            else:
                settings[name] = value
    return settings


def gpus_in_settings(settings: Json) -> dict[str, int]:
    """Those of the notebook's container."""
    own = (settings["extra_container_config"] or {}).get("resources")
    limits, requests = settings["extra_resource_limits"], settings["extra_resource_guarantees"]
    return gpus_in(own if isinstance(own, dict) else {"limits": limits, "requests": requests})


def as_list(value: Any) -> list[Any]:
    """KubeSpawner takes most of its lists as dictionaries too."""
    return [value[key] for key in sorted(value)] if isinstance(value, dict) else list(value or ())


def draft(spawner: Spawner, settings: Json) -> Json:
    arguments = {name: settings[name] for name in (*_SIZES, *_REST, "image")}
    arguments |= {name: as_list(settings[name]) for name in _LISTS}
    arguments |= {name: spawner.expand_all(arguments[name]) for name in ("volumes", "volume_mounts")}
    arguments["extra_pod_config"] = spawner.expand_all(settings["extra_pod_config"])
    return spawner.as_json(make_pod(name="draft", cmd=None, port=spawner.port, **arguments).spec)


def chosen_overrides(entry: Json, options: Mapping[str, Any]) -> list[Overrides]:
    """What KubeSpawner will apply for a `profile_list` entry and its `profile_options`."""
    layers = [entry.get("kubespawner_override") or {}]
    for name, option in entry.get("profile_options", {}).items():
        choices, label = option.get("choices", {}), option.get("display_name", name)
        typed, choice = options.get(f"{name}--unlisted-choice"), options.get(name)
        if typed:
            layers.append(_typed_overrides(option["unlisted_choice"], label, typed))
            continue
        choice = choice or next((key for key, value in choices.items() if value.get("default")), None)
        if isinstance(choice, (list, dict)) or choice not in choices:
            raise Refused(Reason("no_such_choice", option=label, value=choice or "", choices=list(choices)))
        layers.append(choices[choice].get("kubespawner_override") or {})
    return layers


def _typed_overrides(unlisted: Json, label: str, typed: object) -> Overrides:
    if not unlisted["enabled"]:
        raise Refused(Reason("choice_not_typed", option=label))
    if (
        not isinstance(typed, str)
        or len(typed) > 1000
        or not re.match(unlisted.get("validation_regex") or "", typed)
    ):
        hint = unlisted.get("validation_message")
        raise Refused(Reason("bad_typed_choice", option=label, value=typed, hint=hint))
    return {
        key: recursive_format(v, value=typed) for key, v in unlisted.get("kubespawner_override", {}).items()
    }
