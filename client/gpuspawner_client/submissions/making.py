"""Make a submission in the home. As a program, it does so for an order that reached the hub without one."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..hub_api import HubApi, HubError
from ..protocol import is_notebook
from . import git
from .editable import editable_projects
from .errors import CannotSubmit
from .naming import forms_of, named_files
from .selection import Selection
from .store import Store

Each = Mapping[str, Sequence[object]]


def make(command: list[str], cwd: str, env: Mapping[str, str], each: Each, live: bool) -> dict[str, Any]:
    """Returns the order's `source`. Raises CannotSubmit."""
    folder = Path(os.path.realpath(os.path.expanduser(cwd)))
    if not os.path.isdir(folder):
        raise CannotSubmit(f"There is no folder {cwd}; check its name.")
    for name in forms_of(command[0], each) if is_notebook(command) else ():
        if not os.path.isfile(folder / os.path.expanduser(name)):
            raise CannotSubmit(f"There is no notebook {name} in {cwd}; check its name.")
    try:
        store = Store()
        taken = store.now()
        if live:
            return {"id": store.add_submission(env, None, taken), "live": "asked"}
        import_path = [folder / entry for entry in env.get("PYTHONPATH", "").split(":") if entry]
        import_path += editable_projects(command[0], folder, env)
        chosen = Selection(folder, named_files(command, each, folder), import_path)
        commit = git.commit(chosen.root) if git.is_repository(chosen.root) else None
        dirty = (chosen.has_untracked or git.has_changes(chosen.root)) if commit else None
        name = store.add_submission(env, store.add_snapshot(chosen.sizes), taken)
    except OSError as error:
        raise CannotSubmit(
            f"The job's code and variables cannot be kept in ~/.gpuspawner ({error.strerror}); "
            "make room in your home, and check that you can write there."
        ) from None
    return {"id": name, "files": len(chosen.sizes), "commit": commit, "dirty": dirty}


def tidy() -> None:
    """Remove the submissions that no job needs, but only if the hub says which jobs it has."""

    def listed() -> set[str]:
        hub = HubApi()
        if hub.json("GET", "user", timeout=3)["name"] != os.environ.get("JUPYTERHUB_USER"):
            raise HubError("The token is someone else's.")
        return {
            job["source"]["id"] for job in hub.json("GET", "gpu/jobs", timeout=3)["jobs"] if job["source"]
        }

    with suppress(OSError, HubError, KeyError):
        Store().tidy(listed)


def main() -> None:
    order = json.load(sys.stdin)
    try:
        source = make(order["command"], order["cwd"], order["env"], order.get("each") or {}, order["live"])
    except CannotSubmit as error:
        print(json.dumps({"problem": str(error)}))
    else:
        print(json.dumps({"source": source}), flush=True)
        tidy()
