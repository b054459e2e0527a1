"""The Secret that holds the client, and what a pod needs to use it.

It is a Secret because a stock hub may create those, and no ConfigMaps. A few files have to lie among the
image's own, which takes a subPath mount, and such a mount can stop the container if its source is missing.
So those come from the pod's own annotations, and the pod starts whether or not the Secret exists.
"""

import hashlib
from base64 import b64encode
from collections.abc import Iterable
from pathlib import PurePosixPath

from ...model.scheduling import Json
from .bundle import Bundle

USES = "gpuspawner/client"  # on a pod: the name of its Secret
MADE_BY = "gpuspawner/client-of"  # on a Secret: its hub

FOLDER = "/run/gpuspawner"
# Every PATH has /usr/bin, even after a login shell has reset it, and has it after the folders that pip uses.
COMMAND = "/usr/bin/gpuspawner"
# Images and z2jh's documentation use jupyter_server_config.py and /etc/jupyter, which must not be covered.
JUPYTER_CONFIG = "/usr/local/etc/jupyter/jupyter_config.py"
PROFILE = "/etc/profile.d/gpuspawner.sh"

_FILES, _SCRIPTS = "gpuspawner-client", "gpuspawner-client-scripts"
_PIP_VARIABLES = (
    "PIP_USER",
    "PIP_PREFIX",
    "PIP_TARGET",
    "PYTHONUSERBASE",
)  # a site's own way to keep packages
_LINKS = {"/var/run": "/run", "/bin": "/usr/bin"}  # in most images


def hub_label(hub: str) -> str:
    """A hub's name may be any text."""
    return hashlib.sha256(hub.encode()).hexdigest()[:8]


def secret_name(bundle: Bundle, hub: str) -> str:
    """Another client has another name, so an upgrade changes nothing under a running server."""
    return f"gpuspawner-client-{hub_label(hub)}-{bundle.digest[:12]}"


def secret(bundle: Bundle, hub: str) -> Json:
    return {
        "metadata": {"name": secret_name(bundle, hub), "labels": {MADE_BY: hub_label(hub)}},
        "immutable": True,  # which also spares each kubelet a watch
        "data": {_key(path): b64encode(content).decode() for path, content in bundle.files.items()},
    }


def add_client(pod: Json, bundle: Bundle, hub: str, keep_packages: bool = False) -> None:
    """Leaves out whatever would meet one of the site's own mounts, or variables."""
    metadata, spec, name = pod["metadata"], pod["spec"], secret_name(bundle, hub)
    mounts = spec["containers"][0].setdefault("volumeMounts", [])
    scripts = {
        key: (path, text)
        for key, path, text in [
            ("command", COMMAND, bundle.command),
            ("jupyter-config", JUPYTER_CONFIG, bundle.jupyter_config),
            *[("profile", PROFILE, bundle.profile)] * keep_packages,
        ]
        if _is_free(path, spec)
    }
    if not (scripts and _is_free(FOLDER, spec)):
        return
    if keep_packages and "jupyter-config" in scripts:
        # That file and a job's runner know this value, and remove it. See scripts/home_packages.py.
        add_variable(spec["containers"][0], "PYTHONNOUSERSITE", "gpuspawner", unless=_PIP_VARIABLES)
    metadata.setdefault("labels", {})[USES] = name
    fields = []
    for key, (path, text) in scripts.items():
        metadata.setdefault("annotations", {})[f"{USES}-{key}"] = text
        fields.append({"path": key, "fieldRef": {"fieldPath": f"metadata.annotations['{USES}-{key}']"}})
        mounts.append({"name": _SCRIPTS, "mountPath": path, "subPath": key, "readOnly": True})
    mounts.append({"name": _FILES, "mountPath": FOLDER, "readOnly": True})
    items = [{"key": _key(path), "path": path} for path in bundle.files]
    spec["volumes"] = [
        *spec.get("volumes", ()),
        {"name": _FILES, "secret": {"secretName": name, "items": items, "optional": True}},
        {"name": _SCRIPTS, "downwardAPI": {"items": fields, "defaultMode": 0o555}},
    ]


def add_variable(container: Json, name: str, value: str, unless: Iterable[str] = ()) -> None:
    """Not if the container has it already, or has one of `unless`."""
    env = container.setdefault("env", [])
    if {name, *unless}.isdisjoint(variable["name"] for variable in env):
        env.append({"name": name, "value": value})


def _key(path: str) -> str:
    return path.replace("/", "_")


def _is_free(path: str, spec: Json) -> bool:
    """A mount inside a read-only one fails, and one inside a lasting volume leaves a file there for good."""
    ours = PurePosixPath(path)
    scratch = {volume["name"] for volume in spec.get("volumes", ()) if "emptyDir" in volume}
    for mount in spec["containers"][0].get("volumeMounts", ()):
        theirs = PurePosixPath("/", mount["mountPath"])
        for link, target in _LINKS.items():
            theirs = target / theirs.relative_to(link) if theirs.is_relative_to(link) else theirs
        may_hold_ours = mount["name"] in scratch and not mount.get("readOnly")
        if theirs.is_relative_to(ours) or (ours.is_relative_to(theirs) and not may_hold_ours):
            return False
    return True
