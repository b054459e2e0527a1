"""Find the hub, its settings and its policy among a cluster's objects."""

import base64
import posixpath

import yaml

from ..model.annotations import hub_of_labels
from ..model.documents import Loader, check_yaml_size
from ..model.policy.schema import Policy
from ..model.policy.text import Mistake, PolicyError, read_policy, read_policy_dict
from ..model.scheduling import Json
from ..model.wording import listing
from .evidence import Hub, Objects, dig, labels_of, name_of, namespace_of
from .findings import NotChecked

_POLICY_FILE = "/etc/gpuspawner/policy.yaml"


def hub_deployments(objects: Objects) -> list[Json]:
    return [d for d in objects.seen("Deployment") if labels_of(d).get("component") == "hub"]


def _policy_maps(objects: Objects) -> list[Json]:
    ours = (
        m for m in objects.seen("ConfigMap") if labels_of(m).get("app.kubernetes.io/name") == "gpuspawner"
    )
    return [m for m in ours if dig(m, "data", "policy.yaml") is not None]


def find_namespace(objects: Objects, current: str | None) -> str:
    """The current namespace, unless every sign of a hub is in one other."""
    notebooks = [p for p in objects.seen("Pod") if labels_of(p).get("component") == "singleuser-server"]
    for signs in (hub_deployments(objects), _policy_maps(objects), [] if objects.live else notebooks):
        if places := set(map(namespace_of, signs)):
            return places.pop() if len(places) == 1 else current or "default"
    return current or "default"


def find_deployment(objects: Objects, namespace: str, account: str | None) -> Json | NotChecked:
    everywhere = hub_deployments(objects)
    here = [d for d in everywhere if namespace_of(d) == namespace]
    if len(here) > 1:
        here = [d for d in here if pod_spec(d).get("serviceAccountName") == account]
        if len(here) != 1:
            return NotChecked(f"The namespace {namespace} has several hubs; pick one with --service-account.")
    if here:
        return here[0]
    if everywhere:
        places = listing(sorted(set(map(namespace_of, everywhere))))
        return NotChecked(f"There are hubs in {places}; pick one with --namespace.")
    missing = NotChecked(f"The namespace {namespace} has no Deployment labelled component=hub.")
    return next(iter(objects.gaps("Deployment")), missing)


def pod_spec(deployment: Json | NotChecked) -> Json:
    return dig(deployment, "spec", "template", "spec") or {}


def values_secrets(deployment: Json | NotChecked) -> list[str]:
    """The Secrets with zero-to-jupyterhub's values: its own, and then any `hub.existingSecret`."""
    names = {v["name"]: dig(v, "secret", "secretName") for v in pod_spec(deployment).get("volumes") or ()}
    return [names[volume] for volume in ("secret", "existing-secret") if names.get(volume)]


def _values(objects: Objects, namespace: str, deployment: Json | NotChecked) -> Json | NotChecked:
    unread = NotChecked("The hub's Helm values could not be read.")  # the cause would quote a Secret
    values: Json | None = None
    for name in values_secrets(deployment):
        secret = objects.named("Secret", namespace, name)
        try:
            text = base64.b64decode(dig(secret, "data", "values.yaml") or "").decode()
            check_yaml_size(text, max_values=200_000)
            layer = yaml.load(text, Loader) if text or values is None else {}
        except (ValueError, yaml.YAMLError):
            return unread
        if secret is None or not isinstance(layer, dict):
            return unread
        values = _merged(values or {}, layer)
    return unread if values is None else values


def _merged(below: Json, above: Json) -> Json:
    both = [
        key for key, value in above.items() if isinstance(value, dict) and isinstance(below.get(key), dict)
    ]
    return below | above | {key: _merged(below[key], above[key]) for key in both}


def find_hub(objects: Objects, namespace: str, account: str | None, version: str) -> Hub:
    deployment = find_deployment(objects, namespace, account)
    values = _values(objects, namespace, deployment)
    if isinstance(deployment, NotChecked):
        usual = "hub" if objects.named("ServiceAccount", namespace, "hub") else None
        return Hub(namespace, deployment, values, account or usual, version=version)
    labels = labels_of(deployment)
    labelled, name = hub_of_labels(labels), None
    if not isinstance(values, NotChecked) and not set_in_python(values, "hub_name"):
        name = dig(values, "hub", "config", "GPUSpawner", "hub_name") or labelled
    account = account or pod_spec(deployment).get("serviceAccountName") or "default"
    version = labels.get("app.kubernetes.io/version") or version
    return Hub(namespace, deployment, values, account, name, labelled, version)


def set_in_python(values: Json | NotChecked, setting: str) -> bool:
    return any(setting in str(dig(values, "hub", key)) for key in ("extraConfig", "extraFiles", "args"))


def volume_at(deployment: Json | NotChecked, path: str) -> Json | None:
    """The volume that holds a file of the hub's container."""
    spec = pod_spec(deployment)
    mounts = (spec.get("containers") or [{}])[0].get("volumeMounts") or ()
    holding = [mount for mount in mounts if f"{path}/".startswith(mount["mountPath"].rstrip("/") + "/")]
    name = max(holding, key=lambda mount: len(mount["mountPath"]))["name"] if holding else None
    return next((volume for volume in spec.get("volumes") or () if volume["name"] == name), None)


def policy_place(hub: Hub) -> tuple[str | None, str]:
    """The ConfigMap that the hub mounts for its policy, and the key in it."""
    path = hub.setting("policy_file") or _POLICY_FILE
    return dig(volume_at(hub.deployment, path), "configMap", "name"), posixpath.basename(path)


def find_policy(objects: Objects, hub: Hub) -> Policy | PolicyError | NotChecked:
    name, key = policy_place(hub)
    ours = [m for m in _policy_maps(objects) if namespace_of(m) == hub.namespace]
    source = objects.named("ConfigMap", hub.namespace, name) if name else ours[0] if len(ours) == 1 else None
    try:
        if isinstance(inline := hub.setting("policy"), dict):
            return read_policy_dict(inline, "GPUSpawner.policy").policy
        if source and (text := dig(source, "data", key)) is not None:
            return read_policy(text.encode(), f"configmap/{name_of(source)}").policy
    except PolicyError as error:
        return error
    if name and objects.live and not objects.gaps("ConfigMap"):
        message = f"the hub mounts it, but it or its {key} is missing; install the gpuspawner chart"
        return PolicyError([Mistake(f"configmap/{name}", 0, "", message)])
    return NotChecked("No policy was found; give the hub's with --policy.")
