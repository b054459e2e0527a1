"""The paths in a pod that lead to a folder named after its user, and how to point them at another."""

import re
from collections.abc import Collection, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

from ...model.homes.mounts import LASTING_KINDS
from ...model.homes.records import FOLDER
from ...model.scheduling import Json, all_containers
from ..state import Spawner

Place = tuple[Json, str]  # an object in the manifest, and the key of its path

# KubeSpawner's template fields that hold the user's name. Where two give the same text, the first is taken.
_FIELDS = (
    "username", "safe_username", "escaped_username", "unescaped_username",
    "user_server", "safe_user_server", "escaped_user_server",
)  # fmt: skip
_FIELD = re.compile(r"\{(" + "|".join(_FIELDS) + r")\}")
_SERVER_FIELD = re.compile(r"\{\w*server\w*\}")
_VARIABLE = "$(JUPYTERHUB_USER)"  # which the kubelet fills in, in a subPathExpr
_PATH_KEYS = ("subPath", "sub_path", "subPathExpr", "sub_path_expr", "path")
_SETTINGS = ("volumes", "volume_mounts", "init_containers", "extra_containers")


def _paths_in(value: Any) -> Iterator[tuple[str | None, str]]:
    """Every path in a setting, with its mount point if it belongs to a mount."""
    if isinstance(value, dict):
        for key, inner in value.items():
            if key in _PATH_KEYS and isinstance(inner, str):
                yield value.get("mountPath") or value.get("mount_path"), inner
            else:
                yield from _paths_in(inner)
    elif isinstance(value, (list, tuple)):
        for inner in value:
            yield from _paths_in(inner)


class PersonalPaths:
    def __init__(self, spawner: Spawner) -> None:
        self._spawner = spawner
        # Before any hook has run, a path with no field is everyone's, even if a user has its name.
        self._common = {
            (mounted_at, path)
            for mounted_at, path in self._configured()
            if "{" not in path and _VARIABLE not in path
        }

    def _configured(self) -> Iterator[tuple[str | None, str]]:
        return _paths_in([getattr(self._spawner, name) for name in _SETTINGS])

    def find(self, spec: Json, own_claims: Collection[str]) -> list[tuple[Place, str]]:
        """The pod's personal paths, each with its template. Those in `own_claims` are not shared."""
        shared = {
            volume["name"]: volume
            for volume in spec.get("volumes") or ()
            if volume.keys() & LASTING_KINDS
            and (volume.get("persistentVolumeClaim") or {}).get("claimName") not in own_claims
        }
        places = [(v[kind], "path") for v in shared.values() for kind in ("nfs", "hostPath") if v.get(kind)]
        mounts = (
            mount for container in all_containers(spec) for mount in container.get("volumeMounts") or ()
        )
        places += [
            (mount, key)
            for mount in mounts
            for key in ("subPath", "subPathExpr")
            if mount["name"] in shared and mount.get(key)
        ]
        places = [
            (holder, key)
            for holder, key in places
            if (holder.get("mountPath"), holder[key]) not in self._common
        ]
        templates = (((holder, key), self._template_of(holder[key])) for holder, key in places)
        return [(place, template) for place, template in templates if template]

    def _template_of(self, path: str) -> str | None:
        """A path's template in the settings or, if a hook wrote the path out, one that would give it."""
        expand = self._spawner.expand
        for _, template in self._configured():
            for name in ("pod_name", "pvc_name"):  # which are made of the user's name in turn
                template = template.replace(f"{{{name}}}", getattr(self._spawner, f"{name}_template"))
            if _FIELD.search(template) and expand(template) == path:
                return template.replace(_VARIABLE, "{unescaped_username}")
        if _VARIABLE in path:
            return _literal(path).replace(_VARIABLE, "{unescaped_username}")
        fields = {expand(f"{{{name}}}"): f"{{{name}}}" for name in reversed(_FIELDS)}
        parts = path.split("/")
        if not fields.keys() & parts:
            return None
        return "/".join(fields.get(part) or _literal(part) for part in parts)

    def redirect(self, places: list[tuple[Place, str]], folder: str) -> None:
        if folder.removeprefix(FOLDER) != self._spawner.user.name:
            self._point(places, folder, self._spawner.name)

    def home_mount(self, spec: Json, places: list[tuple[Place, str]]) -> Json | None:
        """The notebook's mount of the user's folder. Of several, the one at the home."""
        home = self._spawner.home_mount_path.rstrip("/")
        mounts = [m for m in spec["containers"][0].get("volumeMounts") or () if _places_of(m, spec, places)]
        return min(mounts, key=lambda mount: mount["mountPath"].rstrip("/") != home, default=None)

    def is_per_server(self, spec: Json) -> bool:
        """Whether each of a user's servers has a folder of its own as its home."""
        places = self.find(spec, ())
        mount = self.home_mount(spec, places)
        return bool(mount and any(_SERVER_FIELD.search(one) for _, one in _places_of(mount, spec, places)))

    def mount_another(self, spec: Json, places: list[tuple[Place, str]], folder: str, path: str) -> bool:
        """Mount `folder` at `path` as the user's own folder is mounted. False if the pod has none."""
        if (own := self.home_mount(spec, places)) is None:
            return False
        volume = next(volume for volume in spec["volumes"] if volume["name"] == own["name"])
        mount, volume, its_places = deepcopy((own, volume, _places_of(own, spec, places)))
        self._point(its_places, folder, "")
        if any(holder is not mount for (holder, _), _ in its_places):  # the volume's own path has changed
            mount["name"] = volume["name"] = f"gpuspawner-mount-{len(spec['volumes'])}"
            spec["volumes"].append(volume)
        spec["containers"][0]["volumeMounts"].append(mount | {"mountPath": path})
        return True

    def _point(self, places: list[tuple[Place, str]], folder: str, server: str) -> None:
        spawner, name = self._spawner, folder.removeprefix(FOLDER)
        spare = re.fullmatch("(.*)(---[0-9a-f]{8})", name, re.DOTALL)
        name, suffix = spare.groups() if spare else (name, "")

        def slug(key: str, field: re.Match[str]) -> str:
            text = _literal(spawner.expand_as(field[0], name, server) + suffix)
            return text.replace("$", "$$") if key == "subPathExpr" else text

        for (holder, key), template in places:
            path = _FIELD.sub(partial(slug, key), template)
            is_own = server == spawner.name
            holder[key] = (
                spawner.expand(path) if is_own else spawner.expand_as(path, spawner.user.name, server)
            )


def _places_of(mount: Json, spec: Json, places: list[tuple[Place, str]]) -> list[tuple[Place, str]]:
    """The places that lie in this mount or in its volume."""
    volumes = (volume for volume in spec.get("volumes") or () if volume["name"] == mount["name"])
    parts = [mount, *(part for volume in volumes for part in volume.values())]
    return [place for place in places if any(place[0][0] is part for part in parts)]


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
