"""Ask git about a project. Each answer is None where git is missing or will not say."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from .errors import CannotSubmit

_SECONDS = 20


def _ask(folder: Path, *words: str) -> str | None:
    command = ["git", "--no-optional-locks", "-C", str(folder), *words]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    except OSError:
        return None
    except subprocess.TimeoutExpired:
        raise CannotSubmit(
            f"git needs over {_SECONDS} seconds for {folder}; "
            "put its data in .gitignore, or run the live files."
        ) from None
    return None if done.returncode else os.fsdecode(done.stdout)


def is_repository(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


def repository_of(folder: Path) -> Path | None:
    """A folder that a repository ignores, as one for a home's dotfiles does, is no part of it."""
    root = next(filter(is_repository, [folder, *folder.parents]), None)
    return None if root is None or (root != folder and _ask(folder, "check-ignore", ".")) else root


def files(root: Path) -> tuple[list[Path], list[Path]] | None:
    """Tracked, and untracked but not ignored. A submodule or another repository is listed as its folder."""
    tracked = _ask(root, "ls-files", "-z")
    others = _ask(root, "ls-files", "-z", "--others", "--exclude-standard", "--exclude=.*/")
    if tracked is None or others is None:
        return None
    return [root / x for x in tracked.split("\0") if x], [root / x for x in others.split("\0") if x]


def has_changes(root: Path) -> bool | None:
    changes = _ask(root, "status", "--porcelain", "--untracked-files=no")
    return None if changes is None else bool(changes)


def commit(root: Path) -> str | None:
    found = (_ask(root, "rev-parse", "--verify", "HEAD") or _read_head(root / ".git")).strip()
    return found if re.fullmatch(r"[0-9a-f]{40,64}", found) else None


def _read_head(folder: Path) -> str:
    with suppress(OSError, ValueError):
        head = (folder / "HEAD").read_text().strip()
        branch = head.removeprefix("ref: ")
        if branch == head:
            return head
        if (folder / branch).exists():
            return (folder / branch).read_text()
        for line in (folder / "packed-refs").read_text().splitlines():
            if line.endswith(f" {branch}"):
                return line.split()[0]
    return ""
