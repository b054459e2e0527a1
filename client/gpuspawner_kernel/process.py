"""The working folder, sys.path and the environment, as changes since the kernel started."""

from __future__ import annotations

import contextlib
import os
import site
import sys
from typing import Any

from . import hub_token
from .modules import standard_library
from .problems import loss

# These describe the pod, so the new pod's values hold.
_OF_THE_POD = ("JUPYTERHUB_", "JPY_", "NVIDIA_", "GPUSPAWNER_", "KUBERNETES_", "JUPYTER_IMAGE")


def folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def changes(shell: Any, losses: list[dict[str, str]]) -> dict[str, Any]:
    before, now = hub_token.environment_at_start(), dict(os.environ)
    environment = {}
    for name in sorted({*before, *now}):
        old, new = before.get(name), now.get(name)
        if old == new or name.startswith(_OF_THE_POD):
            continue
        if new and hub_token.hide(new) != new:
            losses.append(loss(f"${name}", hub_token.WHY))
        else:
            environment[name] = (old, new)
    given = {*before.get("PYTHONPATH", "").split(os.pathsep), site.USER_SITE, *site.getsitepackages()}
    library = standard_library()
    given |= {library, os.path.join(library, "lib-dynload"), library.replace("python3.", "python3") + ".zip"}
    entries = [os.fspath(entry) for entry in sys.path if isinstance(entry, (str, os.PathLike))]
    middle = entries.index(library) if library in entries else 0
    return {
        "environment": environment,
        "folder": None if folder() == shell.starting_dir else folder(),
        "path_first": [entry for entry in entries[:middle] if entry not in given or not entry],
        "path_last": [entry for entry in entries[middle:] if entry not in given],
    }


def apply(saved: dict[str, Any], losses: list[dict[str, str]]) -> None:
    for name, (old, new) in saved["environment"].items():
        if new is None:
            os.environ.pop(name, None)
        elif old and name.endswith("PATH") and name in os.environ:
            os.environ[name] = new.replace(old, hub_token.environment_at_start().get(name, old), 1)
        else:
            os.environ[name] = new
    rest = [entry for entry in sys.path if entry not in saved["path_first"]]
    sys.path[:] = [*saved["path_first"], *rest, *(entry for entry in saved["path_last"] if entry not in rest)]
    if saved["folder"]:
        try:
            os.chdir(saved["folder"])
        except OSError:
            losses.append(loss(saved["folder"], "the working folder, which no longer exists", "file"))


@contextlib.contextmanager
def undone_on_failure(namespace: dict[str, Any]) -> Any:
    names, environment, path, start = dict(namespace), dict(os.environ), sys.path[:], folder()
    try:
        yield
    except BaseException:
        for now, before in ((namespace, names), (os.environ, environment)):
            for name in set(now) - set(before):
                del now[name]
            now.update(before)
        sys.path[:] = path
        if start:
            os.chdir(start)
        raise
