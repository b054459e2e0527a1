"""The source that the notebook server sends to a kernel."""

from __future__ import annotations

import json
import os
from importlib.util import find_spec
from typing import Any

ACTIONS = ("check", "save", "restore")

_BOOTSTRAP = """
import importlib, json, os, sys, types

request = json.loads(request)
try:
    os.close(os.open(request["answer"] + ".started", os.O_WRONLY | os.O_CREAT, 0o600))
    sys.modules.setdefault("_gpuspawner_kernel", types.ModuleType("_gpuspawner_kernel")).__path__ = folders
    if sys.version_info < (3, 8):
        raise RuntimeError("the kernel's Python is older than 3.8")
    importlib.import_module("_gpuspawner_kernel.answering").answer(action, request)
except BaseException as error:
    problem = {"kind": "error", "text": "%s: %s" % (type(error).__name__, error)}
    answer = dict(names=[], losses=[], paths=[], moved_to_cpu=[], notes=[], bytes=0, keep=True)
    try:
        with open(request["answer"] + ".new", "w", opener=lambda *args: os.open(*args, 0o600)) as f:
            json.dump(dict(answer, problem=problem, python=sys.version.split()[0]), f)
        os.replace(request["answer"] + ".new", request["answer"])
    except OSError:
        pass
"""


def source(action: str, request: dict[str, Any]) -> str:
    """One silent cell that answers in the file `request["answer"]`, binds no name and never raises."""
    if action not in ACTIONS:
        raise ValueError(f"{action!r} is not one of {', '.join(ACTIONS)}")
    given = {"action": action, "request": json.dumps(request, default=os.fspath), "folders": _folders()}
    # The user may have a variable called exec.
    return f"__import__('builtins').exec({_BOOTSTRAP!r}, {given!r})"


def _folders() -> list[str]:
    here = os.path.dirname(os.path.abspath(__file__))
    if os.path.isfile(archive := os.path.dirname(here)):
        return [here, os.path.join(archive, "cloudpickle")]
    spec = find_spec("cloudpickle")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("Saving a kernel needs cloudpickle, which is not installed")
    return [here, os.path.dirname(spec.origin)]
