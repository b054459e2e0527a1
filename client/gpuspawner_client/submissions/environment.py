"""Choose the variables that a job takes along: the user's own, and none of the pod's or the kernel's."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ..protocol import ENVIRONMENT, RESERVED
from .errors import CannotSubmit

_NOT_THE_USERS = re.compile(
    r"""
    HOME|USER|LOGNAME|HOSTNAME|(MEM|CPU)_(LIMIT|GUARANTEE)|NB_[A-Z]+|JUPYTER_(IMAGE|SERVER)\w*|NV_\w+|CUDA_VERSION
    |\w+_SERVICE_(HOST|PORT\w*)|\w+_PORT_\d+_(TCP|UDP|SCTP)\w*  # links to Kubernetes Services
    |_|PWD|OLDPWD|SHLVL|PS[0-4]|PROMPT_COMMAND|TERM\w*|COLORTERM|COLUMNS|LINES|DISPLAY|TMUX\w*|STY|XDG_RUNTIME_DIR
    |SSH_\w+|VSCODE_\w+|JUPYTER_RUNTIME_DIR
    |PAGER|GIT_PAGER|CLICOLOR\w*|FORCE_COLOR|PYDEVD_\w+|MPLBACKEND|KMP_INIT_AT_FORK|__KMP_\w+  # a kernel's
    """,
    re.VERBOSE,
)
_SERVICE_LINK = re.compile(r"(tcp|udp|sctp)://")
_SERVER = re.compile(rb"jupyterhub[-.]singleuser|jupyter-labhub")
_TOKEN = "JUPYTERHUB_API_TOKEN"


def exported(now: Mapping[str, str], at_start: Mapping[str, str]) -> dict[str, str]:
    """The variables that the user has set. The rest came from the server's image and size."""
    token = now.get(_TOKEN, "").strip()
    return {
        name: value
        for name, value in now.items()
        if (name in ENVIRONMENT or at_start.get(name) != value)
        and not (name.startswith(RESERVED) or _NOT_THE_USERS.fullmatch(name))
        and not (name.endswith("_PORT") and _SERVICE_LINK.match(value))
        and not (token and token in value)
    }


def of_the_server() -> dict[str, str]:
    """The variables with which the notebook server above this process started, or else its container."""
    pid = os.getppid()
    with suppress(OSError, ValueError):
        while pid > 1 and not _SERVER.search(b" ".join(_entries(pid, "cmdline")[:6])):
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
        found = dict(os.fsdecode(entry).partition("=")[::2] for entry in _entries(max(pid, 1), "environ"))
        if _TOKEN in found:
            return found
    return {}


def _entries(pid: int, name: str) -> list[bytes]:
    return Path(f"/proc/{pid}/{name}").read_bytes().split(b"\0")


def given(options: Iterable[str], now: Mapping[str, str]) -> dict[str, str]:
    """Reads each NAME=VALUE or NAME."""
    found = {}
    for option in options:
        name, equals, value = option.partition("=")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise CannotSubmit(f"{name[:60]!r} is not a variable's name; write --env NAME=VALUE.")
        if name.startswith(RESERVED):
            raise CannotSubmit(f"A job cannot set {name}, which is the hub's to set; leave it out.")
        if not equals and name not in now:
            raise CannotSubmit(f"{name} is not exported here; write --env {name}=VALUE.")
        found[name] = value if equals else now[name]
    return found
