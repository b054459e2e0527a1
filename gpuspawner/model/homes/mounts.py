"""Mount the home, group folders and datasets."""

import hashlib
import re
from collections.abc import Collection, Sequence

from ..policy.schema import Mount
from ..scheduling import Json

# Variables of a server's pod, which tell it where its kernels can be saved.
LASTING, HOME, FRESH = "GPUSPAWNER_LASTING", "GPUSPAWNER_HOME", "GPUSPAWNER_FRESH"
_RUNTIME_VOLUME, _RUNTIME_FOLDER = "gpuspawner-runtime", "/run/jupyter-runtime"
LASTING_KINDS = {"persistentVolumeClaim", "nfs", "hostPath", "csi", "cephfs", "glusterfs", "azureFile"}


def folder_name(group: str) -> str:
    """A folder for a group: safe as one part of a path, and different for different groups."""
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", group) and "---" not in group:
        return group
    readable = "-".join(re.findall(r"[A-Za-z0-9]+", group))[:50] or "group"
    return f"{readable}---{hashlib.sha256(group.encode()).hexdigest()[:12]}"


def is_within(path: str, folder: str) -> bool:
    """Whether the path is that folder, or lies inside it."""
    return f"{path.rstrip('/')}/".startswith(f"{folder.rstrip('/')}/")


def add_mounts(spec: Json, mounts: Sequence[Mount], groups: frozenset[str]) -> None:
    """Add the policy's mounts for these groups, except where the pod already has one.

    Of several on one path, a writable one wins, and then the first.
    """
    present = spec["containers"][0].setdefault("volumeMounts", [])
    for mount in sorted(mounts, key=lambda mount: mount.read_only):
        mine = sorted(groups if mount.groups is None else groups.intersection(mount.groups))
        if mount.groups is not None and not mine:
            continue
        for folder in map(folder_name, mine) if "{group}" in mount.path else [""]:
            path = mount.path.replace("{group}", folder).rstrip("/")
            if any(other["mountPath"].rstrip("/") == path for other in present):
                continue
            added = {"name": _volume_for(spec, mount), "mountPath": path, "readOnly": mount.read_only}
            present.append(
                added | ({"subPath": mount.sub_path.replace("{group}", folder)} if mount.sub_path else {})
            )


def _volume_for(spec: Json, mount: Mount) -> str:
    # A pod that lists one claim twice never starts.
    volumes = spec.setdefault("volumes", [])
    kind, key = ("persistentVolumeClaim", "claimName") if mount.claim else ("hostPath", "path")
    source = mount.claim or mount.host_path
    for volume in volumes:
        if (volume.get(kind) or {}).get(key) == source:
            return str(volume["name"])
    name = f"gpuspawner-mount-{len(volumes)}"
    volumes.append({"name": name, kind: {key: source} | ({} if mount.claim else {"type": "Directory"})})
    return name


def storage_variables(spec: Json, home: str | None) -> dict[str, str]:
    """Where the notebook can write files that outlast its pod, and where its own claim is among those."""
    volumes = {
        volume["name"]: volume for volume in spec.get("volumes") or () if volume.keys() & LASTING_KINDS
    }
    mounts = [
        mount
        for mount in spec["containers"][0].get("volumeMounts") or ()
        if mount["name"] in volumes and not mount.get("readOnly")
    ]
    own = (
        mount["mountPath"]
        for mount in mounts
        if home and (volumes[mount["name"]].get("persistentVolumeClaim") or {}).get("claimName") == home
    )
    found = {LASTING: ":".join(mount["mountPath"] for mount in mounts), HOME: next(own, "")}
    return {name: value for name, value in found.items() if value}


def move_runtime_folder(spec: Json) -> None:
    """Move Jupyter's runtime files out of the home, or no kernel could start when that is full."""
    container, name = spec["containers"][0], "JUPYTER_RUNTIME_DIR"
    if LASTING not in storage_variables(spec, None) or any(
        v["name"] == name for v in container.get("env", ())
    ):
        return
    if not any(is_within(_RUNTIME_FOLDER, mount["mountPath"]) for mount in container["volumeMounts"]):
        # Not /tmp, which may be read-only, or shared with other users.
        spec["volumes"].append({"name": _RUNTIME_VOLUME, "emptyDir": {}})
        container["volumeMounts"].append({"name": _RUNTIME_VOLUME, "mountPath": _RUNTIME_FOLDER})
        container.setdefault("env", []).append({"name": name, "value": _RUNTIME_FOLDER})


def point_at_home(spec: Json, home: str, other_names: Collection[str]) -> None:
    """Make the volumes that name the home by its template use its real name, as after a rename."""
    for volume in spec.get("volumes") or ():
        source = volume.get("persistentVolumeClaim")
        if source and source["claimName"] in other_names:
            volume["persistentVolumeClaim"] = {**source, "claimName": home}
