"""Where a call from the notebook server begins and ends."""

from __future__ import annotations

import errno
import json
import os
import platform
import sys
from typing import Any

from . import holding, hub_token
from .manifest import create
from .problems import Problem, describe


def answer(action: str, request: dict[str, Any]) -> None:
    shell = sys.modules["IPython"].get_ipython()
    result: dict[str, Any] = {"problem": None, "names": [], "losses": []}
    try:
        if action == "restore":
            from .restoring import restore

            result.update(moved_to_cpu=[], notes=[], keep=False)
            result.update(restore(shell, request["folder"]))
        else:
            from .saving import save

            result.update(bytes=0, paths=[], python=platform.python_version())
            if action == "save" and request.get("valid"):
                holding.unlink_before_next_work(shell, request["valid"])  # a subshell can run at any time
            save(shell, request, request["folder"] if action == "save" else None, result)
    except BaseException as error:
        result["problem"] = _problem(error)
        if action == "restore":
            result["keep"] = result["problem"]["kind"] != "damaged"
    with create(request["answer"] + ".new") as file:
        file.write(hub_token.hide(json.dumps(result)).encode())
    os.replace(request["answer"] + ".new", request["answer"])
    if action == "save" and not result["problem"] and request.get("hold"):
        holding.hold(request["hold"], request["hold_seconds"])


def _problem(error: BaseException) -> dict[str, str]:
    if isinstance(error, Problem):
        return {"kind": error.kind, "text": str(error)}
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return {"kind": "no_room", "text": "the disk is full"}
    if isinstance(error, KeyboardInterrupt):
        return {"kind": "error", "text": "the kernel was interrupted"}
    return {"kind": "error", "text": describe(error)}
