"""A notebook's pod and request, as far as the chart's values and the policy give them.

Settings that are made in Python, such as hooks, exist only inside the hub.
"""

from copy import deepcopy
from typing import Any

from ..model.annotations import Owner
from ..model.cluster.inventory import Inventory
from ..model.devices.gpu_types import vendor
from ..model.policy.schema import Image, Policy, Profile
from ..model.scheduling import Json, expression
from ..scheduler.admission.images import is_stock_image, public_images
from ..scheduler.admission.pools import pool_types
from ..scheduler.admission.profiles import default_profiles, matching_types
from ..scheduler.quota import Person
from ..scheduler.request import Request
from .evidence import Hub, dig

_NOBODY = Person(Owner("", ""))
_UNLIMITED = Policy.model_validate({"limits": {"default": {"gpus": 10**6}}}).limits
# KubeSpawner's settings, and the pod's field that each one fills.
_FIELDS = {
    "node_selector": "nodeSelector",
    "priority_class_name": "priorityClassName",
    "scheduler_name": "schedulerName",
    "service_account": "serviceAccountName",
}
_USER_NODES = {"matchExpressions": [expression("hub.jupyter.org/node-purpose", "In", "user")]}
_RESOURCES = {
    "cpu_guarantee": ("requests", "cpu"),
    "cpu_limit": ("limits", "cpu"),
    "mem_guarantee": ("requests", "memory"),
    "mem_limit": ("limits", "memory"),
}


def gpu_profiles(policy: Policy, inventory: Inventory) -> list[Profile]:
    profiles = policy.profiles or default_profiles(inventory, pool_types(policy, inventory), True)
    return [profile for profile in profiles if profile.gpu]


def _as_list(value: Any) -> list[Any]:
    """The items of a KubeSpawner setting that may be a list or a dictionary."""
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, str) else value or []


def _settings(hub: Hub, profile: Profile) -> Json:
    user = dig(hub.values, "singleuser") or {}
    image = ":".join(str(part) for part in (dig(user, "image", "name"), dig(user, "image", "tag")) if part)
    purpose = dig(hub.values, "scheduling", "userPods", "nodeAffinity", "matchNodePurpose")
    settings = {
        "image": image,
        "image_pull_policy": dig(user, "image", "pullPolicy"),
        "image_pull_secrets": [
            *_as_list(dig(hub.deployment, "spec", "template", "spec", "imagePullSecrets")),
            *_as_list(dig(user, "image", "pullSecrets")),
        ],
        "tolerations": [
            *_as_list(dig(hub.values, "scheduling", "userPods", "tolerations")),
            *_as_list(user.get("extraTolerations")),
        ],
        "node_selector": user.get("nodeSelector"),
        "node_affinity_required": [
            *_as_list(dig(user, "extraNodeAffinity", "required")),
            *([_USER_NODES] if purpose == "require" else []),
        ],
        "environment": user.get("extraEnv"),
        "service_account": user.get("serviceAccountName"),
        "extra_pod_config": user.get("extraPodConfig"),
        "uid": user.get("uid"),
        "cpu_guarantee": dig(user, "cpu", "guarantee"),
        "cpu_limit": dig(user, "cpu", "limit"),
        "mem_guarantee": dig(user, "memory", "guarantee"),
        "mem_limit": dig(user, "memory", "limit"),
    }
    for section in ("KubeSpawner", "GPUSpawner"):
        settings |= dig(hub.values, "hub", "config", section) or {}
    override = profile.kubespawner_override
    merged = {
        k: {**settings[k], **v}
        for k, v in override.items()
        if isinstance(v, dict) and isinstance(settings.get(k), dict)
    }
    tolerations = [*_as_list(settings["tolerations"]), *_as_list(override.get("tolerations"))]
    return deepcopy({**settings, **override, **merged, "tolerations": tolerations})


def base_spec(hub: Hub, profile: Profile) -> Json:
    settings = _settings(hub, profile)
    security = {
        "runAsUser": settings["uid"],
        "privileged": settings.get("privileged") or None,
        "allowPrivilegeEscalation": bool(
            settings.get("privileged") or settings.get("allow_privilege_escalation")
        ),
        **(settings.get("container_security_context") or {}),
    }
    container: Json = {
        "name": "notebook",
        "image": settings["image"],
        "imagePullPolicy": settings["image_pull_policy"] or "IfNotPresent",
        "securityContext": {key: value for key, value in security.items() if value is not None},
        "resources": {},
        # Such as LD_LIBRARY_PATH, which can hide the driver.
        "env": [
            {"name": name, **(value if isinstance(value, dict) else {"value": str(value)})}
            for name, value in (settings["environment"] or {}).items()
        ],
    }
    for setting, (kind, name) in _RESOURCES.items():
        if value := settings[setting]:
            # To JupyterHub, 1G is what Kubernetes calls 1Gi.
            binary = name == "memory" and str(value).endswith(("K", "M", "G", "T"))
            container["resources"].setdefault(kind, {})[name] = f"{value}i" if binary else str(value)
    secrets = [s["name"] if isinstance(s, dict) else s for s in _as_list(settings["image_pull_secrets"])]
    spec: Json = {
        "containers": [container],
        "tolerations": settings["tolerations"],
        "imagePullSecrets": [{"name": name} for name in dict.fromkeys(secrets)],
        "securityContext": settings.get("pod_security_context") or {},
        **{field: settings[setting] for setting, field in _FIELDS.items() if settings.get(setting)},
    }
    if terms := _as_list(settings["node_affinity_required"]):
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    for key, value in (settings["extra_pod_config"] or {}).items():
        first, *rest = key.split("_")
        spec[first + "".join(word.capitalize() for word in rest)] = value
    return spec


def images_of(hub: Hub, profile: Profile, inventory: Inventory) -> tuple[Image, ...]:
    """A profile's images as the hub chooses them: its own, or the hub's, or Jupyter's CUDA images."""
    if profile.images:
        return tuple(profile.images)
    own = _settings(hub, profile)["image"]
    if own and not is_stock_image(own):
        return (Image.model_construct(name=own),)
    types = matching_types(profile, inventory)
    return (
        public_images(hub.version) if not types or any(vendor(t.resource) == "NVIDIA" for t in types) else ()
    )


def request_for(hub: Hub, profile: Profile) -> Request:
    assert profile.gpu
    return Request(_NOBODY, profile, min(profile.gpu.counts), base_spec(hub, profile), ("", ""))


def open_to_all(profile: Profile) -> Profile:
    return profile.model_copy(update={"groups": None, "users": None})


def without_limits(policy: Policy) -> Policy:
    return policy.model_copy(update={"limits": _UNLIMITED})
